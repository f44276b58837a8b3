//! The tables of `sqream_catalog` and `information_schema`, made from the snapshot when one is read.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use penstock_storage::{
    Chunk, ColumnDef, ColumnType, DefinitionKind, DefinitionName, Prefix, Table,
};

use super::foreign::ForeignTable;
use super::statements::schemas::{self, split};
use super::{Binder, parse, postgres};
use crate::access::{self, Grant, Object, Right};
use crate::monitor::Report;
use crate::plan::files::FileFormat;
use crate::plan::{TableRef, Value, types};
use crate::settings::Setting;
use crate::table::{KeyKind, Options};
use crate::{Result, Settings};

type Row = Vec<Value>;

fn text(value: impl ToString) -> Value {
    Value::Text(value.to_string())
}

fn number(value: impl TryInto<i64>) -> Value {
    value.try_into().map_or(Value::Null, |value| Value::Int(value.into()))
}

fn or_null<T>(value: Option<T>, convert: impl Fn(T) -> Value) -> Value {
    value.map_or(Value::Null, convert)
}

/// `columns` are names, each with `#` in front for a BIGINT, `?` for a BOOL or `@` for a TIMESTAMP.
fn report(columns: &'static str, rows: impl IntoIterator<Item = Row>) -> Report {
    let column = |name: &'static str| match name.split_at(1) {
        ("#", name) => (name, DataType::Int64),
        ("?", name) => (name, DataType::Boolean),
        ("@", name) => (name, types::TIMESTAMP),
        _ => (name, types::TEXT),
    };
    Report {
        columns: columns.split_whitespace().map(column).collect(),
        rows: rows.into_iter().collect(),
    }
}

/// A table of the current database.
struct Listed<'a> {
    table: &'a Table,
    schema: Value,
    options: Options,
}

struct Lister<'a> {
    binder: Binder<'a>,
    database: Value,
    tables: Vec<Listed<'a>>,
}

pub fn table(binder: Binder, name: &TableRef) -> Result<Option<Report>> {
    let list = match (name.schema.as_str(), name.name.as_str()) {
        ("information_schema", name) if let Some(report) = binder.watching_table(name) => {
            return Ok(Some(report));
        }
        ("information_schema", _) => Lister::standard,
        ("sqream_catalog", _) => Lister::sqream,
        _ => return Ok(None),
    };
    let here = binder
        .snapshot
        .tables()
        .filter(|table| table.is_temporary() || split(&table.schema).0 == binder.database)
        .filter(|table| binder.sees(&TableRef::of(table)));
    let tables = here.map(|table| {
        Ok(Listed { table, schema: text(split(&table.schema).1), options: Options::of(table)? })
    });
    list(
        &Lister { binder, database: text(binder.database), tables: tables.collect::<Result<_>>()? },
        &name.name,
    )
}

pub fn parameters(binder: Binder) -> Report {
    let defaults = Settings::default();
    let row = |it: &Setting| {
        let scope = format!("{:?}", it.scope).to_lowercase();
        vec![
            text(it.name),
            text((it.get)(binder.settings)),
            text((it.get)(&defaults)),
            text(scope),
            text(it.expected),
        ]
    };
    report("flag_name value default_value scope description", Setting::all().map(row))
}

impl<'a> Lister<'a> {
    fn defined(
        &self,
        kind: DefinitionKind,
    ) -> impl Iterator<Item = (usize, (&'a DefinitionName, &'a String))> {
        let binder = self.binder;
        let all = binder.snapshot.definitions();
        let here = all
            .filter(move |(name, _)| name.kind == kind && split(&name.schema).0 == binder.database);
        (1..)
            .zip(here)
            .filter(move |(_, (name, _))| binder.knows(&Object::Defined((*name).clone())))
    }

    fn schemas(&self) -> impl Iterator<Item = &'a str> {
        let (all, here) = (schemas::all(self.binder.snapshot).map(split), self.binder.database);
        all.filter(move |(database, _)| *database == here).map(|(_, schema)| schema)
    }

    fn columns(&self) -> impl Iterator<Item = (&Listed<'a>, usize, &'a ColumnDef)> {
        self.tables.iter().flat_map(|it| {
            it.table.columns.iter().enumerate().map(move |(place, column)| (it, place, column))
        })
    }

    /// A row for each column of each chunk, after the database, the table and the column.
    fn chunk_columns(
        &self,
        rest: impl Fn(&Arc<Chunk>, &ColumnDef) -> Result<Row>,
    ) -> Result<Vec<Row>> {
        // A chunk's least and greatest values are data.
        let readable = self
            .columns()
            .filter(|(it, ..)| self.binder.require_on(Right::Select, it.table).is_ok());
        let of_column = readable.flat_map(|(it, place, column)| {
            it.table.chunks().map(move |chunk| (it, place, column, chunk))
        });
        let start =
            |it: &Listed, place| vec![self.database.clone(), number(it.table.id.0), number(place)];
        of_column
            .map(|(it, place, column, chunk)| Ok([start(it, place), rest(chunk, column)?].concat()))
            .collect()
    }

    fn sqream(&self, name: &str) -> Result<Option<Report>> {
        let database = || self.database.clone();
        let named = |it: &Listed| {
            vec![database(), number(it.table.id.0), it.schema.clone(), text(&it.table.name)]
        };
        Ok(Some(match name {
            "tables" => report(
                "database_name #table_id schema_name table_name ?row_count_valid #row_count #rechunker_ignore",
                self.tables.iter().map(|it| {
                    [named(it), vec![Value::Bool(true), number(it.table.rows() - it.table.deleted_rows()), number(0)]].concat()
                }),
            ),
            "columns" => report(
                "database_name schema_name #table_id table_name #column_id column_name type_name #column_size
                 #has_default default_value compression_strategy @created @altered",
                self.columns().map(|(it, place, column)| {
                    let own = it.options.column(column.id);
                    vec![
                        database(), it.schema.clone(), number(it.table.id.0), text(&it.table.name), number(place),
                        text(&column.name), text(column.column_type), or_null(width(column), number),
                        or_null(own.identity.map(|_| 2).or(own.default.as_ref().map(|_| 1)), number),
                        or_null(own.default.as_ref(), text), text(own.compression.as_deref().unwrap_or("default")),
                        or_null(it.options.created, number), or_null(it.options.altered.or(it.options.created), number),
                    ]
                }),
            ),
            "external_tables" => report(
                "database_name #table_id schema_name table_name #format @created",
                self.defined(DefinitionKind::ForeignTable).map(|(id, (name, sql))| {
                    let format = ForeignTable::stored(sql).and_then(|table| table.options()).ok().map(|it| it.format);
                    let format = [FileFormat::Csv, FileFormat::Parquet].iter().position(|own| Some(*own) == format);
                    vec![database(), number(id), text(split(&name.schema).1), text(&name.name), or_null(format, number), Value::Null]
                }),
            ),
            "views" => report(
                "#view_id view_schema view_name view_data view_query_text",
                self.defined(DefinitionKind::View).map(|(id, (name, sql))| {
                    vec![number(id), text(split(&name.schema).1), text(&name.name), Value::Null, text(sql)]
                }),
            ),
            "schemas" => report(
                "#schema_id schema_name schema_owner ?rechunker_ignore",
                (0..).zip(self.schemas()).map(|(id, name)| vec![number(id), text(name), Value::Null, Value::Bool(false)]),
            ),
            "databases" => {
                let all = schemas::all(self.binder.snapshot).map(split).filter(|(_, schema)| *schema == schemas::PUBLIC);
                report("#database_id database_name", (1..).zip(all).map(|(id, (name, _))| vec![number(id), text(name)]))
            }
            "clustering_keys" => report(
                "database_name #table_id schema_name table_name clustering_key",
                self.tables.iter().flat_map(|it| {
                    let columns = it.options.cluster_by.iter().filter_map(|id| it.table.columns.iter().find(|column| column.id == *id));
                    columns.map(|column| [named(it), vec![text(&column.name)]].concat())
                }),
            ),
            "chunks" => report(
                "database_name #table_id #column_id #rows_num #deletion_status #chunk_id",
                self.tables.iter().flat_map(|it| it.table.chunks().map(move |chunk| (it, chunk))).map(|(it, chunk)| {
                    let status = number(chunk.deleted_rows().min(1));
                    vec![database(), number(it.table.id.0), Value::Null, number(chunk.rows), status, number(chunk.id.0)]
                }),
            ),
            "chunk_columns" => report(
                "database_name #table_id #column_id #chunk_id #extent_id #compressed_size #uncompressed_size
                 compression_type #long_min #long_max string_min string_max #offset_in_file",
                self.chunk_columns(|chunk, column| {
                    let stats = chunk.stats(column.id);
                    let plain_bytes = width(column).map_or(stats.total_bytes, |width| width * u64::from(chunk.rows));
                    let range = stats.range.filter(|_| types::limit(&types::of_column(column.column_type)).is_some());
                    let shown = |prefix: Prefix| text(String::from_utf8_lossy(&prefix.0).trim_end_matches(['\0', '\u{fffd}']));
                    Ok(vec![
                        number(chunk.id.0), number(chunk.id.0), number(chunk.stored_bytes(column.id)), number(plain_bytes),
                        text(chunk.encoding_name(column.id)?),
                        or_null(range, |(min, _)| number(min)), or_null(range, |(_, max)| number(max)),
                        or_null(stats.prefix_range, |(min, _)| shown(min)), or_null(stats.prefix_range, |(_, max)| shown(max)),
                        or_null(chunk.offset(column.id), number),
                    ])
                })?,
            ),
            "extents" => report(
                "database_name #table_id #column_id #extent_id #size path",
                self.chunk_columns(|chunk, column| {
                    Ok(vec![number(chunk.id.0), number(chunk.stored_bytes(column.id).div_ceil(1 << 20)), text(chunk.path().display())])
                })?,
            ),
            "delete_predicates" => report(
                "database_name #table_id #max_chunk_id delete_predicate",
                self.tables.iter().filter(|it| it.table.deleted_rows() > 0).map(|it| {
                    let last = it.table.chunks().filter(|chunk| chunk.deleted_rows() > 0).map(|chunk| chunk.id.0).max();
                    let rows = text(format!("{} deleted rows", it.table.deleted_rows()));
                    vec![database(), number(it.table.id.0), or_null(last, number), rows]
                }),
            ),
            "savedqueries" | "saved_queries" => {
                let saved = self.defined(DefinitionKind::SavedQuery);
                let rows = saved.map(|(_, (name, sql))| Ok(vec![text(&name.name), number(parse::query_with_parameters(sql)?.1)]));
                report("name #num_parameters", rows.collect::<Result<Vec<_>>>()?)
            }
            "user_defined_functions" | "udf" => report(
                "database_name #function_id function_name",
                self.defined(DefinitionKind::Function).map(|(id, (name, _))| vec![database(), number(id), text(&name.name)]),
            ),
            "parameters" => parameters(self.binder),
            "roles" => report(
                "#role_id name ?superuser ?login ?has_password",
                (1..).zip(access::roles(self.binder.snapshot)).map(|(id, (name, role))| {
                    let flags = [role.is_superuser, role.can_log_in, role.has_password].map(Value::Bool);
                    [vec![number(id), text(name)], flags.into()].concat()
                }),
            ),
            "permissions" => {
                let Binder { snapshot, authority, .. } = self.binder;
                let own = access::with_groups(snapshot, authority.role);
                let shown = access::grants(snapshot).filter(|it| own.contains(&it.2) || authority.has_any(&[], &it.0));
                report("role_name permission object_type object_name", shown.map(|Grant(object, right, role)| {
                    let (kind, name) = object.described(snapshot);
                    vec![text(role), text(right.name()), text(kind), text(name)]
                }))
            }
            _ => return Ok(None),
        }))
    }

    fn standard(&self, name: &str) -> Result<Option<Report>> {
        let named = |schema: &str, name: &str| {
            vec![self.database.clone(), text(split(schema).1), text(name)]
        };
        let of = |it: &Listed| named(&it.table.schema, &it.table.name);
        let yes = |holds: bool| text(if holds { "YES" } else { "NO" });
        let keys = self.tables.iter().flat_map(|it| {
            it.options
                .keys
                .iter()
                .filter(|key| key.kind != KeyKind::Index)
                .map(move |key| (it, key))
        });
        Ok(Some(match name {
            "schemata" => report("catalog_name schema_name", self.schemas().map(|name| vec![self.database.clone(), text(name)])),
            "tables" => {
                let kind = |it: &Listed| if it.table.is_temporary() { "LOCAL TEMPORARY" } else { "BASE TABLE" };
                let stored = self.tables.iter().map(|it| (of(it), kind(it)));
                let others = [(DefinitionKind::View, "VIEW"), (DefinitionKind::ForeignTable, "FOREIGN")].into_iter().flat_map(|(kind, word)| {
                    self.defined(kind).map(move |(_, (name, _))| (named(&name.schema, &name.name), word))
                });
                report("table_catalog table_schema table_name table_type", stored.chain(others).map(|(name, kind)| [name, vec![text(kind)]].concat()))
            }
            "views" => report(
                "table_catalog table_schema table_name view_definition",
                self.defined(DefinitionKind::View).map(|(_, (name, sql))| [named(&name.schema, &name.name), vec![text(sql)]].concat()),
            ),
            "columns" => report(
                "table_catalog table_schema table_name column_name #ordinal_position column_default is_nullable data_type
                 #character_maximum_length #numeric_precision #numeric_scale is_identity",
                self.columns().map(|(it, place, column)| {
                    let (own, digits) = (it.options.column(column.id), types::digits(&types::of_column(column.column_type)));
                    let length = column.column_type.max_chars();
                    let rest = vec![
                        text(&column.name), number(place + 1), or_null(own.default.as_ref(), text), yes(column.nullable),
                        text(standard_name(column.column_type)), or_null(length, number),
                        or_null(digits, |(precision, _)| number(precision)), or_null(digits, |(_, scale)| number(scale)), yes(own.identity.is_some()),
                    ];
                    [of(it), rest].concat()
                }),
            ),
            "table_constraints" => report(
                "constraint_catalog constraint_schema constraint_name table_catalog table_schema table_name constraint_type enforced",
                keys.map(|(it, key)| {
                    let kind = text(if key.kind == KeyKind::Primary { "PRIMARY KEY" } else { "UNIQUE" });
                    [named(&it.table.schema, &key.name), of(it), vec![kind, yes(key.is_enforced)]].concat()
                }),
            ),
            "key_column_usage" => report(
                "constraint_catalog constraint_schema constraint_name table_catalog table_schema table_name column_name #ordinal_position",
                keys.flat_map(|(it, key)| {
                    let columns = key.columns.iter().filter_map(|id| it.table.columns.iter().find(|column| column.id == *id));
                    (1..).zip(columns).map(move |(place, column)| [named(&it.table.schema, &key.name), of(it), vec![text(&column.name), number(place)]].concat())
                }),
            ),
            _ => return Ok(None),
        }))
    }
}

/// Of one value in bytes, unless that varies.
fn width(column: &ColumnDef) -> Option<u64> {
    match column.column_type {
        ColumnType::Bool => Some(1),
        ColumnType::Uuid => Some(16),
        other => types::of_column(other).primitive_width().map(|width| width as u64),
    }
}

/// As PostgreSQL's `information_schema` has it.
fn standard_name(column_type: ColumnType) -> String {
    match column_type {
        ColumnType::TinyInt => "tinyint".to_owned(),
        other => postgres::spelling(postgres::of_column(other).oid, -1),
    }
}
