//! Window functions. Their arguments and keys become columns first.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::function::WindowUDFFieldArgs;
use datafusion::logical_expr::{
    self as logical, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition as Definition,
};

use super::{Converter, Relation, Scope, literal};
use crate::borrowed::exact;
use crate::plan::types::{self, MAX_PRECISION, digits};
use crate::plan::{Expr, Facts, Field, FrameBound, FrameUnits, Node, Op, Range, Window, WindowCall};
use crate::sql::semantics::aggregate::{average_type, sum_type};
use crate::sql::semantics::cast::{canonical, cast};
use crate::sql::semantics::compare::normalized;
use crate::sql::semantics::fold;
use crate::sql::semantics::function::{coerce, fields};
use crate::{Error, Result};

fn add_window(input: Node, window: Window) -> Node {
    let mut output = input.output.clone();
    output.extend(window.calls.iter().map(|call| call.result.clone()));
    Node::new(Op::Window(window), vec![input], output)
}

impl Converter<'_> {
    pub(super) fn window(&mut self, plan: &logical::Window) -> Result<Relation> {
        let input = self.relation(&plan.input)?;
        let scope = input.scope(&plan.input);
        // By name, since resolving GROUPING can reorder the input and leave this schema as it was.
        let mut passed = plan.schema.columns();
        passed.truncate(passed.len() - plan.window_expr.len());
        let passed: Vec<_> = passed.into_iter().map(logical::Expr::Column).collect();
        let mut values = self.exprs(&passed, scope)?;
        let (mut computed, mut windows) = (Vec::new(), Vec::<Window>::new());
        for written in &plan.window_expr {
            let logical::Expr::WindowFunction(written) = written.clone().unalias() else {
                return Err(Error::unsupported(format!("{written} as a window function")));
            };
            let (mut window, value) = self.one_call(&written, scope, &mut computed)?;
            values.push(value);
            let same_keys = |known: &&mut Window| known.partition == window.partition && known.order == window.order;
            match windows.iter_mut().find(same_keys) {
                Some(known) => known.calls.append(&mut window.calls),
                None => windows.push(window),
            }
        }
        let windowed = input.map_node(|node| {
            windows.into_iter().fold(self.attach(node).transform(computed), add_window)
        });
        let names = plan.schema.fields().iter().map(|field| field.name().clone());
        Ok(self.project(windowed, names.zip(values).collect()))
    }

    fn one_call(
        &mut self,
        written: &WindowFunction,
        scope: Scope,
        computed: &mut Vec<(Field, Expr)>,
    ) -> Result<(Window, Expr)> {
        let params = &written.params;
        let (function, args, raw_type, shown_type) = resolve(&written.fun, self.exprs(&params.args, scope)?)?;
        let partition = self.exprs(&params.partition_by, scope)?;
        let filter = self.aggregate_filter(params.filter.as_deref(), scope)?;
        let order = self.sort_keys(&params.order_by, scope, computed)?;
        let mut column = |value| self.column_of("window".to_owned(), value, computed);
        let partition = partition.into_iter().map(|key| column(normalized(key)).var).collect();
        let filter = filter.map(|filter| column(filter).var);
        let argument = |arg: Expr| if arg.as_literal().is_some() { arg } else { column(arg).expr() };
        let args = args.into_iter().map(argument).collect();

        let frame = &params.window_frame;
        let (units, offset_type) = match (frame.units, order.first().map(|(_, key)| &key.data_type)) {
            (WindowFrameUnits::Rows, _) => (FrameUnits::Rows, DataType::UInt64),
            (WindowFrameUnits::Groups, _) => (FrameUnits::Groups, DataType::UInt64),
            (_, Some(key)) if key.is_temporal() => (FrameUnits::Range, types::INTERVAL),
            (_, key) => (FrameUnits::Range, key.cloned().unwrap_or(DataType::UInt64)),
        };
        let facts = Facts::of_type(&raw_type, true);
        let result = Field { var: self.vars.fresh(), name: function.clone(), data_type: raw_type, facts };
        let value = match shown_type {
            Some(shown) => cast(result.expr(), &shown)?,
            None => canonical(result.expr())?,
        };
        let call = WindowCall {
            function,
            args,
            filter,
            distinct: params.distinct,
            ignore_nulls: params.null_treatment == Some(NullTreatment::IgnoreNulls),
            units,
            bounds: [bound(&frame.start_bound, &offset_type)?, bound(&frame.end_bound, &offset_type)?],
            result,
        };
        let order = order.into_iter().map(|(key, _)| key).collect();
        Ok((Window { partition, order, calls: vec![call] }, value))
    }

    /// Numbers the copies of each distinct row, from 1.
    pub(super) fn number_copies(&mut self, input: Relation) -> (Relation, Expr) {
        let mut computed = Vec::new();
        let key = |column: &Field| self.column_of("copy".to_owned(), normalized(column.expr()), &mut computed).var;
        let partition = input.columns.iter().map(key).collect();
        let facts = Facts { nullable: false, range: Some(Range::new(0, input.max_rows)), dictionary: None };
        let result = Field { var: self.vars.fresh(), name: "copy".to_owned(), data_type: DataType::Int64, facts };
        let number = result.expr();
        let call = WindowCall {
            function: "row_number".to_owned(),
            args: Vec::new(),
            filter: None,
            distinct: false,
            ignore_nulls: false,
            units: FrameUnits::Rows,
            bounds: [FrameBound::Preceding(Expr::null(DataType::UInt64)), FrameBound::CurrentRow],
            result,
        };
        let window = Window { partition, order: Vec::new(), calls: vec![call] };
        (input.map_node(|node| add_window(node.transform(computed), window)), number)
    }
}

/// The function to run, its arguments, the type that it yields, and the type that SQL gives it
/// if that is ours to say.
fn resolve(function: &Definition, args: Vec<Expr>) -> Result<(String, Vec<Expr>, DataType, Option<DataType>)> {
    let args: Vec<Expr> = args.into_iter().map(normalized_argument).collect();
    if let (name @ ("sum" | "avg"), [argument]) = (function.name(), args.as_slice())
        && let Some((_, scale)) = digits(&argument.data_type)
    {
        let (function, shown) = match name {
            "sum" => (exact::SUM, sum_type(&argument.data_type)),
            _ => (exact::AVERAGE, average_type(&argument.data_type)),
        };
        let widest = DataType::Decimal128(MAX_PRECISION, scale);
        let raw_type = exact::result_type(function, &widest);
        return Ok((function.to_owned(), vec![fold(cast(argument.clone(), &widest)?)], raw_type, shown));
    }
    let name = function.name().to_owned();
    let (result, args) = match function {
        Definition::AggregateUDF(function) => {
            let args = coerce(function.as_ref(), args)?;
            (function.return_field(&fields(&args))?, args)
        }
        Definition::WindowUDF(function) => {
            let args = coerce(function.as_ref(), args)?;
            (function.field(WindowUDFFieldArgs::new(&fields(&args), &name))?, args)
        }
    };
    Ok((name, args, result.data_type().clone(), None))
}

/// MIN and MAX order floats by their bits.
fn normalized_argument(argument: Expr) -> Expr {
    if argument.as_literal().is_some() { argument } else { normalized(argument) }
}

fn bound(written: &WindowFrameBound, offset_type: &DataType) -> Result<FrameBound> {
    let offset = |offset: &ScalarValue| Ok::<_, Error>(fold(cast(literal(offset)?, offset_type)?));
    Ok(match written {
        WindowFrameBound::Preceding(rows) => FrameBound::Preceding(offset(rows)?),
        WindowFrameBound::CurrentRow => FrameBound::CurrentRow,
        WindowFrameBound::Following(rows) => FrameBound::Following(offset(rows)?),
    })
}
