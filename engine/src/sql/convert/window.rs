//! Window functions. Their arguments and keys become columns first.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::expr::{self as written, NullTreatment};
use datafusion::logical_expr::{self as logical, WindowFunctionDefinition as Definition};

use super::frame::{self, exclusion_of};
use super::{Converter, Relation, Scope};
use crate::plan::{
    Aggregate, AggregateFunction, Comparison, Exclusion, Expr, Facts, Field, Frame, FrameBound,
    Node, Op, Range, SortKey, Window, WindowCall, WindowFunction,
};
use crate::sql::semantics::aggregate::{Aggregates, Written};
use crate::sql::semantics::compare::{by_length, normalized};
use crate::sql::semantics::window::{self, Primitives};
use crate::{Error, Result};

/// Columns to compute, then the windows that read them.
#[derive(Default)]
struct Layer {
    computed: Vec<(Field, Expr)>,
    windows: Vec<Window>,
}

impl Layer {
    fn add(&mut self, mut window: Window) {
        let same_keys = |known: &&mut Window| {
            known.partition == window.partition && known.order == window.order
        };
        match self.windows.iter_mut().find(same_keys) {
            Some(known) => known.calls.append(&mut window.calls),
            None => self.windows.push(window),
        }
    }

    fn over(self, input: Node) -> Node {
        self.windows.into_iter().fold(input.transform(self.computed), Node::window)
    }
}

/// Lowers one call, by adding to the window that it is over.
struct Lowering<'a, 'b> {
    converter: &'a mut Converter<'b>,
    /// The second is for DISTINCT aggregates, which read what the first has numbered.
    layers: &'a mut [Layer; 2],
    window: Window,
    max_rows: i128,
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
        let mut layers: [Layer; 2] = Default::default();
        for written in &plan.window_expr {
            let logical::Expr::WindowFunction(written) = written.clone().unalias() else {
                return Err(Error::unsupported(format!("{written} as a window function")));
            };
            values.push(self.one_call(&written, scope, &mut layers, input.max_rows)?);
        }
        let windowed = input
            .map_node(|node| layers.into_iter().fold(self.attach(node), |rows, it| it.over(rows)));
        let names = plan.schema.fields().iter().map(|field| field.name().clone());
        Ok(self.project(windowed, names.zip(values).collect()))
    }

    fn one_call(
        &mut self,
        call: &written::WindowFunction,
        scope: Scope,
        layers: &mut [Layer; 2],
        max_rows: i128,
    ) -> Result<Expr> {
        let params = &call.params;
        let (mut partition, mut exclusion) = (Vec::new(), Exclusion::None);
        for key in &params.partition_by {
            match exclusion_of(key) {
                Some(marked) => exclusion = marked,
                None => partition.push(self.expr(key, scope)?),
            }
        }
        partition.extend(scope.domain.iter().map(Field::expr));
        let mut order = Vec::new();
        for sort in &params.order_by {
            order.push((self.expr(&sort.expr, scope)?, !sort.asc, sort.nulls_first));
        }
        let written = Written {
            args: self.exprs(&params.args, scope)?,
            distinct: params.distinct,
            filter: self.aggregate_filter(params.filter.as_deref(), scope)?,
            order: Vec::new(),
            ignore_nulls: params.null_treatment == Some(NullTreatment::IgnoreNulls),
        };

        let window = Window { partition: Vec::new(), order: Vec::new(), calls: Vec::new() };
        let mut lowering = Lowering { converter: self, layers, window, max_rows };
        let key = order.first_mut().map(|(key, descending, _)| (key, *descending));
        let [start, end] =
            frame::bounds(&params.window_frame, key, &mut |it| lowering.column(it).var)?;
        let frame = Frame { start, end, exclusion };
        for key in partition.into_iter().filter(|key| key.as_literal().is_none()) {
            let var = lowering.column(by_length(normalized(key))).var;
            lowering.window.partition.push(var);
        }
        for (key, descending, nulls_first) in
            order.into_iter().filter(|it| it.0.mentions_columns() || frame.columns().count() > 0)
        {
            let var = lowering.column(by_length(normalized(key))).var;
            lowering.window.order.push(SortKey { var, descending, nulls_first });
        }
        let value = match &call.fun {
            Definition::WindowUDF(function) => {
                window::call(function.name(), written, frame, &mut lowering)?
            }
            Definition::AggregateUDF(function) => {
                let vars = &mut lowering.converter.vars;
                let mut aggregates = Aggregates::new(vars, max_rows, frame.may_be_empty());
                let value = aggregates.call(function, written)?;
                aggregates.list.into_iter().try_for_each(|one| lowering.aggregate(one, frame))?;
                value
            }
        };
        lowering.layers[0].add(lowering.window);
        Ok(value)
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
        let mut layer = Layer::default();
        let key = |column: &Field| {
            let value = by_length(normalized(column.expr()));
            self.column_of("copy".to_owned(), value, &mut layer.computed).var
        };
        let partition = partition.iter().chain(&input.domain).map(key).collect();
        let call = self.rank(WindowFunction::RowNumber, input.max_rows);
        let number = call.result.expr();
        layer.add(Window { partition, order, calls: vec![call] });
        (input.map_node(|node| layer.over(node)), number)
    }

    fn rank(&mut self, function: WindowFunction, max_rows: i128) -> WindowCall {
        let range = Some(Range::new(1, max_rows.max(1)));
        let facts = Facts { nullable: false, range, dictionary: None };
        let (var, name) = (self.vars.fresh(), "rank".to_owned());
        let result = Field { var, name, data_type: DataType::Int64, facts };
        WindowCall { function, args: Vec::new(), frame: Frame::WHOLE, result }
    }
}

impl Lowering<'_, '_> {
    fn aggregate(&mut self, aggregate: Aggregate, frame: Frame) -> Result<()> {
        let Aggregate { mut function, args, distinct, result, checked } = aggregate;
        let takes_literals = matches!(function, AggregateFunction::Borrowed { .. });
        let argument = |(place, arg): (usize, Expr)| match arg.as_literal() {
            Some(_) if takes_literals && place > 0 => arg,
            _ => self.column(arg).expr(),
        };
        let mut args: Vec<Expr> = args.into_iter().enumerate().map(argument).collect();
        if !distinct {
            let function = WindowFunction::Aggregate { function, checked };
            self.window.calls.push(WindowCall { function, args, frame, result });
            return Ok(());
        }
        if frame.start != FrameBound::Partition || frame.exclusion != Exclusion::None {
            return Err(Error::unsupported("DISTINCT over a frame whose start moves"));
        }
        // A frame that has any copy of a value has the first, so only that one counts.
        let numbering = self.converter.rank(WindowFunction::RowNumber, self.max_rows);
        let number = numbering.result.expr();
        let (mut numbered, mut window) = (self.window.clone(), self.window.clone());
        numbered.partition.extend(args.iter().filter_map(Expr::as_var));
        if matches!(frame.end, FrameBound::Rows(_)) {
            window.order.extend(number.as_var().map(|var| SortKey {
                var,
                descending: false,
                nulls_first: false,
            }));
        }
        self.layers[0].add(Window { calls: vec![numbering], ..numbered });
        let is_first = number.compare(Comparison::Equal, Expr::integer(1));
        let counted = match &mut function {
            AggregateFunction::Borrowed { filtered, .. } => {
                let filter = std::mem::replace(filtered, true).then(|| args.pop()).flatten();
                Expr::all_of([is_first].into_iter().chain(filter))
            }
            _ => {
                let value = args.swap_remove(0);
                let null = Expr::null(value.data_type.clone());
                Expr::case([(is_first, value)], null)
            }
        };
        let computed = &mut self.layers[1].computed;
        args.push(self.converter.column_of("window".to_owned(), counted, computed).expr());
        let function = WindowFunction::Aggregate { function, checked };
        self.layers[1]
            .add(Window { calls: vec![WindowCall { function, args, frame, result }], ..window });
        Ok(())
    }
}

impl Primitives for Lowering<'_, '_> {
    /// Calls that write the same key share its column, and so one sort.
    fn column(&mut self, value: Expr) -> Field {
        let computed = &mut self.layers[0].computed;
        match computed.iter().find(|(_, known)| *known == value && !value.is_volatile()) {
            Some((field, _)) => field.clone(),
            None => self.converter.column_of("window".to_owned(), value, computed),
        }
    }

    fn rank(&mut self, function: WindowFunction) -> Expr {
        let call = self.converter.rank(function, self.max_rows);
        self.window.calls.push_mut(call).result.expr()
    }

    fn pick(&mut self, function: WindowFunction, value: Expr, frame: Frame) -> Expr {
        let value = self.column(value).expr();
        let mut result = Field::of(self.converter.vars.fresh(), "picked", &value);
        result.facts.nullable = true;
        let call = WindowCall { function, args: vec![value], frame, result };
        self.window.calls.push_mut(call).result.expr()
    }
}
