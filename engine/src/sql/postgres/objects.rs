//! What the role may see in the current database, each with the number that PostgreSQL calls its oid.
//!
//! Nothing stores those numbers. Each is a hash of a table's id or of a name, so it lasts as long
//! as its object, unless another with the same hash comes or goes.

use std::cell::OnceCell;

use datafusion::sql::sqlparser::ast;
use hashbrown::{HashMap, HashSet};
use penstock_storage::{DefinitionKind, TEMPORARY_SCHEMA, Table};

use super::columns::Column;
use super::names::identifier;
use super::tables::TABLES;
use crate::Result;
use crate::access::{self, Object, Role};
use crate::plan::TableRef;
use crate::sql::foreign::ForeignTable;
use crate::sql::statements::schemas::{self, PUBLIC, SYSTEM_SCHEMAS, split};
use crate::sql::{Binder, parse};
use crate::table::{Key, KeyKind, Options};

pub const CATALOG: &str = "pg_catalog";
pub const CATALOG_OID: u32 = 11;
pub const SUPERUSER_OID: u32 = 10;
/// Clients take any lower number for one of PostgreSQL's own.
const FIRST_OID: u32 = 16_384;

#[derive(Clone, Default)]
pub struct Named {
    pub oid: u32,
    pub name: String,
    pub schema: String,
    pub schema_oid: u32,
    pub owner: u32,
    /// Whether its bare name finds it.
    pub is_visible: bool,
    /// What rights on it are granted on.
    pub object: Option<Object>,
}

impl Named {
    pub fn qualified(&self) -> String {
        format!("{}.{}", identifier(&self.schema), identifier(&self.name))
    }
}

pub struct Relation<'a> {
    pub named: Named,
    pub body: Body<'a>,
    pub(super) columns: OnceCell<Vec<Column>>,
}

pub enum Body<'a> {
    Stored(&'a Table, Options),
    /// With the statement that made it.
    View(TableRef, &'a str),
    Foreign(TableRef, ForeignTable),
    Index(Index),
    Catalog(&'static super::Table),
}

/// A key of any kind.
pub struct Index {
    pub key: Key,
    /// Its table's place among the relations.
    pub table: usize,
    /// Its columns' places in the table.
    pub places: Vec<usize>,
    pub constraint_oid: Option<u32>,
}

/// What PostgreSQL would number an identity column with.
pub struct Sequence {
    pub named: Named,
    pub table: usize,
    pub place: usize,
    pub start: i64,
    pub step: i64,
}

pub struct Function {
    pub named: Named,
    pub parsed: ast::CreateFunction,
    pub statement: String,
}

pub struct Objects<'a> {
    pub binder: Binder<'a>,
    pub roles: Vec<(Named, Role)>,
    pub databases: Vec<Named>,
    pub schemas: Vec<Named>,
    pub relations: Vec<Relation<'a>>,
    pub sequences: Vec<Sequence>,
    pub functions: Vec<Function>,
    /// The one relation whose columns are wanted. Those of a view may take reading its files.
    pub focus: Option<i128>,
}

#[derive(Default)]
struct Numbers(HashSet<u32>);

impl Numbers {
    fn of(&mut self, identity: std::fmt::Arguments) -> u32 {
        // Some clients hold one in a signed integer.
        const COUNT: u32 = i32::MAX as u32 - FIRST_OID;
        let mut number = crc32fast::hash(identity.to_string().as_bytes()) % COUNT;
        while !self.0.insert(number) {
            number = (number + 1) % COUNT;
        }
        FIRST_OID + number
    }
}

impl<'a> Objects<'a> {
    pub fn of(binder: Binder<'a>) -> Result<Objects<'a>> {
        let numbers = &mut Numbers::default();
        let role = |(name, role): (String, Role)| {
            let oid = if name == access::SUPERUSER {
                SUPERUSER_OID
            } else {
                numbers.of(format_args!("role {name}"))
            };
            (Named { oid, name, ..Named::default() }, role)
        };
        let roles = access::roles(binder.snapshot).into_iter().map(role).collect();
        let (databases, schemas, relations, sequences, functions) = Default::default();
        let mut objects = Objects {
            binder,
            roles,
            databases,
            schemas,
            relations,
            sequences,
            functions,
            focus: None,
        };
        objects.list_schemas(numbers);
        objects.list_relations(numbers)?;
        objects.mark_visible();
        Ok(objects)
    }

    fn owned(&self, oid: u32, name: &str, object: Option<Object>) -> Named {
        let owner = object
            .as_ref()
            .map_or(self.binder.user().to_owned(), |it| access::owner(self.binder.snapshot, it));
        let owner = self.roles.binary_search_by_key(&&owner, |(it, _)| &it.name);
        let owner = owner.map_or(SUPERUSER_OID, |at| self.roles[at].0.oid);
        Named { oid, name: name.to_owned(), owner, object, ..Named::default() }
    }

    fn list_schemas(&mut self, numbers: &mut Numbers) {
        let binder = self.binder;
        let has_temporary = binder.snapshot.tables().any(|table| table.is_temporary());
        let shared = [CATALOG, "information_schema"]
            .into_iter()
            .chain(has_temporary.then_some(TEMPORARY_SCHEMA));
        for key in shared.chain(schemas::all(binder.snapshot)) {
            let (database, schema) = split(key);
            let object = Object::Database(database.to_owned());
            if schema == PUBLIC && binder.knows(&object) {
                let named = self.owned(
                    numbers.of(format_args!("database {database}")),
                    database,
                    Some(object),
                );
                self.databases.push(named);
            }
            let object = Object::Schema(key.to_owned());
            if (database == binder.database || SYSTEM_SCHEMAS.contains(&key))
                && binder.knows(&object)
            {
                let oid = if key == CATALOG {
                    CATALOG_OID
                } else {
                    numbers.of(format_args!("schema {key}"))
                };
                self.schemas.push(self.owned(oid, schema, Some(object)));
            }
        }
    }

    /// Those of the schemas that are listed.
    fn list_relations(&mut self, numbers: &mut Numbers) -> Result<()> {
        let binder = self.binder;
        let key = |it: &Named| (binder.schema_key(None, &it.name), (it.oid, it.name.clone()));
        let schemas: HashMap<String, (u32, String)> = self.schemas.iter().map(key).collect();
        let within = |key: &str, named| {
            let (schema_oid, schema) = schemas[key].clone();
            Named { schema_oid, schema, ..named }
        };
        for table in &TABLES {
            let named = Named { owner: SUPERUSER_OID, ..self.owned(table.oid, table.name, None) };
            self.add(within(CATALOG, named), Body::Catalog(table));
        }
        for table in binder.snapshot.tables().filter(|table| schemas.contains_key(&table.schema)) {
            let object = (!table.is_temporary()).then_some(Object::Table(table.id.0));
            if object.as_ref().is_none_or(|object| binder.knows(object)) {
                let named = self.owned(
                    numbers.of(format_args!("table {}", table.id.0)),
                    &table.name,
                    object,
                );
                self.add_table(within(&table.schema, named), table, numbers)?;
            }
        }
        for (defined, text) in
            binder.snapshot.definitions().filter(|(name, _)| schemas.contains_key(&name.schema))
        {
            let object = Object::Defined(defined.clone());
            if !binder.knows(&object) {
                continue;
            }
            let oid = numbers.of(format_args!("{defined} {}", defined.schema));
            let named = within(&defined.schema, self.owned(oid, &defined.name, Some(object)));
            let name = TableRef { schema: defined.schema.clone(), name: defined.name.clone() };
            match defined.kind {
                DefinitionKind::View => self.add(named, Body::View(name, text)),
                DefinitionKind::ForeignTable => {
                    self.add(named, Body::Foreign(name, ForeignTable::stored(text)?))
                }
                DefinitionKind::Function
                    if let ast::Statement::CreateFunction(parsed) = parse::statement(text)? =>
                {
                    let named = Named { is_visible: true, ..named };
                    self.functions.push(Function { named, parsed, statement: text.clone() });
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn add(&mut self, named: Named, body: Body<'a>) {
        self.relations.push(Relation { named, body, columns: OnceCell::new() });
    }

    fn add_table(&mut self, named: Named, stored: &'a Table, numbers: &mut Numbers) -> Result<()> {
        let (options, table, id) = (Options::of(stored)?, self.relations.len(), stored.id.0);
        for (place, column) in stored.columns.iter().enumerate() {
            if let Some((start, step)) = options.column(column.id).identity {
                let oid = numbers.of(format_args!("sequence {id} {}", column.id.0));
                let name = format!("{}_{}_seq", stored.name, column.name);
                self.sequences.push(Sequence {
                    named: Named { oid, name, ..named.clone() },
                    table,
                    place,
                    start,
                    step,
                });
            }
        }
        let keys = options.keys.clone();
        self.add(named.clone(), Body::Stored(stored, options));
        for key in keys {
            let oid = numbers.of(format_args!("index {id} {}", key.name));
            let constraint_oid = (key.kind != KeyKind::Index)
                .then(|| numbers.of(format_args!("constraint {id} {}", key.name)));
            let place = |id| stored.columns.iter().position(|column| column.id == id);
            let places = key.columns.iter().copied().filter_map(place).collect();
            let named = Named { oid, name: key.name.clone(), object: None, ..named.clone() };
            self.add(named, Body::Index(Index { key, table, places, constraint_oid }));
        }
        Ok(())
    }

    /// The schemas in which a bare name is looked for, in order.
    pub fn search_path(&self, has_implied: bool) -> Vec<String> {
        let path = self.binder.search_path();
        let is_implied = |name: &&str| has_implied && !path.iter().any(|own| own == name);
        let implied = [TEMPORARY_SCHEMA, CATALOG].into_iter().filter(is_implied);
        let all = implied.chain(path.iter().map(|key| split(key).1));
        all.filter(|name| self.schemas.iter().any(|it| it.name == *name))
            .map(str::to_owned)
            .collect()
    }

    fn mark_visible(&mut self) {
        let mut path = self.search_path(true);
        // A user's table hides one of the catalog's, and no index hides a table.
        path.sort_by_key(|schema| schema == CATALOG);
        let mut all: Vec<_> = self
            .relations
            .iter_mut()
            .filter_map(|it| {
                let rank = path.iter().position(|schema| *schema == it.named.schema)?;
                Some(((matches!(it.body, Body::Index(_)), rank), &mut it.named))
            })
            .collect();
        all.sort_by_key(|(order, _)| *order);
        let mut taken = HashSet::new();
        all.into_iter().for_each(|(_, it)| it.is_visible = taken.insert(it.name.clone()));
    }

    pub fn indexes(&self) -> impl Iterator<Item = (&Named, &Index)> {
        self.relations.iter().filter_map(|it| match &it.body {
            Body::Index(index) => Some((&it.named, index)),
            _ => None,
        })
    }

    pub fn owner(&self, of: &Named) -> &str {
        self.roles.iter().find(|(it, _)| it.oid == of.owner).map_or("", |(it, _)| &it.name)
    }
}

/// Of its columns in its files, without their filters.
pub fn stored_bytes(table: &Table) -> u64 {
    let of_chunk = |chunk: &std::sync::Arc<penstock_storage::Chunk>| {
        table.columns.iter().map(|it| chunk.stored_bytes(it.id)).sum::<u64>()
    };
    table.chunks().map(of_chunk).sum()
}
