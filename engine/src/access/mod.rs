//! Roles and their rights, as the catalog keeps them.
//!
//! A role is a definition whose text is its password's verifier. Each right of a role on an object
//! is a definition of its own, named by its JSON, so no two changes overwrite each other. Owning,
//! membership, LOGIN and SUPERUSER are rights like any other. What no role owns is [`SUPERUSER`]'s.

mod authority;

use std::collections::BTreeSet;

pub use authority::Authority;
use penstock_storage::{Change, DefinitionKind, DefinitionName, Snapshot};
use serde::{Deserialize, Serialize};

use crate::sql::statements::schemas::{self, split};

/// The roles that every database has.
pub const SUPERUSER: &str = "penstock";
pub const MONITOR: &str = "monitor";
/// What it is granted, every role has.
pub const EVERYONE: &str = "public";

/// The JSON of these three types is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant(pub Object, pub Right, pub String);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Object {
    Server,
    Role(String),
    Database(String),
    /// By its stored name.
    Schema(String),
    Table(u64),
    /// A view, a foreign table, a function or a saved query.
    Defined(DefinitionName),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Right {
    Select,
    Insert,
    Update,
    Delete,
    Execute,
    Usage,
    Create,
    Connect,
    Own,
    Member,
    Login,
    Superuser,
}

pub struct Role {
    pub is_superuser: bool,
    pub can_log_in: bool,
    pub has_password: bool,
    pub member_of: BTreeSet<String>,
}

impl Right {
    pub fn name(self) -> String {
        format!("{self:?}").to_uppercase()
    }
}

impl Object {
    /// The rights that GRANT can give on it.
    pub fn rights(&self) -> &'static [Right] {
        use {DefinitionKind::*, Right::*};
        match self {
            Object::Server => &[Login, Superuser],
            Object::Role(_) => &[Member],
            Object::Database(_) => &[Connect, Create],
            Object::Schema(_) => &[Usage, Create],
            Object::Table(_) => &[Select, Insert, Update, Delete],
            Object::Defined(DefinitionName { kind: View | ForeignTable, .. }) => &[Select],
            Object::Defined(_) => &[Execute],
        }
    }

    /// What exists for as long as a definition does.
    pub fn defined_by(name: &DefinitionName) -> Vec<Object> {
        match name.kind {
            DefinitionKind::Role | DefinitionKind::Grant | DefinitionKind::Setting => Vec::new(),
            DefinitionKind::Schema => match split(&name.name) {
                (database, schemas::PUBLIC) => {
                    vec![Object::Database(database.to_owned()), Object::Schema(name.name.clone())]
                }
                _ => vec![Object::Schema(name.name.clone())],
            },
            _ => vec![Object::Defined(name.clone())],
        }
    }

    /// Its kind and its name.
    pub fn described(&self, snapshot: &Snapshot) -> (&'static str, String) {
        let within = |schema: &str, name: &str| format!("{}.{name}", split(schema).1);
        match self {
            Object::Server => ("server", String::new()),
            Object::Role(name) => ("role", name.clone()),
            Object::Database(name) => ("database", name.clone()),
            Object::Schema(key) => ("schema", split(key).1.to_owned()),
            Object::Table(id) => {
                let table = snapshot.table_by_id(penstock_storage::TableId(*id));
                ("table", table.map(|it| within(&it.schema, &it.name)).unwrap_or_default())
            }
            Object::Defined(it) if self.rights() == [Right::Select] => {
                (it.kind.name(), within(&it.schema, &it.name))
            }
            Object::Defined(it) => (it.kind.name(), it.name.clone()),
        }
    }
}

fn unowned(kind: DefinitionKind, name: String) -> DefinitionName {
    DefinitionName { kind, schema: String::new(), name }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("names and numbers have a JSON form")
}

impl Grant {
    fn definition(&self) -> DefinitionName {
        unowned(DefinitionKind::Grant, json(self))
    }

    pub fn is_in(&self, snapshot: &Snapshot) -> bool {
        snapshot.definition(&self.definition()).is_some()
    }

    pub fn give(&self) -> Change {
        Change::Define { name: self.definition(), text: String::new(), replaces: true }
    }

    pub fn take(&self) -> Change {
        Change::Undefine { name: self.definition() }
    }
}

/// Those whose JSON has this start.
fn grants_from(snapshot: &Snapshot, start: String) -> impl Iterator<Item = Grant> {
    let found = snapshot.definitions_starting(unowned(DefinitionKind::Grant, start));
    found.filter_map(|(name, _)| serde_json::from_str(&name.name).ok())
}

pub fn grants(snapshot: &Snapshot) -> impl Iterator<Item = Grant> {
    grants_from(snapshot, String::new())
}

pub fn grants_on<'a>(
    snapshot: &'a Snapshot,
    object: &Object,
) -> impl Iterator<Item = Grant> + use<'a> {
    grants_from(snapshot, format!("[{},", json(object)))
}

/// Each group with a role that is directly in it.
fn memberships(snapshot: &Snapshot) -> impl Iterator<Item = (String, String)> {
    grants_from(snapshot, r#"[{"Role":"#.to_owned()).filter_map(|grant| match grant {
        Grant(Object::Role(group), _, member) => Some((group, member)),
        _ => None,
    })
}

/// `role`, and the groups that it is in, directly or through others.
pub fn with_groups(snapshot: &Snapshot, role: &str) -> Vec<String> {
    let (mut roles, mut others) =
        (vec![role.to_owned()], memberships(snapshot).collect::<Vec<_>>());
    while let Some(at) = others.iter().position(|(_, member)| roles.contains(member)) {
        roles.push(others.swap_remove(at).0);
    }
    roles
}

pub fn owner(snapshot: &Snapshot, object: &Object) -> String {
    let owning = grants_on(snapshot, object).find(|grant| grant.1 == Right::Own);
    owning.map_or_else(|| SUPERUSER.to_owned(), |grant| grant.2)
}

pub fn role_definition(role: &str) -> DefinitionName {
    unowned(DefinitionKind::Role, role.to_owned())
}

pub fn dropped_role(change: &Change) -> Option<String> {
    match change {
        Change::Undefine { name } if name.kind == DefinitionKind::Role => Some(name.name.clone()),
        _ => None,
    }
}

pub fn is_built_in(role: &str) -> bool {
    [SUPERUSER, MONITOR, EVERYONE].contains(&role)
}

pub fn exists(snapshot: &Snapshot, role: &str) -> bool {
    is_built_in(role) || snapshot.definition(&role_definition(role)).is_some()
}

/// What keeps a role from being dropped while it is given something.
pub fn requirement(role: &str) -> Option<Change> {
    (!is_built_in(role)).then(|| Change::Require { name: role_definition(role) })
}

/// Whether the role itself has LOGIN or SUPERUSER, which groups do not pass on.
pub fn has_attribute(snapshot: &Snapshot, role: &str, attribute: Right) -> bool {
    role == SUPERUSER || Grant(Object::Server, attribute, role.to_owned()).is_in(snapshot)
}

pub fn verifier<'a>(snapshot: &'a Snapshot, role: &str) -> Option<&'a str> {
    snapshot.definition(&role_definition(role)).filter(|text| !text.is_empty())
}

/// In the order of their names.
pub fn roles(snapshot: &Snapshot) -> Vec<(String, Role)> {
    let defined = snapshot.definitions_starting(role_definition("")).map(|(name, _)| &*name.name);
    let names: BTreeSet<&str> = defined.chain([SUPERUSER, MONITOR]).collect();
    let memberships: Vec<_> = memberships(snapshot).collect();
    let role = |name: &str| Role {
        is_superuser: has_attribute(snapshot, name, Right::Superuser),
        can_log_in: has_attribute(snapshot, name, Right::Login),
        has_password: verifier(snapshot, name).is_some(),
        member_of: memberships.iter().filter(|it| it.1 == name).map(|it| it.0.clone()).collect(),
    };
    names.into_iter().map(|name| (name.to_owned(), role(name))).collect()
}

/// What follows from `changes`, which `creator` has made: grants go with what they were on, and a
/// new object has an owner and no grants.
pub fn consequences(
    changes: &[Change],
    before: &Snapshot,
    after: &Snapshot,
    creator: &str,
) -> Vec<Change> {
    let (mut gone, mut new) = (Vec::new(), Vec::new());
    for change in changes {
        match change {
            Change::DropTable { table } => gone.push(Object::Table(table.0)),
            Change::Undefine { name } => gone.extend(Object::defined_by(name)),
            Change::Define { name, .. } if before.definition(name).is_none() => {
                new.extend(Object::defined_by(name))
            }
            Change::CreateTable { shape, .. } => {
                let table = after.table(&shape.schema, &shape.name).filter(|it| !it.is_temporary());
                new.extend(table.map(|table| Object::Table(table.id.0)));
            }
            _ => {}
        }
    }
    let stale = gone.iter().chain(&new).flat_map(|object| grants_on(after, object));
    let mut following: Vec<Change> = stale.map(|grant| grant.take()).collect();
    if creator != SUPERUSER && !new.is_empty() {
        following
            .extend(new.into_iter().map(|it| Grant(it, Right::Own, creator.to_owned()).give()));
        following.extend(requirement(creator));
    }
    following
}
