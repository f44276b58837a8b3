//! COPY FROM, which is an INSERT from files, and COPY TO.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::parser::Parser;

use super::changes::Subject;
use super::draft::column_positions;
use super::options::{self, Given};
use super::reader::Reader;
use crate::files::client::{self, ClientCopy};
use crate::files::options::Direction;
use crate::plan::Plan;
use crate::plan::files::{FileOptions, Files};
use crate::sql::catalog::COPIED_FILES;
use crate::sql::{Binder, Command, foreign, syntax};
use crate::table::Options;
use crate::{Error, Result, files};

pub struct Export {
    pub plan: Plan,
    pub options: FileOptions,
}

pub fn copy(binder: Binder, reader: &mut Reader) -> Result<Command> {
    if reader.eat("(") {
        let query = reader.parse(Parser::parse_query)?;
        reader.expect(") TO")?;
        return export(binder, reader, query);
    }
    let name = reader.parse(|parser| parser.parse_object_name(false))?;
    let columns = if reader.sees("(") { reader.column_names()? } else { Vec::new() };
    if reader.eat("FROM") {
        return load(binder, reader, Subject::named(binder, name, None, None)?, columns);
    }
    reader.expect("TO")?;
    let table = syntax::table(&super::table_name(binder, name)?, None);
    let query = syntax::select_from(table, |select| {
        if !columns.is_empty() {
            let column = |name: &String| ast::Expr::Identifier(syntax::quoted(name));
            select.projection = syntax::unnamed(columns.iter().map(column).collect());
        }
    })?;
    export(binder, reader, query)
}

/// What follows FROM or TO.
fn file_options(reader: &mut Reader, direction: Direction) -> Result<FileOptions> {
    if let Some(given) = options::wrapper(reader)? {
        return files::options::parse(&given, direction);
    }
    if reader.sees("PROGRAM") {
        return Err(Error::unsupported("COPY with PROGRAM"));
    }
    let mut given = Given::new();
    let is_client = reader.eat_any(&["STDIN", "STDOUT"]).is_some();
    if !is_client {
        given.push(("location".to_owned(), options::value(reader)?));
    }
    reader.eat("WITH");
    let has_list = reader.sees("(");
    if has_list { options::list(reader, &mut given) } else { options::words(reader, &mut given) }?;
    if is_client {
        return client::options(given, direction);
    }
    let mut options = files::options::parse(&given, direction)?;
    options.csv.is_postgres = has_list || given.iter().any(|(name, _)| name == "format");
    Ok(options)
}

fn export(binder: Binder, reader: &mut Reader, query: Box<ast::Query>) -> Result<Command> {
    let options = file_options(reader, Direction::Write)?;
    reader.end()?;
    let plan = binder.query(query, None)?;
    if options.client.is_none() {
        return Ok(Command::Export(Box::new(Export { plan, options })));
    }
    binder.activity.copy.set(ClientCopy::Out(client::format(&options)?)).ok();
    Ok(Command::Query(plan))
}

fn load(
    binder: Binder,
    reader: &mut Reader,
    subject: Subject,
    names: Vec<String>,
) -> Result<Command> {
    let mut options = file_options(reader, Direction::Read)?;
    let condition = reader.eat("WHERE").then(|| reader.parse(Parser::parse_expr)).transpose()?;
    reader.end()?;
    if options.deletes_source && (condition.is_some() || subject.table.is_temporary()) {
        return Err(Error::invalid(
            "DELETE_SOURCE_ON_SUCCESS does not go with WHERE or a temporary table",
        ));
    }
    options.has_column_list = !names.is_empty();
    let (table, table_options) = (&subject.table, Options::of(&subject.table)?);
    let positions = match names.is_empty() {
        true => (0..table.columns.len()).collect(),
        false => column_positions(table, &names)?,
    };
    let declared = positions.iter().map(|position| {
        let mut column = foreign::declared(&table.columns[*position]);
        let own = table_options.column(table.columns[*position].id);
        column.nullable |= own.identity.is_some();
        column.unsigned = own.unsigned;
        column
    });
    let found: Files = if options.client.is_some() {
        let found = client::files(options, declared.collect());
        binder.activity.copy.set(ClientCopy::In(client::target(&found))).ok();
        found
    } else {
        binder.files(options, Some(declared.collect()))?
    };
    let source = syntax::table_function(COPIED_FILES, Vec::new(), subject.alias.clone());
    let query = syntax::select_from(source, |select| select.selection = condition)?;
    let listed: Vec<ast::ObjectName> =
        names.iter().map(|name| syntax::quoted(name).into()).collect();
    let step = subject.insertion(Binder { copied: Some(&found), ..binder }, &listed, query)?;
    let write = subject.write(vec![step], false);
    Ok(if found.options.deletes_source {
        Command::Consume(write, found)
    } else {
        Command::Write(write)
    })
}
