//! A table's definition as the statement that would make it.

use penstock_storage::{ColumnDef, ColumnId, Shape};

use super::reader::quoted;
use super::schemas;
use crate::Result;
use crate::table::{KeyKind, Options};

pub fn table_ddl(shape: &Shape) -> Result<String> {
    let options = Options::of(shape)?;
    let names = |ids: &[ColumnId]| {
        let columns =
            ids.iter().filter_map(|id| shape.columns.iter().find(|column| column.id == *id));
        columns.map(|column| quoted(&column.name, '"')).collect::<Vec<_>>().join(", ")
    };
    let column = |column: &ColumnDef| {
        let own = options.column(column.id);
        let parts = [
            Some(quoted(&column.name, '"')),
            Some(
                own.unsigned
                    .map_or(column.column_type.to_string(), |it| it.name().to_owned())
                    .to_lowercase(),
            ),
            own.default.as_ref().map(|default| format!("default {default}")),
            own.identity.map(|(start, step)| match own.is_always_generated {
                true => {
                    format!("generated always as identity (start with {start} increment by {step})")
                }
                false => format!("identity({start}, {step})"),
            }),
            Some(if column.nullable { "null" } else { "not null" }.to_owned()),
            own.compression.as_ref().map(|kind| format!("check('CS \"{kind}\"')")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    let keys = options.keys.iter().map(|key| {
        let (name, columns) = (quoted(&key.name, '"'), names(&key.columns));
        let enforcement = if key.is_enforced { "" } else { " not enforced" };
        match key.kind {
            KeyKind::Primary => format!("constraint {name} primary key ({columns}){enforcement}"),
            KeyKind::Unique => format!("constraint {name} unique ({columns}){enforcement}"),
            KeyKind::Index => format!("key {name} ({columns})"),
        }
    });
    let elements = shape.columns.iter().map(column).chain(keys).collect::<Vec<_>>().join(",\n  ");
    let (schema, name) = (quoted(schemas::split(&shape.schema).1, '"'), quoted(&shape.name, '"'));
    let clustering = match options.cluster_by.is_empty() {
        true => String::new(),
        false => format!(" cluster by {}", names(&options.cluster_by)),
    };
    Ok(format!("create table {schema}.{name} (\n  {elements}\n){clustering};"))
}
