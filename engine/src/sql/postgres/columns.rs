//! The columns of each kind of relation, and the texts that define indexes, views and functions.

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::Token;
use penstock_storage::ColumnDef;

use super::names::identifier;
use super::objects::{Body, Function, Index, Named, Objects, Relation};
use super::types::{self, PgType, type_of};
use crate::plan::{self, TableRef};
use crate::sql::{Binder, names, script, type_names};
use crate::table::{ColumnOptions, KeyKind};
use crate::{Error, Result};

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub pg_type: PgType,
    pub own_type: String,
    pub is_nullable: bool,
    pub options: ColumnOptions,
}

impl Column {
    fn new(name: &str, data_type: &DataType) -> Column {
        let (pg_type, own_type) = (type_of(data_type), plan::types::name(data_type));
        Column {
            name: name.to_owned(),
            pg_type,
            own_type,
            is_nullable: true,
            options: Default::default(),
        }
    }

    fn of(column: &ColumnDef) -> Column {
        let (pg_type, own_type) =
            (types::of_column(column.column_type), column.column_type.to_string());
        Column {
            name: column.name.clone(),
            pg_type,
            own_type,
            is_nullable: column.nullable,
            options: Default::default(),
        }
    }
}

impl<'a> Objects<'a> {
    pub fn columns<'r>(&self, relation: &'r Relation<'a>) -> Result<&'r [Column]> {
        if let Some(known) = relation.columns.get() {
            return Ok(known);
        }
        let columns = match &relation.body {
            Body::Stored(table, options) => {
                let column = |own: &ColumnDef| Column {
                    options: options.column(own.id).clone(),
                    ..Column::of(own)
                };
                table.columns.iter().map(column).collect()
            }
            Body::Foreign(_, table) if !table.columns.is_empty() => {
                table.columns.iter().map(Column::of).collect()
            }
            Body::View(name, _) | Body::Foreign(name, _) => self.planned_columns(name)?,
            Body::Index(index) => {
                let all = self.columns(&self.relations[index.table])?;
                index
                    .places
                    .iter()
                    .map(|place| Column {
                        is_nullable: true,
                        options: Default::default(),
                        ..all[*place].clone()
                    })
                    .collect()
            }
            Body::Catalog(table) => table
                .columns()
                .map(|own| Column {
                    pg_type: own.pg_type(),
                    ..Column::new(own.name, &own.data_type())
                })
                .collect(),
        };
        Ok(relation.columns.get_or_init(|| columns))
    }

    /// One whose tables or files are gone has no columns, so that it hides no other's.
    fn planned_columns(&self, name: &TableRef) -> Result<Vec<Column>> {
        // A view may read the catalog itself. While one is only checked, no rows are needed.
        if self.binder.defining.is_some() {
            return Ok(Vec::new());
        }
        self.binder.cancellation.check()?;
        let unnamed = TableRef { schema: String::new(), name: String::new() };
        match (Binder { defining: Some(&unnamed), ..self.binder }).all_rows(name) {
            Ok(plan) => {
                Ok(plan.columns.iter().map(|own| Column::new(&own.name, &own.data_type)).collect())
            }
            Err(_) => self.binder.cancellation.check().map(|()| Vec::new()),
        }
    }

    pub fn key_names(&self, index: &Index) -> Vec<String> {
        let Body::Stored(table, _) = self.relations[index.table].body else { return Vec::new() };
        index.places.iter().map(|place| identifier(&table.columns[*place].name)).collect()
    }

    pub fn index_definition(&self, named: &Named, index: &Index) -> String {
        format!(
            "CREATE {}INDEX {} ON {} USING bloom ({})",
            if index.key.is_enforced { "UNIQUE " } else { "" },
            identifier(&named.name),
            self.relations[index.table].named.qualified(),
            self.key_names(index).join(", ")
        )
    }

    pub fn constraint_definition(&self, index: &Index) -> String {
        let kind = if index.key.kind == KeyKind::Primary { "PRIMARY KEY" } else { "UNIQUE" };
        let enforcement = if index.key.is_enforced { "" } else { " NOT ENFORCED" };
        format!("{kind} ({}){enforcement}", self.key_names(index).join(", "))
    }

    /// Each view with its query.
    pub fn views(&self) -> impl Iterator<Item = Result<(&Named, String)>> {
        self.relations.iter().filter_map(|it| {
            let Body::View(_, statement) = it.body else { return None };
            let query = written_query(statement).map(|query| (&it.named, format!(" {query};")));
            Some(query.ok_or_else(|| Error::internal("a view is stored as another statement")))
        })
    }
}

/// What follows the AS of a CREATE VIEW. Its syntax tree would not print as it was written, nor parse again.
fn written_query(statement: &str) -> Option<&str> {
    let mut tokens = script::spanned_tokens(statement);
    tokens.retain(|(token, _)| !matches!(token, Token::Whitespace(_) | Token::SemiColon));
    let is_as = |token: &Token| matches!(token, Token::Word(word) if word.keyword == Keyword::AS);
    let start =
        tokens.array_windows().find(|[before, own, _]| before.0 != Token::Period && is_as(&own.0));
    Some(&statement[start?[2].1.start..tokens.last()?.1.end])
}

fn written_type(written: &ast::DataType) -> u32 {
    type_names::column_type(written).map_or(0, |ours| types::of_column(ours).oid)
}

impl Function {
    /// Each with its type. The name may be empty.
    pub fn arguments(&self) -> impl Iterator<Item = (String, u32)> {
        self.parsed.args.iter().flatten().map(|it| {
            (
                it.name.as_ref().map(names::identifier).unwrap_or_default(),
                written_type(&it.data_type),
            )
        })
    }

    pub fn argument_list(&self) -> String {
        let spelled = |(name, oid): (String, u32)| match name.is_empty() {
            true => types::spelling(oid, -1),
            false => format!("{} {}", identifier(&name), types::spelling(oid, -1)),
        };
        self.arguments().map(spelled).collect::<Vec<_>>().join(", ")
    }

    pub fn result(&self) -> u32 {
        match &self.parsed.return_type {
            Some(ast::FunctionReturnType::DataType(written)) => written_type(written),
            _ => 0,
        }
    }

    pub fn source(&self) -> String {
        use ast::CreateFunctionBody::{AsAfterOptions, AsBeforeOptions, Return};
        match &self.parsed.function_body {
            Some(Return(value)) => format!("RETURN {value}"),
            Some(AsBeforeOptions { body, .. } | AsAfterOptions(body)) => {
                crate::sql::syntax::text_of(body).unwrap_or_default()
            }
            _ => String::new(),
        }
    }
}
