//! The statements that are not queries. Any clause that we would not honour is refused.

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{self, helpers::stmt_create_table::CreateTableBuilder};
use penstock_storage::{Change, ColumnDef, ColumnId, ColumnType, DefinitionKind};

use super::catalog::{SCHEMA, table_ref};
use super::names::identifier;
use super::type_names::column_type;
use super::{Binder, Command, Target, definitions, parse};
use crate::plan::{TableRef, types};
use crate::{Error, Result, table};

pub struct NewTable {
    pub name: TableRef,
    pub columns: Vec<ColumnDef>,
    pub if_not_exists: bool,
    pub or_replace: bool,
}

pub(super) fn bind(binder: Binder, statement: ast::Statement, sql: &str) -> Result<Command> {
    match statement {
        ast::Statement::CreateTable(create) => create_table(binder, create),
        ast::Statement::Insert(insert) => insert_into(binder, insert),
        ast::Statement::Drop { object_type: ast::ObjectType::Table, if_exists, names, .. } => {
            let mut changes = Vec::new();
            for name in names {
                match table::find(binder.snapshot, &table_name(name)?) {
                    Err(Error::UnknownTable { .. }) if if_exists => {}
                    found => changes.push(Change::DropTable { table: found?.id }),
                }
            }
            Ok(Command::Change(changes))
        }
        ast::Statement::CreateView(view) => {
            definitions::create_view(binder, &creatable(table_name(view.name.clone())?)?, view, sql)
        }
        ast::Statement::Drop { object_type: ast::ObjectType::View, if_exists, names, .. } => {
            let views =
                names.into_iter().map(|name| Ok(definitions::view_name(&table_name(name)?)));
            Ok(definitions::drop_all(binder, views.collect::<Result<_>>()?, if_exists))
        }
        ast::Statement::CreateFunction(function) => {
            definitions::create_function(binder, function, sql)
        }
        ast::Statement::DropFunction(drop) => {
            let name = |function: &ast::FunctionDesc| {
                Ok(definitions::named(
                    DefinitionKind::Function,
                    &definitions::simple_name(&function.name)?,
                ))
            };
            Ok(definitions::drop_all(
                binder,
                drop.func_desc.iter().map(name).collect::<Result<_>>()?,
                drop.if_exists,
            ))
        }
        ast::Statement::Set(ast::Set::SingleAssignment {
            scope: None,
            ref variable,
            ref values,
            ..
        }) if let [value] = values.as_slice() => {
            let value = match value {
                ast::Expr::Identifier(word) => word.value.clone(),
                ast::Expr::Value(quoted) if let Some(text) = quoted.clone().into_string() => text,
                other => other.to_string(),
            };
            Ok(Command::Set { name: variable.to_string(), value })
        }
        ast::Statement::ShowVariable { ref variable } if let [name] = variable.as_slice() => {
            let is_all = name.value.eq_ignore_ascii_case("all");
            Ok(Command::Show((!is_all).then(|| name.value.clone())))
        }
        other => {
            let text = other.to_string();
            let is_keyword = |word: &&str| word.bytes().all(|byte| byte.is_ascii_uppercase());
            let keywords: Vec<&str> = text.split(' ').take_while(is_keyword).take(2).collect();
            Err(Error::unsupported(format!("the statement {}", keywords.join(" "))))
        }
    }
}

fn table_name(name: ast::ObjectName) -> Result<TableRef> {
    table_ref(&object_name_to_table_reference(name, true)?)
}

/// A table's name as SQL writes it: `sales`, `public.sales` or `"Sales"`.
pub fn new_table_name(written: &str) -> Result<TableRef> {
    creatable(table_name(parse::object_name(written)?)?)
}

fn creatable(name: TableRef) -> Result<TableRef> {
    if name.schema != SCHEMA {
        return Err(Error::invalid(format!("schema \"{}\" does not exist", name.schema)));
    }
    Ok(name)
}

fn create_table(binder: Binder, create: ast::CreateTable) -> Result<Command> {
    if create.temporary {
        return Err(Error::unsupported("a temporary table"));
    }
    let understood = CreateTableBuilder::new(create.name.clone())
        .or_replace(create.or_replace)
        .if_not_exists(create.if_not_exists)
        .columns(create.columns.clone())
        .query(create.query.clone());
    if understood.build().to_string() != create.to_string() {
        return Err(Error::unsupported("CREATE TABLE with constraints or table options"));
    }
    let (columns, plan) = match create.query {
        Some(_) if !create.columns.is_empty() => {
            return Err(Error::unsupported("CREATE TABLE AS with a column list"));
        }
        Some(query) => {
            let plan = binder.query(query, None)?;
            let columns =
                plan.columns.iter().map(|column| (column.name.as_str(), &column.data_type));
            (stored_columns(columns)?, Some(plan))
        }
        None => (define(create.columns.iter().map(column).collect::<Result<_>>()?)?, None),
    };
    let name = creatable(table_name(create.name)?)?;
    let (if_not_exists, or_replace) = (create.if_not_exists, create.or_replace);
    Ok(Command::CreateTable(NewTable { name, columns, if_not_exists, or_replace }, plan))
}

fn column(written: &ast::ColumnDef) -> Result<(String, ColumnType, bool)> {
    let mut nullable = true;
    for option in &written.options {
        match &option.option {
            ast::ColumnOption::Null => {}
            ast::ColumnOption::NotNull => nullable = false,
            other => return Err(Error::unsupported(format!("the column option {other}"))),
        }
    }
    Ok((identifier(&written.name), column_type(&written.data_type)?, nullable))
}

/// The columns of a table that holds values of these names and types.
pub fn stored_columns<'a>(
    columns: impl Iterator<Item = (&'a str, &'a DataType)>,
) -> Result<Vec<ColumnDef>> {
    let stored = |(name, data_type): (&str, &DataType)| match types::to_column(data_type) {
        Some(column_type) => Ok((name.to_owned(), column_type, true)),
        None => Err(Error::unsupported(format!("storing column \"{name}\" of type {data_type}"))),
    };
    define(columns.map(stored).collect::<Result<_>>()?)
}

fn define(columns: Vec<(String, ColumnType, bool)>) -> Result<Vec<ColumnDef>> {
    let mut names = hashbrown::HashSet::new();
    if let Some((name, ..)) = columns.iter().find(|(name, ..)| !names.insert(name.clone())) {
        return Err(Error::invalid(format!("column \"{name}\" is named more than once")));
    }
    if columns.is_empty() {
        return Err(Error::invalid("a table needs at least one column"));
    }
    let define = |(id, (name, column_type, nullable))| ColumnDef {
        id: ColumnId(id),
        name,
        column_type,
        nullable,
    };
    Ok((0..).zip(columns).map(define).collect())
}

fn insert_into(binder: Binder, insert: ast::Insert) -> Result<Command> {
    if insert.on.is_some() || insert.or.is_some() || insert.returning.is_some() || insert.overwrite
    {
        return Err(Error::unsupported("INSERT with ON CONFLICT, OVERWRITE or RETURNING"));
    }
    let (ast::TableObject::TableName(name), Some(query)) = (insert.table, insert.source) else {
        return Err(Error::unsupported("INSERT without VALUES or a query"));
    };
    let table = table::find(binder.snapshot, &table_name(name)?)?;
    let mut positions = Vec::new();
    for written in &insert.columns {
        let name = match written.0.as_slice() {
            [ast::ObjectNamePart::Identifier(name)] => identifier(name),
            _ => written.to_string(),
        };
        match table.columns.iter().position(|column| column.name == name) {
            Some(position) if !positions.contains(&position) => positions.push(position),
            Some(_) => {
                return Err(Error::invalid(format!("column \"{name}\" is named more than once")));
            }
            None => {
                return Err(Error::invalid(format!(
                    "table \"{}\" has no column \"{name}\"",
                    table.name
                )));
            }
        }
    }
    if positions.is_empty() {
        positions.extend(0..table.columns.len());
    }
    let plan = binder.query(query, Some(&Target { columns: &table.columns, positions }))?;
    Ok(Command::Insert(table.clone(), plan))
}
