//! Schemas and databases, and how a name finds its schema.
//!
//! Storage knows only schemas. Those of `master` go by their own names, and any other as
//! `database.schema`. A database exists while its `public` does.

use datafusion::common::TableReference;
use penstock_storage::{Change, DefinitionKind, DefinitionName, Shape, Snapshot, TEMPORARY_SCHEMA};

use super::reader::Reader;
use crate::access::{self, Grant, Object, Right};
use crate::plan::TableRef;
use crate::sql::{Binder, Command, postgres};
use crate::{Error, Result};

pub const MASTER: &str = "master";
pub const PUBLIC: &str = "public";
/// These are the same in every database.
pub const SYSTEM_SCHEMAS: [&str; 4] =
    ["information_schema", "sqream_catalog", "pg_catalog", TEMPORARY_SCHEMA];

/// The database and the schema that a stored name stands for.
pub fn split(key: &str) -> (&str, &str) {
    key.split_once('.').unwrap_or((MASTER, key))
}

fn definition(key: &str) -> DefinitionName {
    DefinitionName { kind: DefinitionKind::Schema, schema: String::new(), name: key.to_owned() }
}

/// The stored name of every schema, in every database.
pub fn all(snapshot: &Snapshot) -> impl Iterator<Item = &str> {
    let defined = snapshot.definitions().filter(|(name, _)| name.kind == DefinitionKind::Schema);
    [PUBLIC].into_iter().chain(defined.map(|(name, _)| name.name.as_str()))
}

impl Binder<'_> {
    pub(in crate::sql) fn schema_key(self, database: Option<&str>, schema: &str) -> String {
        match database.unwrap_or(self.database) {
            database if database == MASTER || SYSTEM_SCHEMAS.contains(&schema) => schema.to_owned(),
            database => format!("{database}.{schema}"),
        }
    }

    /// The stored names of the schemas on the search path that exist and that the role may use.
    pub(in crate::sql) fn search_path(self) -> Vec<String> {
        let key = |name: &String| {
            self.schema_key(None, if name == "$user" { self.authority.role } else { name })
        };
        let exists =
            |key: &String| key == PUBLIC || self.snapshot.definition(&definition(key)).is_some();
        self.path
            .iter()
            .map(key)
            .filter(|key| exists(key) && self.authority.require_entry(key).is_ok())
            .collect()
    }

    /// Where something of that name would be made.
    pub(in crate::sql) fn full_name(self, name: &TableReference) -> TableRef {
        let schema = match name.schema() {
            Some(schema) => self.schema_key(name.catalog(), schema),
            // If none on the path exists, the error will name the first.
            None => self.search_path().into_iter().next().unwrap_or_else(|| {
                self.schema_key(None, self.path.first().map_or("", String::as_str))
            }),
        };
        TableRef { schema, name: name.table().to_owned() }
    }

    /// What the name refers to. A temporary table hides others, except from a view, and
    /// `pg_catalog` comes last.
    pub(in crate::sql) fn table_ref(self, name: &TableReference) -> TableRef {
        let TableReference::Bare { table } = name else { return self.full_name(name) };
        let temporary =
            (self.depth == 0 && self.defining.is_none()).then(|| TEMPORARY_SCHEMA.to_owned());
        let schemas = temporary.into_iter().chain(self.search_path());
        let mut candidates = schemas.map(|schema| TableRef { schema, name: table.to_string() });
        let in_catalog = TableRef { schema: "pg_catalog".to_owned(), name: table.to_string() };
        let own = candidates.find(|it| self.relation(it).is_some());
        own.or(postgres::Table::find(&in_catalog).map(|_| in_catalog))
            .unwrap_or_else(|| self.full_name(name))
    }

    /// What keeps a schema from being dropped while something is put in it.
    pub(in crate::sql) fn schema_requirement(self, key: &str) -> Result<Vec<Change>> {
        if [PUBLIC, TEMPORARY_SCHEMA].contains(&key) {
            return Ok(Vec::new());
        }
        self.check_schema(key).map(|()| vec![Change::Require { name: definition(key) }])
    }

    pub(in crate::sql) fn check_schema(self, key: &str) -> Result<()> {
        let (database, schema) = split(key);
        self.check_database(database)?;
        match key == TEMPORARY_SCHEMA || all(self.snapshot).any(|known| known == key) {
            true => Ok(()),
            false => Err(Error::invalid(format!("schema \"{schema}\" does not exist"))),
        }
    }

    pub fn check_database(self, database: &str) -> Result<()> {
        match all(self.snapshot).any(|key| split(key).0 == database) {
            true => Ok(()),
            false => Err(Error::invalid(format!("database \"{database}\" does not exist"))),
        }
    }
}

fn new_name(reader: &mut Reader) -> Result<String> {
    let name = reader.name()?;
    if name.is_empty() || name.contains('.') || SYSTEM_SCHEMAS.contains(&name.as_str()) {
        return Err(Error::invalid(format!(
            "\"{name}\" cannot name a schema or a database: it is reserved, or has a dot"
        )));
    }
    Ok(name)
}

fn define(key: &str) -> Change {
    Change::Define { name: definition(key), text: String::new(), replaces: false }
}

pub fn create(binder: Binder, reader: &mut Reader, is_database: bool) -> Result<Command> {
    let (if_not_exists, name) = (reader.eat("IF NOT EXISTS"), new_name(reader)?);
    reader.end()?;
    let key = if is_database {
        binder.schema_key(Some(&name), PUBLIC)
    } else {
        binder.schema_key(None, &name)
    };
    match binder.check_schema(&key) {
        Ok(()) if if_not_exists => Ok(Command::Change(Vec::new())),
        Ok(()) => Err(Error::invalid(format!(
            "{} \"{name}\" already exists",
            if is_database { "database" } else { "schema" }
        ))),
        Err(_) if is_database => Ok(Command::Change(vec![define(&key)])),
        Err(_) => {
            let database = binder.schema_requirement(&binder.schema_key(None, PUBLIC))?;
            Ok(Command::Change([database, vec![define(&key)]].concat()))
        }
    }
}

pub fn drop(binder: Binder, reader: &mut Reader, is_database: bool) -> Result<Command> {
    let (if_exists, name) = (reader.eat("IF EXISTS"), new_name(reader)?);
    let cascades = reader.eat_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE") || is_database;
    reader.end()?;
    if is_database && [MASTER, binder.database].contains(&name.as_str()) {
        return Err(Error::invalid("neither master nor the current database can be dropped"));
    }
    let key = if is_database {
        binder.schema_key(Some(&name), PUBLIC)
    } else {
        changeable(binder, &name)?
    };
    match binder.check_schema(&key) {
        Err(_) if if_exists => return Ok(Command::Change(Vec::new())),
        checked => checked?,
    }
    let is_dropped = |schema: &str| schema == key || is_database && split(schema).0 == name;
    let tables = binder.snapshot.tables().filter(|table| is_dropped(&table.schema));
    let others = binder.snapshot.definitions().filter(|(name, _)| is_dropped(&name.schema));
    let contents = tables.map(|table| Change::DropTable { table: table.id });
    let contents = contents.chain(others.map(|(name, _)| Change::Undefine { name: name.clone() }));
    let schemas = all(binder.snapshot).filter(|key| is_dropped(key));
    let schemas = schemas.map(|key| Change::Undefine { name: definition(key) });
    Ok(Command::Change(contents.filter(|_| cascades).chain(schemas).collect()))
}

pub fn rename(binder: Binder, reader: &mut Reader) -> Result<Command> {
    let (old, (), new) = (new_name(reader)?, reader.expect("RENAME TO")?, new_name(reader)?);
    reader.end()?;
    let (old, new) = (changeable(binder, &old)?, changeable(binder, &new)?);
    binder.check_schema(&old)?;
    binder.authority.require(Right::Own, &Object::Schema(old.clone()))?;
    binder.authority.require(Right::Create, &Object::Database(binder.database.to_owned()))?;
    let regranted = |old: Object, new: Object| {
        let stale = access::grants_on(binder.snapshot, &new).map(|grant| grant.take());
        let moved = access::grants_on(binder.snapshot, &old)
            .flat_map(|grant| [grant.take(), Grant(new.clone(), grant.1, grant.2).give()]);
        stale.chain(moved).collect::<Vec<_>>()
    };
    let mut changes = vec![define(&new)];
    changes.extend(regranted(Object::Schema(old.clone()), Object::Schema(new.clone())));
    for table in binder.snapshot.tables().filter(|table| table.schema == old) {
        changes.push(Change::Redefine {
            table: table.id,
            shape: Shape { schema: new.clone(), ..Shape::clone(table) },
        });
    }
    for (name, text) in binder.snapshot.definitions().filter(|(name, _)| name.schema == old) {
        let moved = DefinitionName { schema: new.clone(), ..name.clone() };
        changes.extend(regranted(Object::Defined(name.clone()), Object::Defined(moved.clone())));
        changes.push(Change::Undefine { name: name.clone() });
        changes.push(Change::Define { name: moved, text: text.clone(), replaces: false });
    }
    changes.push(Change::Undefine { name: definition(&old) });
    Ok(Command::Administer(changes))
}

fn changeable(binder: Binder, schema: &str) -> Result<String> {
    if schema == PUBLIC {
        return Err(Error::invalid(
            "every database has the schema public, which cannot be dropped or renamed",
        ));
    }
    Ok(binder.schema_key(None, schema))
}
