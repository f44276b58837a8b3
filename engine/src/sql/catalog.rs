//! What DataFusion's binder finds under each name: tables, files, utilities and functions.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{self as arrow, DataType, Schema, SchemaRef};
use datafusion::common::TableReference;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, RelationPlanner, TypePlanner,
};
use datafusion::logical_expr::{
    self as logical, AggregateUDF, HigherOrderUDF, LogicalPlan, ScalarUDF, TableSource, WindowUDF,
};
use penstock_storage::{DefinitionKind, Table};

use super::foreign::{self, READ_FILES};
use super::type_names::TypeNames;
use super::{Binder, convert, definitions, intrinsics, postgres, relations, system, watching};
use crate::access::{Object, Right};
use crate::borrowed::library::LIBRARY;
use crate::monitor::Report;
use crate::plan::files::{FileColumn, Files};
use crate::plan::{TableRef, Value, types};
use crate::{Error, Result};

/// `(schema, table)`: the table with one more column, [`ROW_ID`].
pub const WITH_ROW_IDS: &str = "with_row_ids";
/// The files of a COPY.
pub const COPIED_FILES: &str = "copied_files";
pub const ROW_ID: &str = "\0row";

/// A relation that a query can scan.
pub struct Source {
    pub schema: SchemaRef,
    pub kind: SourceKind,
}

pub enum SourceKind {
    Stored(Arc<Table>),
    Files(Files),
    /// DataFusion puts the plan in the scan's place.
    View(Box<LogicalPlan>),
    Rows(Vec<Vec<Value>>),
    /// A table of `pg_catalog`, whose rows are made once the query is converted.
    Postgres(&'static postgres::Table),
    /// A recursive query, as it reads itself.
    LastRound(String),
    Series {
        start: i64,
        step: i64,
        count: u64,
    },
}

impl TableSource for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        if let SourceKind::View(plan) = &self.kind { Some(Cow::Borrowed(plan)) } else { None }
    }
}

impl Source {
    /// Every column is nullable to DataFusion. Our plan knows better, from the statistics.
    fn new(columns: impl IntoIterator<Item = (String, DataType)>, kind: SourceKind) -> Source {
        let field = |(name, data_type)| arrow::Field::new(name, data_type, true);
        let fields: Vec<_> = columns.into_iter().map(field).collect();
        Source { schema: Arc::new(Schema::new(fields)), kind }
    }

    fn report(report: Report) -> Source {
        let columns =
            report.columns.into_iter().map(|(name, data_type)| (name.to_owned(), data_type));
        Source::new(columns, SourceKind::Rows(report.rows))
    }
}

pub struct Catalog<'a>(pub Binder<'a>);

impl Catalog<'_> {
    fn table(&self, name: &TableReference) -> Result<Source> {
        let name = self.0.table_ref(name);
        if let Some(table) = postgres::Table::find(&name) {
            let columns =
                table.columns().map(|column| (column.name.to_owned(), column.data_type()));
            return Ok(Source::new(columns, SourceKind::Postgres(table)));
        }
        if let Some(report) = system::table(self.0, &name)? {
            return Ok(Source::report(report));
        }
        self.0.cancellation.check()?;
        self.0.require(Right::Select, &name)?;
        if let Some(view) = definitions::view(self.0, &name)? {
            return Ok(Source {
                schema: view.schema().inner().clone(),
                kind: SourceKind::View(Box::new(view)),
            });
        }
        match foreign::find(self.0, &name)? {
            // A superuser chose these files.
            Some(table) => Ok(self.files(table.files(self.0.unchecked())?)),
            None => self.stored(&name, false),
        }
    }

    fn relied_on(&self, source: Source) -> Arc<Source> {
        match &source.kind {
            SourceKind::Stored(table) => self.0.activity.reliance.on_table(table),
            SourceKind::View(_) | SourceKind::Series { .. } => {}
            _ => self.0.activity.reliance.on_the_moment(),
        }
        Arc::new(source)
    }

    fn files(&self, files: Files) -> Source {
        // A view must mean the same in every statement.
        let bare_names =
            self.0.bare_names.filter(|_| self.0.depth == 0 && self.0.defining.is_none());
        let column = |own: &FileColumn| {
            let lower = own.name.to_lowercase();
            let is_alone =
                || files.all.iter().filter(|it| it.name.to_lowercase() == lower).count() == 1;
            let is_meant = bare_names.is_some_and(|names| names.contains(&lower) && is_alone());
            (if is_meant { lower } else { own.name.clone() }, own.data_type.clone())
        };
        Source::new(files.all.iter().map(column).collect::<Vec<_>>(), SourceKind::Files(files))
    }

    fn stored(&self, name: &TableRef, has_row_ids: bool) -> Result<Source> {
        let table = self.0.stored_table(name)?.clone();
        let columns = table
            .columns
            .iter()
            .map(|column| (column.name.clone(), types::of_column(column.column_type)));
        let row_id = has_row_ids.then(|| (ROW_ID.to_owned(), DataType::Int64));
        Ok(Source::new(columns.chain(row_id).collect::<Vec<_>>(), SourceKind::Stored(table)))
    }

    fn table_function(&self, name: &str, args: &[logical::Expr]) -> Result<Source> {
        let values = |data_type: DataType| -> Result<Vec<Value>> {
            args.iter().map(|arg| convert::constant_of(self.0, arg, &data_type)).collect()
        };
        let usage = |usage: &str| Err(Error::invalid(format!("{name} takes {usage}")));
        match name.to_ascii_lowercase().as_str() {
            READ_FILES => {
                let texts = values(types::TEXT)?;
                let pair = |pair: &[Value]| match pair {
                    [Value::Text(name), Value::Text(value)] => Ok((name.clone(), value.clone())),
                    _ => Err(Error::invalid("a file's path and its options must not be NULL")),
                };
                let given = texts.chunks(2).map(pair).collect::<Result<_>>()?;
                Ok(self.files(foreign::called(self.0, given)?))
            }
            COPIED_FILES if let Some(files) = self.0.copied => Ok(self.files(files.clone())),
            WITH_ROW_IDS => match <[Value; 2]>::try_from(values(types::TEXT)?) {
                Ok([Value::Text(schema), Value::Text(name)]) => {
                    let name = TableRef { schema, name };
                    self.0.require(Right::Select, &name).and_then(|()| self.stored(&name, true))
                }
                _ => usage("a schema and a table"),
            },
            "generate_series" => match *values(DataType::Int64)?.as_slice() {
                [Value::Int(start), Value::Int(stop)] => Ok(series(start, stop, 1)),
                [Value::Int(start), Value::Int(stop), Value::Int(step)] if step != 0 => {
                    Ok(series(start, stop, step))
                }
                _ => usage("whole numbers: a start, a stop, and perhaps a step that is not 0"),
            },
            name if watching::REPORTS.contains(&name) => {
                Ok(Source::report(self.0.report(name, &values(DataType::Int64)?)?))
            }
            "show_conf" => Ok(Source::report(system::parameters(self.0))),
            "list_saved_queries" => {
                let names = self.0.snapshot.definitions().filter(|(name, _)| {
                    **name == definitions::named(self.0, DefinitionKind::SavedQuery, &name.name)
                        && self.0.knows(&Object::Defined((*name).clone()))
                });
                Ok(saved_queries(names.map(|(name, _)| name.name.as_str())))
            }
            "show_saved_query" => match values(types::TEXT)?.as_slice() {
                [Value::Text(name)] => Ok(saved_queries([definitions::saved_query(self.0, name)?])),
                _ => usage("a saved query's name"),
            },
            _ => Err(Error::invalid(format!("there is no table function {name}"))),
        }
    }
}

fn saved_queries<'a>(texts: impl IntoIterator<Item = &'a str>) -> Source {
    let rows = texts.into_iter().map(|text| vec![Value::Text(text.to_owned())]).collect();
    Source::report(Report { columns: vec![("saved_query", types::TEXT)], rows })
}

fn series(start: i128, stop: i128, step: i128) -> Source {
    let steps = ((stop - start) * step.signum()).div_euclid(step.abs());
    let count = (steps + 1).clamp(0, i64::MAX.into()) as u64;
    let kind = SourceKind::Series { start: start as i64, step: step as i64, count };
    Source::new([("generate_series".to_owned(), DataType::Int64)], kind)
}

static PLANNERS: LazyLock<Vec<Arc<dyn ExprPlanner>>> = LazyLock::new(|| {
    let mut planners = SessionStateDefaults::default_expr_planners();
    planners.insert(0, Arc::new(intrinsics::Operators));
    planners
});

static RELATION_PLANNERS: LazyLock<[Arc<dyn RelationPlanner>; 1]> =
    LazyLock::new(|| [Arc::new(relations::ColumnNames)]);

type Found = datafusion::error::Result<Arc<dyn TableSource>>;

impl ContextProvider for Catalog<'_> {
    fn get_table_source(&self, name: TableReference) -> Found {
        Ok(self.relied_on(self.table(&name)?))
    }

    fn get_table_function_source(&self, name: &str, args: Vec<logical::Expr>) -> Found {
        Ok(self.relied_on(self.table_function(name, &args)?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Found {
        Ok(Arc::new(Source { schema, kind: SourceKind::LastRound(name.to_owned()) }))
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &*RELATION_PLANNERS
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &PLANNERS
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(TypeNames))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        intrinsics::named(name)
            .or_else(|| postgres::Function::named(name))
            .or_else(|| LIBRARY.scalars.get(name).cloned())
    }

    fn get_higher_order_meta(&self, _: &str) -> Option<Arc<HigherOrderUDF>> {
        None
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        intrinsics::aggregate(name).or_else(|| LIBRARY.aggregates.get(name).cloned())
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        LIBRARY.windows.get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &LIBRARY.options
    }

    fn udf_names(&self) -> Vec<String> {
        LIBRARY.scalars.keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn udaf_names(&self) -> Vec<String> {
        LIBRARY.aggregates.keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        LIBRARY.windows.keys().cloned().collect()
    }
}
