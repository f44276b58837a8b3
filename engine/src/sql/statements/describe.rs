//! DESCRIBE: the columns of a table, a view, a query or files.

use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use penstock_storage::ColumnDef;

use super::reader::Reader;
use crate::Result;
use crate::plan::{Plan, Value, types};
use crate::sql::{Binder, Command, foreign, syntax};

pub fn describe(binder: Binder, reader: &mut Reader) -> Result<Command> {
    let row = |name: &str, type_name: String, nullable: bool| {
        let null = if nullable { "YES" } else { "NO" };
        [name.to_owned(), type_name, null.to_owned()].map(Value::Text).to_vec()
    };
    let defined = |columns: &[ColumnDef]| {
        columns
            .iter()
            .map(|own| row(&own.name, own.column_type.to_string(), own.nullable))
            .collect()
    };
    let planned = |plan: Plan| {
        plan.columns.iter().map(|own| row(&own.name, types::name(&own.data_type), true)).collect()
    };
    reader.eat("TABLE");
    let rows = if ["SELECT", "WITH", "VALUES", "("].iter().any(|word| reader.sees(word)) {
        planned(binder.query(reader.parse(Parser::parse_query)?, None)?)
    } else if matches!(reader.peek(0), Token::Word(_)) && *reader.peek(1) != Token::LParen {
        let name = binder.table_ref(&reader.table_name()?);
        binder.require_sight(&name)?;
        match (binder.snapshot.table(&name.schema, &name.name), foreign::find(binder, &name)?) {
            (Some(table), _) => defined(&table.columns),
            (_, Some(table)) if !table.columns.is_empty() => defined(&table.columns),
            _ => planned(binder.all_rows(&name)?),
        }
    } else {
        planned(binder.query(syntax::select_all(reader.parse(Parser::parse_table_factor)?)?, None)?)
    };
    reader.end()?;
    let names = ["column_name", "column_type", "null"];
    Ok(Command::Query(Plan::of_rows(names.map(|name| (name, &types::TEXT)), rows)))
}
