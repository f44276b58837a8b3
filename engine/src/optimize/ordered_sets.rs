//! MEDIAN, the percentiles and MODE hold all of a group's values, and one group cannot be
//! partitioned. Where they might not fit, a window finds the one row that matters first, since a
//! window can spool.

use datafusion::arrow::datatypes::DataType;

use super::{Optimizer, wrap};
use crate::plan::Arithmetic::{Add, Multiply, Subtract};
use crate::plan::Comparison::{Equal, Less, LessOrEqual};
use crate::plan::{
    Aggregate, AggregateFunction, Arithmetic, Class, Comparison, Expr, ExprOp, Facts, Field, Frame,
    FrameBound, Node, Op, SortKey, Value, Var, Window, WindowCall, WindowFunction,
};

/// A held number with its copies for merging and sorting. A text takes about four times as much.
const VALUE_BYTES: f64 = 32.0;

impl Optimizer<'_> {
    pub(super) fn bound_ordered_sets(&mut self, node: &mut Node) {
        node.inputs.iter_mut().for_each(|input| self.bound_ordered_sets(input));
        let (Op::Reduce(reduce), [input]) = (&mut node.op, node.inputs.as_mut_slice()) else {
            return;
        };
        for aggregate in &mut reduce.aggregates {
            let AggregateFunction::Borrowed { name, .. } = &aggregate.function else { continue };
            let width = if aggregate.args[0].class() == Class::Text { 4.0 } else { 1.0 };
            let fraction = match (name.as_str(), aggregate.args.get(1).and_then(Expr::as_literal)) {
                _ if aggregate.distinct => continue,
                _ if input.estimated_rows * width * VALUE_BYTES <= self.holding_bytes as f64 => {
                    continue;
                }
                ("mode", _) => None,
                ("median", _) => Some(0.5),
                ("percentile_cont" | "percentile_disc", Some(&Value::Float(bits))) => {
                    Some(f64::from_bits(bits))
                }
                _ => continue,
            };
            let mut narrowing = Narrowing { optimizer: self, input };
            let partition =
                reduce.keys.iter().map(|(_, key)| narrowing.column(key.clone()).var).collect();
            narrowing.narrow(aggregate, partition, fraction);
        }
    }
}

struct Narrowing<'a, 'b> {
    optimizer: &'a mut Optimizer<'b>,
    input: &'a mut Node,
}

impl Narrowing<'_, '_> {
    /// Without a `fraction` it is the mode.
    fn narrow(
        &mut self,
        aggregate: &mut Aggregate,
        mut partition: Vec<Var>,
        fraction: Option<f64>,
    ) {
        let Aggregate {
            function: AggregateFunction::Borrowed { name, order, filtered, .. },
            args,
            ..
        } = aggregate
        else {
            return;
        };
        let kept = std::mem::replace(filtered, true).then(|| args.pop()).flatten();
        let null = Expr::null(args[0].data_type.clone());
        let value =
            self.column(Expr::case([(kept.unwrap_or(Expr::boolean(true)), args[0].clone())], null));
        let (descending, own) =
            (order.first().is_some_and(|(descending, _)| *descending), value.expr());
        let is_value = own.clone().is_null().negate();
        let Some(fraction) = fraction else {
            partition.push(value.var);
            let copies = self.call(WindowFunction::PartitionRows, None, Frame::WHOLE);
            *args = vec![own.clone(), copies.result.expr(), own, is_value];
            (*name, *order) = ("first_value".to_owned(), vec![(true, false), (descending, false)]);
            return self.add(Window { partition, order: Vec::new(), calls: vec![copies] });
        };
        let count =
            WindowFunction::Aggregate { function: AggregateFunction::Count, checked: false };
        let next = WindowFunction::Pick { nth: 0, from_end: false, skip_nulls: false };
        let calls = vec![
            self.call(WindowFunction::RowNumber, None, Frame::WHOLE),
            self.call(count, Some(&value), Frame::WHOLE),
            self.call(next, Some(&value), Frame::new(FrameBound::Rows(1), FrameBound::Rows(1))),
        ];
        let [number, count] = [0, 1].map(|call| {
            Expr::new(
                ExprOp::ToFloat { scale: 0 },
                vec![calls[call].result.expr()],
                DataType::Float64,
            )
        });
        let less_one = |number: &Expr| step(number.clone(), Subtract, float(1.0));
        let (is_picked, picked) = if name == "percentile_disc" {
            // The first row of all stands for the fraction 0 too.
            let place = step(count, Multiply, float(fraction.max(f64::MIN_POSITIVE)));
            ([test(less_one(&number), Less, place.clone()), test(place, LessOrEqual, number)], own)
        } else {
            let (place, next) =
                (step(less_one(&count), Multiply, float(fraction)), calls[2].result.expr());
            let past = step(place.clone(), Subtract, less_one(&number));
            let is_exact =
                [test(past.clone(), Equal, float(0.0)), test(own.clone(), Equal, next.clone())];
            let between =
                step(own.clone(), Add, step(step(next, Subtract, own.clone()), Multiply, past));
            (
                [test(less_one(&number), LessOrEqual, place.clone()), test(place, Less, number)],
                Expr::case([(Expr::any_of(is_exact), own)], between),
            )
        };
        let is_picked = Expr::all_of([is_value].into_iter().chain(is_picked));
        let null = Expr::null(picked.data_type.clone());
        args[0] = Expr::case([(is_picked.clone(), picked)], null);
        args.push(is_picked);
        let order = vec![SortKey { var: value.var, descending, nulls_first: false }];
        self.add(Window { partition, order, calls });
    }

    fn column(&mut self, value: Expr) -> Field {
        let field = Field::of(
            value.as_var().unwrap_or_else(|| self.optimizer.vars.fresh()),
            "ordered",
            &value,
        );
        if value.as_var().is_none() {
            wrap(self.input, |rows| rows.transform(vec![(field.clone(), value)]));
        }
        field
    }

    fn call(&mut self, function: WindowFunction, arg: Option<&Field>, frame: Frame) -> WindowCall {
        let var = self.optimizer.vars.fresh();
        let result = match (&function, arg) {
            (WindowFunction::Pick { .. }, Some(arg)) => {
                Field { var, facts: Facts { nullable: true, ..arg.facts.clone() }, ..arg.clone() }
            }
            _ => {
                let facts = Facts::of_type(&DataType::Int64, false);
                Field { var, name: "ordered".to_owned(), data_type: DataType::Int64, facts }
            }
        };
        WindowCall { function, args: arg.map(Field::expr).into_iter().collect(), frame, result }
    }

    fn add(&mut self, window: Window) {
        wrap(self.input, |rows| rows.window(window));
    }
}

fn float(value: f64) -> Expr {
    Expr::literal(Value::float(value), DataType::Float64)
}

fn step(left: Expr, op: Arithmetic, right: Expr) -> Expr {
    Expr::new(ExprOp::Arithmetic(op), vec![left, right], DataType::Float64)
}

fn test(left: Expr, comparison: Comparison, right: Expr) -> Expr {
    let key = |float| Expr::new(ExprOp::FloatKey, vec![float], DataType::Int64);
    key(left).compare(comparison, key(right))
}
