//! Files in SQL: foreign tables, and the functions that read files.
//!
//! A foreign table is kept as the statement that makes it, and its files are found at each use.

use datafusion::sql::sqlparser::ast::{self, Expr, FunctionArg, FunctionArgExpr};
use datafusion::sql::sqlparser::parser::Parser;
use penstock_storage::{Change, ColumnDef, ColumnId, DefinitionKind, DefinitionName};

use super::statements::options::{self, Given};
use super::statements::{Reader, quoted, schemas};
use super::type_names::column_type;
use super::{Binder, Command, names, syntax};
use crate::files::options::{self as file_options, Direction};
use crate::plan::files::{FileColumn, FileOptions, Files};
use crate::plan::{TableRef, types};
use crate::{Error, Result, files};

/// What the functions that read files become: one whose arguments are names and values in turn.
pub const READ_FILES: &str = "read_files";

pub fn definition_name(table: &TableRef) -> DefinitionName {
    let (schema, name) = (table.schema.clone(), table.name.clone());
    DefinitionName { kind: DefinitionKind::ForeignTable, schema, name }
}

pub fn declared(column: &ColumnDef) -> FileColumn {
    let max_chars = column.column_type.max_chars();
    let plain = FileColumn::new(&column.name, types::of_column(column.column_type));
    FileColumn { max_chars, nullable: column.nullable, ..plain }
}

impl Binder<'_> {
    pub(super) fn files(
        self,
        mut options: FileOptions,
        declared: Option<Vec<FileColumn>>,
    ) -> Result<Files> {
        self.authority.require_superuser(super::permissions::FILE_ACCESS)?;
        options.samples_all |= self.samples_all;
        files::inspect(options, declared, self.cancellation)
    }
}

pub struct ForeignTable {
    /// Empty if they are left to the files.
    pub columns: Vec<ColumnDef>,
    given: Given,
}

impl ForeignTable {
    /// Reads what follows the table's name.
    fn read(reader: &mut Reader) -> Result<ForeignTable> {
        let mut columns = Vec::new();
        if reader.eat("(") {
            columns = read_columns(reader)?;
            reader.expect(")")?;
        }
        let given = if reader.eat("USING FORMAT") {
            let mut given = vec![("format".to_owned(), reader.name()?)];
            reader.eat("WITH");
            options::words(reader, &mut given)?;
            given
        } else {
            options::wrapper(reader)?.ok_or_else(|| reader.unexpected("WRAPPER"))?
        };
        reader.end().map(|()| ForeignTable { columns, given })
    }

    /// From the text that [`Self::statement`] made.
    pub fn stored(text: &str) -> Result<ForeignTable> {
        let mut reader = Reader::new(text)?;
        reader.expect("CREATE FOREIGN TABLE")?;
        reader.table_name()?;
        ForeignTable::read(&mut reader)
    }

    pub fn options(&self) -> Result<FileOptions> {
        let options = file_options::parse(&self.given, Direction::Read)?;
        if options.deletes_source {
            return Err(Error::invalid("DELETE_SOURCE_ON_SUCCESS is an option of COPY alone"));
        }
        Ok(options)
    }

    pub fn files(&self, binder: Binder) -> Result<Files> {
        let columns = self.columns.iter().map(declared).collect();
        binder.files(self.options()?, (!self.columns.is_empty()).then_some(columns))
    }

    /// Its options, starting with its format, as all may see them.
    pub fn shown_options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.given.iter().map(|(name, value)| {
            (name.as_str(), if file_options::is_secret(name) { "***" } else { value })
        })
    }

    /// The statement that makes it. Only the one that is stored `has_secrets`.
    pub fn statement(&self, name: &DefinitionName, has_secrets: bool) -> String {
        let column = |column: &ColumnDef| {
            let null = if column.nullable { "null" } else { "not null" };
            format!("  {} {} {null}", quoted(&column.name, '"'), column.column_type)
        };
        let option = |(name, value): &(String, String)| {
            let is_hidden = !has_secrets && file_options::is_secret(name);
            format!("  {name} = {}", quoted(if is_hidden { "***" } else { value }, '\''))
        };
        let enclosed = |lines: Vec<String>| match lines.is_empty() {
            true => String::new(),
            false => format!(" (\n{}\n)", lines.join(",\n")),
        };
        format!(
            "create foreign table {}.{}{} wrapper {}_fdw options{};",
            quoted(schemas::split(&name.schema).1, '"'),
            quoted(&name.name, '"'),
            enclosed(self.columns.iter().map(column).collect()),
            self.given[0].1,
            enclosed(self.given[1..].iter().map(option).collect()),
        )
    }
}

/// `name type [[NOT] NULL], ...`
fn read_columns(reader: &mut Reader) -> Result<Vec<ColumnDef>> {
    let mut seen = hashbrown::HashSet::new();
    reader.list(|reader| {
        let name = reader.name()?;
        if !seen.insert(name.clone()) {
            return Err(Error::invalid(format!("column \"{name}\" is named twice")));
        }
        let column_type = column_type(&reader.parse(Parser::parse_data_type)?)?;
        let nullable = reader.eat_any(&["NOT NULL", "NULL"]) != Some("NOT NULL");
        Ok(ColumnDef { id: ColumnId(0), name, column_type, nullable })
    })
}

pub fn create(binder: Binder, reader: &mut Reader, or_replace: bool) -> Result<Command> {
    let if_not_exists = reader.eat("IF NOT EXISTS");
    let table = binder.full_name(&reader.table_name()?);
    let (name, mut foreign) = (definition_name(&table), ForeignTable::read(reader)?);
    if table.schema == penstock_storage::TEMPORARY_SCHEMA {
        return Err(Error::unsupported("a temporary foreign table"));
    }
    let old = binder.snapshot.table(&table.schema, &table.name);
    if if_not_exists && (old.is_some() || binder.snapshot.definition(&name).is_some()) {
        return Ok(Command::Change(Vec::new()));
    }
    // The table must mean the same files in a process that was started in another folder.
    let paths = ["location", "path", "error_log", "rejected_data"];
    for (name, value) in &mut foreign.given {
        if paths.contains(&name.to_lowercase().as_str())
            && !value.contains("://")
            && !value.is_empty()
        {
            let absolute =
                std::path::absolute(&*value).map_err(|error| Error::invalid(error.to_string()))?;
            *value = absolute.to_string_lossy().into_owned();
        }
    }
    // With its columns given, its files need not be there yet.
    if foreign.columns.is_empty() {
        foreign.files(binder).map(drop)
    } else {
        foreign.options().map(drop)
    }?;
    let mut changes = binder.schema_requirement(&table.schema)?;
    changes.extend(old.filter(|_| or_replace).map(|old| Change::DropTable { table: old.id }));
    changes.push(Change::Define {
        text: foreign.statement(&name, true),
        name,
        replaces: or_replace,
    });
    Ok(Command::Change(changes))
}

pub fn find(binder: Binder, table: &TableRef) -> Result<Option<ForeignTable>> {
    binder.snapshot.definition(&definition_name(table)).map(ForeignTable::stored).transpose()
}

/// The arguments of [`READ_FILES`] for `FROM 'path'`.
pub fn path_arguments(path: &str) -> Vec<Expr> {
    ["format", "auto", "location", path].map(syntax::text).into()
}

/// The arguments of [`READ_FILES`] for a call, if it is of a function that reads files.
pub fn call_arguments(function: &str, args: &[FunctionArg]) -> Result<Option<Vec<Expr>>> {
    let format = match function {
        "read_csv" | "read_csv_auto" => "csv",
        "read_json" | "read_json_auto" | "read_ndjson" => "json",
        "read_parquet" => "parquet",
        _ => return Ok(None),
    };
    let list =
        || Error::unsupported(format!("a list in {function} (for several files, write a glob)"));
    let mut pairs = vec![syntax::text("format"), syntax::text(format)];
    for (position, arg) in args.iter().enumerate() {
        use FunctionArgExpr::Expr as Value;
        let (name, value) = match arg {
            FunctionArg::Named { name, arg: Value(value), .. }
            | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg: Value(value), .. } => {
                (names::identifier(name), value)
            }
            FunctionArg::Unnamed(Value(path)) if position == 0 => ("location".to_owned(), path),
            FunctionArg::Unnamed(Value(Expr::BinaryOp {
                left,
                op: ast::BinaryOperator::Eq | ast::BinaryOperator::Assignment,
                right,
            })) if let Expr::Identifier(name) = &**left => (names::identifier(name), &**right),
            _ => {
                return Err(Error::invalid(format!(
                    "{function} takes a path, and then options as name = value"
                )));
            }
        };
        let value = match value {
            Expr::Identifier(word) => syntax::text(&word.value),
            Expr::Array(_) => return Err(list()),
            other => other.clone(),
        };
        pairs.extend([syntax::text(&name), value]);
    }
    Ok(Some(pairs))
}

/// The files of a call of [`READ_FILES`].
pub fn called(binder: Binder, mut given: Given) -> Result<Files> {
    let listed = given.extract_if(.., |(name, _)| name == "columns").last();
    let columns = listed.map(|(_, text)| {
        let mut reader = Reader::new(&text)?;
        read_columns(&mut reader).and_then(|columns| reader.end().map(|()| columns))
    });
    ForeignTable { columns: columns.transpose()?.unwrap_or_default(), given }.files(binder)
}
