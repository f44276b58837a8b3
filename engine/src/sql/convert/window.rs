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
use crate::plan::{
    Comparison, Expr, Facts, Field, FrameBound, FrameUnits, Node, Op, Range, SortKey, Window,
    WindowCall,
};
use crate::sql::semantics::aggregate::{average_type, sum_type};
use crate::sql::semantics::cast::{canonical, cast, unify};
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
    pub(super) fn window(
        &mut self,
        step: &logical::LogicalPlan,
        plan: &logical::Window,
    ) -> Result<Relation> {
        let input = self.input_of(step, &plan.input)?;
        let scope = input.scope(&plan.input);
        // By name: resolving GROUPING changes the input's columns and leaves this schema as it was.
        let passed = plan
            .schema
            .columns()
            .into_iter()
            .take(plan.schema.fields().len() - plan.window_expr.len());
        let value = |column| match scope.schema.maybe_index_of_column(&column) {
            Some(position) => scope.columns[position].expr(),
            None => Expr::null(DataType::Null),
        };
        let mut values: Vec<Expr> = passed.map(value).collect();
        let (mut computed, mut windows) = (Vec::new(), Vec::<Window>::new());
        for written in &plan.window_expr {
            let logical::Expr::WindowFunction(written) = written.clone().unalias() else {
                return Err(Error::unsupported(format!("{written} as a window function")));
            };
            let (mut window, value) = self.one_call(&written, scope, &mut computed)?;
            values.push(value);
            let same_keys = |known: &&mut Window| {
                known.partition == window.partition && known.order == window.order
            };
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
        let (function, args, raw_type, shown_type) =
            resolve(&written.fun, self.exprs(&params.args, scope)?)?;
        let mut partition = self.exprs(&params.partition_by, scope)?;
        partition.extend(scope.domain.iter().map(Field::expr));
        let filter = self.aggregate_filter(params.filter.as_deref(), scope)?;
        let mut order = self.sort_keys(&params.order_by, scope, computed)?;
        // A bound that overflows the key's type would be taken for no bound at all.
        let is_offset = |bound: &WindowFrameBound| {
            !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow
        };
        let frame = &params.window_frame;
        if let [(key, field)] = order.as_mut_slice()
            && frame.units == WindowFrameUnits::Range
            && (is_offset(&frame.start_bound) || is_offset(&frame.end_bound))
            && let Some(wide) = widest(&field.data_type)
        {
            let value = self.expr(&params.order_by[0].expr, scope)?;
            *field = self.column_of("order".to_owned(), cast(value, &wide)?, computed);
            key.var = field.var;
        }
        let mut column = |value| self.column_of("window".to_owned(), value, computed);
        let partition = partition.into_iter().map(|key| column(normalized(key)).var).collect();
        let filter = filter.map(|filter| column(filter).var);
        let argument =
            |arg: Expr| if arg.as_literal().is_some() { arg } else { column(arg).expr() };
        let args = args.into_iter().map(argument).collect();

        let (units, offset_type) = match (frame.units, order.first().map(|(_, key)| &key.data_type))
        {
            (WindowFrameUnits::Rows, _) => (FrameUnits::Rows, DataType::UInt64),
            (WindowFrameUnits::Groups, _) => (FrameUnits::Groups, DataType::UInt64),
            (_, Some(key)) if key.is_temporal() => (FrameUnits::Range, types::INTERVAL),
            (_, key) => (FrameUnits::Range, key.cloned().unwrap_or(DataType::UInt64)),
        };
        let facts = Facts::of_type(&raw_type, true);
        let result =
            Field { var: self.vars.fresh(), name: function.clone(), data_type: raw_type, facts };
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
            bounds: [
                bound(&frame.start_bound, &offset_type)?,
                bound(&frame.end_bound, &offset_type)?,
            ],
            result,
        };
        let order = order.into_iter().map(|(key, _)| key).collect();
        Ok((Window { partition, order, calls: vec![call] }, value))
    }

    /// Numbers the copies of each distinct row, from 1.
    pub(super) fn number_copies(&mut self, input: Relation) -> (Relation, Expr) {
        let columns = input.columns.clone();
        self.number_rows(input, &columns, Vec::new())
    }

    /// LIMIT and OFFSET for each value of the domain.
    pub(super) fn top_of_each(
        &mut self,
        input: Relation,
        skip: u64,
        fetch: Option<u64>,
    ) -> Relation {
        let mut below = &input.node;
        while let Op::Transform(_) | Op::Filter(_) | Op::Join(_) = below.op {
            below = &below.inputs[0];
        }
        let order = match &below.op {
            Op::Sort { keys, .. } if keys.iter().all(|key| input.node.field(key.var).is_some()) => {
                keys.clone()
            }
            _ => Vec::new(),
        };
        let (numbered, number) = self.number_rows(input, &[], order);
        let bound =
            |comparison, rows: i128| number.clone().compare(comparison, Expr::integer(rows));
        let last =
            fetch.map(|fetch| bound(Comparison::LessOrEqual, i128::from(skip) + i128::from(fetch)));
        numbered.map_node(|node| {
            node.filter([bound(Comparison::Greater, skip.into())].into_iter().chain(last).collect())
        })
    }

    /// Numbers from 1 the rows that share `partition`, and the domain.
    fn number_rows(
        &mut self,
        input: Relation,
        partition: &[Field],
        order: Vec<SortKey>,
    ) -> (Relation, Expr) {
        let mut computed = Vec::new();
        let key = |column: &Field| {
            self.column_of("copy".to_owned(), normalized(column.expr()), &mut computed).var
        };
        let partition = partition.iter().chain(&input.domain).map(key).collect();
        let facts =
            Facts { nullable: false, range: Some(Range::new(0, input.max_rows)), dictionary: None };
        let result = Field {
            var: self.vars.fresh(),
            name: "copy".to_owned(),
            data_type: DataType::Int64,
            facts,
        };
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
        let window = Window { partition, order, calls: vec![call] };
        (input.map_node(|node| add_window(node.transform(computed), window)), number)
    }
}

/// The function to run, its arguments, the type that it yields, and the type that SQL gives it
/// if that is ours to say.
fn resolve(
    function: &Definition,
    args: Vec<Expr>,
) -> Result<(String, Vec<Expr>, DataType, Option<DataType>)> {
    let mut args: Vec<Expr> = args.into_iter().map(normalized_argument).collect();
    if let ("lag" | "lead", [value, _, default]) = (function.name(), args.as_mut_slice()) {
        let mut both = unify(vec![value.clone(), default.clone()])?.into_iter().map(fold);
        [value, default].into_iter().zip(&mut both).for_each(|(arg, unified)| *arg = unified);
    }
    if let (name @ ("sum" | "avg"), [argument]) = (function.name(), args.as_slice())
        && argument.data_type.is_numeric()
    {
        let (function, shown) = match name {
            "sum" => (exact::SUM, sum_type(&argument.data_type)),
            _ => (exact::AVERAGE, average_type(&argument.data_type)),
        };
        let widest = widest(&argument.data_type).unwrap_or(DataType::Float64);
        let raw_type = exact::result_type(function, &widest);
        return Ok((
            function.to_owned(),
            vec![fold(cast(argument.clone(), &widest)?)],
            raw_type,
            shown,
        ));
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

fn widest(exact: &DataType) -> Option<DataType> {
    digits(exact).map(|(_, scale)| DataType::Decimal128(MAX_PRECISION, scale))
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
