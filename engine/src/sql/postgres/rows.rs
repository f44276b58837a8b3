//! The rows of each table of `pg_catalog`: the columns that its declaration gives no one value.

use datafusion::sql::sqlparser::keywords::ALL_KEYWORDS;
use penstock_storage::TEMPORARY_SCHEMA;

use super::columns::Column;
use super::names::{self, ARRAY_IN};
use super::objects::{Body, CATALOG_OID, Named, Objects, stored_bytes};
use super::table::{Cell, Rows, array};
use super::types::{self, KNOWN};
use crate::plan::{self, Value};
use crate::settings::{Setting, Settings};
use crate::table::KeyKind;

macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$(Cell::value($cell)),*] };
}

const BLOOM: u32 = 3580;
pub const COLLATIONS: [(u32, &str); 3] = [(100, "default"), (950, "C"), (951, "POSIX")];
const WRAPPERS: [(u32, &str); 3] = [(9001, "csv_fdw"), (9002, "json_fdw"), (9003, "parquet_fdw")];
/// The unit of `relpages`.
const PAGE_BYTES: u64 = 8192;

/// For the kinds of object that we do not have.
pub fn none(_: &Objects) -> Rows {
    Ok(Vec::new())
}

pub fn owned(all: &Objects, listed: &[Named]) -> Rows {
    Ok(listed.iter().map(|it| row![it.oid, &it.name, it.owner, all.access_list(it)]).collect())
}

pub fn classes(all: &Objects) -> Rows {
    let rows = all.relations.iter().map(|it| {
        let Named { oid, name, schema, schema_oid, owner, .. } = &it.named;
        let kind = match it.body {
            Body::Stored(..) | Body::Catalog(_) => 'r',
            Body::View(..) => 'v',
            Body::Foreign(..) => 'f',
            Body::Index(_) => 'i',
        };
        let (pages, rows, has_keys) = match &it.body {
            Body::Stored(table, options) => {
                let pages = stored_bytes(table).div_ceil(PAGE_BYTES).min(i32::MAX as u64);
                (pages, (table.rows() - table.deleted_rows()) as f32, !options.keys.is_empty())
            }
            _ => (0, -1.0, false),
        };
        let method = if kind == 'i' { BLOOM } else { 0 };
        let persistence = if schema == TEMPORARY_SCHEMA { 't' } else { 'p' };
        row![
            *oid,
            name,
            *schema_oid,
            *owner,
            method,
            pages,
            rows,
            has_keys,
            persistence,
            kind,
            all.access_list(&it.named)
        ]
    });
    Ok(rows.collect())
}

fn collation(type_oid: u32) -> u32 {
    let is_text = types::numbered(type_oid).is_some_and(|known| known.category == 'S');
    if is_text { COLLATIONS[0].0 } else { 0 }
}

pub fn attributes(all: &Objects) -> Rows {
    let mut rows = Vec::new();
    for relation in
        all.relations.iter().filter(|it| all.focus.is_none_or(|oid| oid == it.named.oid.into()))
    {
        for (number, Column { name, pg_type, own_type, is_nullable, options }) in
            (1..).zip(all.columns(relation)?)
        {
            let is_array = types::numbered(pg_type.oid).is_some_and(|it| it.oid != pg_type.oid);
            let identity = options
                .identity
                .map_or("", |_| if options.is_always_generated { "a" } else { "d" });
            rows.push(row![
                relation.named.oid,
                name,
                pg_type.oid,
                pg_type.size,
                number,
                i32::from(is_array),
                pg_type.modifier,
                !is_nullable,
                options.default.is_some(),
                identity,
                collation(pg_type.oid),
                own_type,
            ]);
        }
    }
    Ok(rows)
}

pub fn defaults(all: &Objects) -> Rows {
    let mut rows = Vec::new();
    for relation in all.relations.iter().filter(|it| matches!(it.body, Body::Stored(..))) {
        for (number, column) in (1..).zip(all.columns(relation)?) {
            rows.extend(
                column.options.default.as_ref().map(|sql| row![relation.named.oid, number, sql]),
            );
        }
    }
    Ok(rows)
}

fn numbers(places: &[usize]) -> String {
    array(places.iter().map(|place| place + 1))
}

pub fn indexes(all: &Objects) -> Rows {
    let rows = all.indexes().map(|(it, index)| {
        let (count, zeros) = (index.places.len(), array(index.places.iter().map(|_| 0)));
        let (table, kind) = (all.relations[index.table].named.oid, index.key.kind);
        row![
            it.oid,
            table,
            count,
            count,
            kind != KeyKind::Index,
            kind == KeyKind::Primary,
            numbers(&index.places),
            &zeros,
            &zeros,
            &zeros
        ]
    });
    Ok(rows.collect())
}

pub fn index_texts(all: &Objects) -> Rows {
    let rows = all.indexes().map(|(it, index)| {
        row![
            &it.schema,
            &all.relations[index.table].named.name,
            &it.name,
            all.index_definition(it, index)
        ]
    });
    Ok(rows.collect())
}

pub fn constraints(all: &Objects) -> Rows {
    let rows = all.indexes().filter_map(|(it, index)| {
        let kind = if index.key.kind == KeyKind::Primary { 'p' } else { 'u' };
        let table = all.relations[index.table].named.oid;
        Some(row![
            index.constraint_oid?,
            &it.name,
            it.schema_oid,
            kind,
            index.key.is_enforced,
            table,
            it.oid,
            numbers(&index.places)
        ])
    });
    Ok(rows.collect())
}

pub fn sequences(all: &Objects) -> Rows {
    let rows = all.sequences.iter().map(|it| {
        let oid = all.columns(&all.relations[it.table])?[it.place].pg_type.oid;
        let limit = types::data_type(oid)
            .filter(|own| own.is_integer())
            .and_then(|own| plan::types::limit(&own));
        let (min, max) =
            limit.map_or((i64::MIN, i64::MAX), |limit| (limit.min as i64, limit.max as i64));
        let (min, max) = if it.step < 0 { (min, it.start.max(-1)) } else { (it.start.min(1), max) };
        Ok(row![it.named.oid, oid, it.start, it.step, max, min])
    });
    rows.collect()
}

pub fn all_types(_: &Objects) -> Rows {
    let rows = KNOWN.iter().flat_map(|it| {
        let collation = collation(it.oid);
        [
            row![it.oid, it.name, CATALOG_OID, it.size, it.category, 0, it.array_oid, 0, collation],
            row![
                it.array_oid,
                format!("_{}", it.name),
                CATALOG_OID,
                -1,
                'A',
                it.oid,
                0,
                ARRAY_IN,
                collation
            ],
        ]
    });
    Ok(rows.collect())
}

pub fn functions(all: &Objects) -> Rows {
    let rows = all.functions.iter().map(|it| {
        let (names, types): (Vec<String>, Vec<u32>) = it.arguments().unzip();
        let names = names.iter().any(|name| !name.is_empty()).then(|| array(&names));
        let Named { oid, name, schema_oid, owner, .. } = &it.named;
        row![
            *oid,
            name,
            *schema_oid,
            *owner,
            types.len(),
            it.result(),
            array(&types),
            names,
            it.source(),
            all.access_list(&it.named)
        ]
    });
    Ok(rows.collect())
}

/// Only a superuser creates roles and databases.
pub fn roles(all: &Objects) -> Rows {
    let rows = all.roles.iter().map(|(it, role)| {
        row![
            &it.name,
            role.is_superuser,
            role.is_superuser,
            role.is_superuser,
            role.can_log_in,
            it.oid
        ]
    });
    Ok(rows.collect())
}

pub fn users(all: &Objects) -> Rows {
    let users = all.roles.iter().filter(|(_, role)| role.can_log_in);
    Ok(users
        .map(|(it, role)| row![&it.name, it.oid, role.is_superuser, role.is_superuser])
        .collect())
}

pub fn members(all: &Objects) -> Rows {
    let oids: hashbrown::HashMap<_, _> =
        all.roles.iter().map(|(it, _)| (&it.name, it.oid)).collect();
    let rows = all.roles.iter().flat_map(|(member, role)| {
        role.member_of.iter().filter_map(|group| Some(row![*oids.get(group)?, member.oid]))
    });
    Ok(rows.collect())
}

pub fn foreign_tables(all: &Objects) -> Rows {
    let rows = all.relations.iter().filter_map(|it| {
        let Body::Foreign(_, table) = &it.body else { return None };
        let mut options = table.shown_options();
        let wrapper = format!("{}_fdw", options.next()?.1.to_lowercase());
        let server = WRAPPERS.iter().find(|(_, name)| *name == wrapper).map(|(oid, _)| *oid);
        Some(row![
            it.named.oid,
            server,
            array(options.map(|(name, value)| format!("{name}={value}")))
        ])
    });
    Ok(rows.collect())
}

pub fn settings(all: &Objects) -> Rows {
    let defaults = Settings::default();
    let rows = Setting::all().map(|it| {
        let (value, default) = ((it.get)(all.binder.settings), (it.get)(&defaults));
        row![
            it.name,
            &value,
            it.expected,
            if value == default { "default" } else { "session" },
            &default
        ]
    });
    Ok(rows.collect())
}

pub fn tables(all: &Objects) -> Rows {
    let rows = all.relations.iter().filter_map(|it| {
        let has_keys = match &it.body {
            Body::Stored(_, options) => !options.keys.is_empty(),
            Body::Catalog(_) => false,
            _ => return None,
        };
        Some(row![&it.named.schema, &it.named.name, all.owner(&it.named), has_keys])
    });
    Ok(rows.collect())
}

pub fn views(all: &Objects) -> Rows {
    all.views()
        .map(|view| view.map(|(it, query)| row![&it.schema, &it.name, all.owner(it), query]))
        .collect()
}

pub fn keywords(_: &Objects) -> Rows {
    let row = |word: String| -> Vec<Value> {
        row![&word, if names::is_reserved(&word) { 'R' } else { 'U' }]
    };
    Ok(ALL_KEYWORDS.iter().map(|word| row(word.to_lowercase())).collect())
}

pub fn wrappers(_: &Objects) -> Rows {
    Ok(WRAPPERS.map(|(oid, name)| row![oid, name]).into())
}

pub fn access_methods(_: &Objects) -> Rows {
    Ok(vec![row![BLOOM, "bloom"]])
}

pub fn collations(_: &Objects) -> Rows {
    Ok(COLLATIONS.map(|(oid, name)| row![oid, name, CATALOG_OID]).into())
}

pub fn languages(_: &Objects) -> Rows {
    Ok(vec![row![14, "sql"]])
}

pub fn tablespaces(_: &Objects) -> Rows {
    Ok(vec![row![1663, "pg_default"]])
}
