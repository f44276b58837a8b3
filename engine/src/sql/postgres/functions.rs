//! The functions of `pg_catalog`. One that tells of an object looks its oid up in a map of all of
//! them, made as the query is planned, and gives NULL for an oid that is not there.

use std::ops::RangeInclusive;

use datafusion::arrow::datatypes::DataType;

use super::names::Kind;
use super::objects::{self, Body, Named, Objects, stored_bytes};
use super::rows::COLLATIONS;
use super::table::array;
use super::types::{self as pg_types, KNOWN};
use crate::borrowed::scalars::catalog::searchable;
use crate::plan::{Callee, Expr, ExprOp, Value, types};
use crate::sql::semantics::cast::{cast, condition, whole};
use crate::sql::semantics::function::{library_call, own_call, text_argument};
use crate::sql::semantics::{fold, quoted, text};
use crate::sql::statements::schemas::split;
use crate::{Error, Result};

/// `(type, value)`: the oid that a cast to a type such as `regclass` gives.
pub const OID_OF: &str = "oid_of";
/// Likewise, but NULL for an unknown name.
pub const OID_OR_NULL: &str = "oid_or_null";
/// `(type, oid)`: what a value of that type prints as.
pub const NAME_OF: &str = "name_of";

pub struct Declared {
    /// With spaces between.
    pub names: &'static str,
    pub arguments: RangeInclusive<usize>,
    /// The oid of its type.
    pub result: u32,
    pub build: fn(&Objects, &[Expr]) -> Result<Expr>,
}

const fn function(
    names: &'static str,
    arguments: RangeInclusive<usize>,
    result: u32,
    build: fn(&Objects, &[Expr]) -> Result<Expr>,
) -> Declared {
    Declared { names, arguments, result, build }
}

const BOOL: u32 = 16;
const BIGINT: u32 = 20;
const TEXT: u32 = 25;
const TEXTS: u32 = 1009;

pub static DECLARED: &[Declared] = &[
    function(OID_OF, 2..=2, BIGINT, |all, a| oid(all, kind(&a[0])?, &a[1])),
    function(OID_OR_NULL, 2..=2, BIGINT, |all, a| oid_or_null(all, kind(&a[0])?, &a[1])),
    function(NAME_OF, 2..=2, TEXT, |all, a| {
        let names = kind(&a[0])?.spellings(all).into_iter().map(|(name, oid)| (oid, name));
        let name = look_up(names.chain([(0, "-".to_owned())]), &a[1..])?;
        Ok(name.or_else(cast(a[1].clone(), &types::TEXT)?))
    }),
    function("format_type", 2..=2, TEXT, |all, a| {
        let modifier = cast(whole(&a[1])?, &DataType::Int32)?.or_else(Expr::integer(-1));
        Ok(own_call("format_type", vec![oid(all, Kind::Type, &a[0])?, modifier], types::TEXT))
    }),
    function("pg_typeof", 1..=1, TEXT, |_, a| {
        Ok(text(&pg_types::spelling(pg_types::type_of(&a[0].data_type).oid, -1)))
    }),
    function("pg_table_is_visible", 1..=1, BOOL, |all, a| {
        let visible = all.relations.iter().map(|it| (it.named.oid, it.named.is_visible));
        look_up(visible, &[oid(all, Kind::Relation, &a[0])?])
    }),
    function("pg_type_is_visible", 1..=1, BOOL, |all, a| {
        let oids = KNOWN.iter().flat_map(|it| [(it.oid, true), (it.array_oid, true)]);
        look_up(oids, &[oid(all, Kind::Type, &a[0])?])
    }),
    function("pg_collation_is_visible", 1..=1, BOOL, |_, a| {
        look_up(COLLATIONS.map(|(oid, _)| (oid, true)), a)
    }),
    function("pg_function_is_visible", 1..=1, BOOL, |all, a| {
        of_function(all, a, |_| true.to_string())
    }),
    function("pg_get_function_result", 1..=1, TEXT, |all, a| {
        of_function(all, a, |it| pg_types::spelling(it.result(), -1))
    }),
    function(
        "pg_get_function_arguments pg_get_function_identity_arguments",
        1..=1,
        TEXT,
        |all, a| of_function(all, a, objects::Function::argument_list),
    ),
    function("pg_get_functiondef", 1..=1, TEXT, |all, a| {
        of_function(all, a, |it| it.statement.clone())
    }),
    function("pg_get_userbyid", 1..=1, TEXT, |all, a| {
        look_up(all.roles.iter().map(|(it, _)| (it.oid, &it.name)), a)
    }),
    // A default is kept as its text.
    function("pg_get_expr", 2..=3, TEXT, |_, a| Ok(a[0].clone())),
    function("pg_get_viewdef", 1..=2, TEXT, |all, a| {
        let views = all.views().map(|view| view.map(|(it, query)| (it.oid, query)));
        look_up(views.collect::<Result<Vec<_>>>()?, &[oid(all, Kind::Relation, &a[0])?])
    }),
    function("pg_get_indexdef", 1..=3, TEXT, |all, a| {
        let texts = all.indexes().flat_map(|(it, index)| {
            let texts = [all.index_definition(it, index)].into_iter().chain(all.key_names(index));
            texts.enumerate().map(|(column, text)| (format!("{} {column}", it.oid), text))
        });
        let column = a.get(1).map_or(Ok(Expr::integer(0)), whole)?;
        look_up(texts, &[oid(all, Kind::Relation, &a[0])?, column])
    }),
    function("pg_get_constraintdef", 1..=2, TEXT, |all, a| {
        let keys = all
            .indexes()
            .filter_map(|(_, it)| Some((it.constraint_oid?, all.constraint_definition(it))));
        look_up(keys, &a[..1])
    }),
    function("pg_get_serial_sequence", 2..=2, TEXT, |all, a| {
        let sequences = all.sequences.iter().map(|it| {
            let table = &all.relations[it.table];
            let column = &all.columns(table)?[it.place].name;
            Ok((format!("{} {column}", table.named.oid), it.named.qualified()))
        });
        look_up(
            sequences.collect::<Result<Vec<_>>>()?,
            &[oid(all, Kind::Relation, &a[0])?, a[1].clone()],
        )
    }),
    function("pg_table_size pg_relation_size pg_total_relation_size", 1..=1, BIGINT, |all, a| {
        let size =
            |body: &Body| if let Body::Stored(table, _) = body { stored_bytes(table) } else { 0 };
        let sizes = all.relations.iter().map(|it| (it.named.oid, size(&it.body)));
        look_up(sizes, &[oid(all, Kind::Relation, &a[0])?])
    }),
    function("pg_database_size", 1..=1, BIGINT, |all, a| {
        let size = |database: &Named| {
            let tables =
                all.binder.snapshot.tables().filter(|it| split(&it.schema).0 == database.name);
            let seen = tables.filter(|table| all.binder.sees(&crate::plan::TableRef::of(table)));
            (database.oid, seen.map(|table| stored_bytes(table)).sum::<u64>())
        };
        look_up(all.databases.iter().map(size), &[oid(all, Kind::Database, &a[0])?])
    }),
    function("pg_size_pretty", 1..=1, TEXT, |_, a| {
        Ok(own_call("size_pretty", vec![cast(a[0].clone(), &DataType::Int64)?], types::TEXT))
    }),
    function("pg_encoding_to_char", 1..=1, TEXT, |_, a| look_up([(6, "UTF8")], a)),
    function("current_setting", 1..=2, TEXT, |all, a| {
        match quoted(&a[0]).map(|name| all.binder.settings.get(name)) {
            Some(Err(unknown)) if a.get(1).and_then(Expr::as_bool) != Some(true) => Err(unknown),
            Some(Ok((_, value))) => Ok(text(&value)),
            _ => {
                let settings =
                    all.binder.settings.iter().map(|(name, value)| (name.to_lowercase(), value));
                look_up(settings, &[library_call("lower", vec![text_argument(&a[0])?])?])
            }
        }
    }),
    function("current_schemas", 1..=1, TEXTS, |all, a| {
        let paths =
            [false, true].map(|has_implied| (has_implied, array(all.search_path(has_implied))));
        look_up(paths, &[condition(a[0].clone())?])
    }),
    function("has_table_privilege has_any_column_privilege", 2..=3, BOOL, |all, a| {
        privilege(all, a, Kind::Relation, all.relations.iter().map(|it| &it.named))
    }),
    function("has_schema_privilege", 2..=3, BOOL, |all, a| {
        privilege(all, a, Kind::Schema, &all.schemas)
    }),
    function("has_database_privilege", 2..=3, BOOL, |all, a| {
        privilege(all, a, Kind::Database, &all.databases)
    }),
    function("has_function_privilege", 2..=3, BOOL, |all, a| {
        privilege(all, a, Kind::Function, all.functions.iter().map(|it| &it.named))
    }),
    function("pg_relation_is_publishable", 1..=1, BOOL, |all, a| {
        look_up(
            all.relations.iter().map(|it| (it.named.oid, false)),
            &[oid(all, Kind::Relation, &a[0])?],
        )
    }),
    // There are no comments, rules, triggers, partitions, statistics objects or parsed bodies.
    function(
        "obj_description shobj_description col_description pg_get_ruledef pg_get_triggerdef \
         pg_get_partkeydef pg_get_statisticsobjdef_columns pg_get_function_sqlbody",
        1..=2,
        TEXT,
        |_, _| Ok(Expr::null(types::TEXT)),
    ),
];

/// The text under the key that `parts` make, with spaces between.
fn look_up(
    entries: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    parts: &[Expr],
) -> Result<Expr> {
    let map =
        searchable(entries.into_iter().map(|(key, value)| (key.to_string(), value.to_string())));
    let parts = parts.iter().map(|part| cast(part.clone(), &types::TEXT));
    let args = [Ok(Expr::literal(Value::Text(map), types::TEXT))].into_iter().chain(parts);
    Ok(own_call("look_up", args.collect::<Result<_>>()?, types::TEXT))
}

fn of_function(
    all: &Objects,
    args: &[Expr],
    text: fn(&objects::Function) -> String,
) -> Result<Expr> {
    look_up(
        all.functions.iter().map(|it| (it.named.oid, text(it))),
        &[oid(all, Kind::Function, &args[0])?],
    )
}

/// `([role,] object, rights)`.
fn privilege<'n>(
    all: &Objects,
    args: &[Expr],
    kind: Kind,
    listed: impl IntoIterator<Item = &'n Named>,
) -> Result<Expr> {
    let (role, [object, rights]) =
        args.split_last_chunk().ok_or_else(|| Error::internal("too few arguments"))?;
    match (role.first().map_or(Some(all.binder.user()), quoted), quoted(rights)) {
        (Some(role), Some(rights)) => {
            look_up(all.privileges(role, rights, listed.into_iter())?, &[oid(all, kind, object)?])
        }
        _ if args.iter().any(Expr::is_null_literal) => Ok(Expr::null(DataType::Boolean)),
        _ => Err(Error::unsupported("a role or a privilege that is not a constant name")),
    }
}

fn kind(type_name: &Expr) -> Result<Kind> {
    quoted(type_name)
        .and_then(Kind::of_type)
        .ok_or_else(|| Error::invalid("a type such as 'regclass' is needed here"))
}

/// A constant name may be spelled in any way, and any other as its object prints or with its schema.
fn oid_or_null(all: &Objects, kind: Kind, value: &Expr) -> Result<Expr> {
    let found = match quoted(value) {
        Some(name) => {
            kind.find(all, name).map_or(Expr::null(DataType::Null), |oid| Expr::integer(oid.into()))
        }
        None if types::is_text(&value.data_type) => {
            look_up(kind.spellings(all), std::slice::from_ref(value))?
        }
        None => whole(value)?,
    };
    cast(found, &DataType::Int64).map(fold)
}

fn oid(all: &Objects, kind: Kind, value: &Expr) -> Result<Expr> {
    let found = oid_or_null(all, kind, value)?;
    match quoted(value) {
        Some(name) if found.is_null_literal() => {
            Err(Error::invalid(format!("{} \"{name}\" does not exist", kind.word())))
        }
        None if types::is_text(&value.data_type) => {
            let failure =
                Callee::Fail(format!("a {} that a row names does not exist", kind.word()));
            let is_unknown =
                Expr::all_of([value.clone().is_null().negate(), found.clone().is_null()]);
            Ok(Expr::case(
                [(is_unknown, Expr::new(ExprOp::Call(failure), Vec::new(), DataType::Int64))],
                found,
            ))
        }
        _ => Ok(found),
    }
}
