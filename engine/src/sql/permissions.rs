//! What each kind of statement needs of its role.
//!
//! Reading is checked where a name is resolved, and changing rows where each step is planned.
//! Everything else is checked here, by what the bound statement would do.

use penstock_storage::{Change, DefinitionKind, DefinitionName, Table, TableId};

use super::statements::schemas::{PUBLIC, split};
use super::{Binder, Command, definitions, foreign};
use crate::Result;
use crate::access::{self, Authority, Object, Right, SUPERUSER};
use crate::plan::TableRef;

pub const FILE_ACCESS: &str = "reach the server's files";

impl<'a> Binder<'a> {
    /// The connection's role. Within a view, the rights are those of its owner.
    pub fn user(self) -> &'a str {
        &self.activity.client.user
    }

    pub fn as_role<'b>(self, role: &'b str) -> Binder<'b>
    where
        'a: 'b,
    {
        Binder { authority: Authority { role, ..self.authority }, ..self }
    }

    /// For the queries that Penstock asks by itself.
    pub fn unchecked(self) -> Binder<'a> {
        self.as_role(SUPERUSER)
    }

    /// The table, view or foreign table of that name.
    pub(super) fn relation(self, name: &TableRef) -> Option<Object> {
        let mut defined =
            [definitions::view_name(name), foreign::definition_name(name)].into_iter();
        match self.snapshot.table(&name.schema, &name.name) {
            Some(table) => Some(Object::Table(table.id.0)),
            None => defined.find(|it| self.snapshot.definition(it).is_some()).map(Object::Defined),
        }
    }

    pub fn owner_of(self, name: &TableRef) -> String {
        match self.relation(name) {
            Some(object) if !name.is_temporary() => access::owner(self.snapshot, &object),
            _ => self.user().to_owned(),
        }
    }

    /// Whether the role may know of a relation, which takes some right on it.
    pub fn sees(self, name: &TableRef) -> bool {
        name.is_temporary() || self.relation(name).is_some_and(|object| self.knows(&object))
    }

    pub(super) fn knows(self, object: &Object) -> bool {
        self.authority.has_any(object.rights(), object)
    }

    /// Fails for a relation that is there and that the role may not know of.
    pub(super) fn require_sight(self, name: &TableRef) -> Result<()> {
        if self.sees(name) { Ok(()) } else { self.require(Right::Select, name) }
    }

    /// Passes if there is no such relation, which is for the caller to say.
    pub(super) fn require(self, right: Right, name: &TableRef) -> Result<()> {
        match self.relation(name) {
            Some(object) if !name.is_temporary() => {
                self.authority.require_entry(&name.schema)?;
                self.authority.require(right, &object)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn require_on(self, right: Right, table: &Table) -> Result<()> {
        self.require(right, &TableRef::of(table))
    }

    pub(super) fn authorize(self, command: &Command) -> Result<()> {
        let all = |changes: &[Change]| changes.iter().try_for_each(|it| self.authorize_change(it));
        match command {
            _ if self.authority.is_superuser() => Ok(()),
            Command::CreateTable(new) => {
                self.require_creation(&new.shape.schema).and(all(&new.changes))
            }
            Command::Alter(alteration) => {
                self.require_reshaping(alteration.table.id, &alteration.shape.schema)
            }
            Command::Change(changes) => all(changes),
            Command::Explain(explain) => self.authorize(&explain.command),
            Command::Upkeep(table, _) => self.require_on_id(Right::Own, *table),
            Command::Export(_) | Command::BackUp(_) | Command::Check => {
                self.authority.require_superuser(FILE_ACCESS)
            }
            Command::Query(_)
            | Command::Write(_)
            | Command::Consume(..)
            | Command::Staged(_)
            | Command::Analyze(_)
            | Command::Administer(_)
            | Command::Control(_)
            | Command::Intervene(..) => Ok(()),
        }
    }

    fn authorize_change(self, change: &Change) -> Result<()> {
        match change {
            Change::Require { .. } => Ok(()),
            Change::CreateTable { shape, .. } => self.require_creation(&shape.schema),
            Change::DropTable { table } => match self.snapshot.table_by_id(*table) {
                Some(dropped) if self.owns_schema(&dropped.schema) => Ok(()),
                _ => self.require_on_id(Right::Own, *table),
            },
            Change::Redefine { table, shape } => self.require_reshaping(*table, &shape.schema),
            Change::Summarize { table, .. } => self.require_on_id(Right::Own, *table),
            Change::Append { table, .. } => self.require_on_id(Right::Insert, *table),
            Change::Delete { table, .. }
            | Change::Replace { table, .. }
            | Change::Count { table, .. } => self.require_on_id(Right::Delete, *table),
            Change::Undefine { name } if self.owns_schema(&name.schema) => Ok(()),
            Change::Undefine { name } => self.require_ownership(name),
            Change::Define { name, .. } => match name.kind {
                DefinitionKind::ForeignTable => self.authority.require_superuser(FILE_ACCESS),
                _ if self.snapshot.definition(name).is_some() => self.require_ownership(name),
                DefinitionKind::Schema => match split(&name.name) {
                    (_, PUBLIC) => self.authority.require_superuser("create a database"),
                    (database, _) => self
                        .authority
                        .require(Right::Create, &Object::Database(database.to_owned())),
                },
                _ => self.require_creation(&name.schema),
            },
        }
    }

    fn require_on_id(self, right: Right, table: TableId) -> Result<()> {
        self.snapshot.table_by_id(table).map_or(Ok(()), |table| self.require_on(right, table))
    }

    fn require_reshaping(self, table: TableId, schema: &str) -> Result<()> {
        self.require_on_id(Right::Own, table)?;
        let stays = self.snapshot.table_by_id(table).is_some_and(|old| old.schema == schema);
        if stays { Ok(()) } else { self.require_creation(schema) }
    }

    fn require_creation(self, schema: &str) -> Result<()> {
        self.authority.require_entry(schema)?;
        self.authority.require(Right::Create, &Object::Schema(schema.to_owned()))
    }

    fn require_ownership(self, name: &DefinitionName) -> Result<()> {
        Object::defined_by(name).iter().try_for_each(|it| self.authority.require(Right::Own, it))
    }

    fn owns_schema(self, schema: &str) -> bool {
        self.authority.has_any(&[], &Object::Schema(schema.to_owned()))
    }
}
