//! Aggregate functions, lowered to the few that executors implement.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::AggregateUDF;

use super::arithmetic::QUOTIENT_SCALE;
use super::cast::{canonical, cast};
use super::compare::{by_length, compare, from_key, key, normalized};
use super::function::{coerce, fields};
use crate::plan::types::{self, MAX_PRECISION, digits, power_of_ten};
use crate::plan::{
    Aggregate, AggregateFunction, Arithmetic, Callee, Class, Comparison, Expr, ExprOp, Facts,
    Field, Range, Value, Vars,
};
use crate::{Error, Result};

/// The aggregates of one Reduce, each computed once however often the query asks for it.
pub struct Aggregates<'a> {
    pub list: Vec<Aggregate>,
    vars: &'a mut Vars,
    /// No group has more rows than this.
    max_rows: i128,
    /// Whether a group may have no rows, as the only group of an ungrouped query may.
    may_be_empty: bool,
}

/// An aggregate call as it was written.
#[derive(Clone, Default)]
pub struct Written {
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Expr>,
    /// Each with `(descending, nulls_first)`.
    pub order: Vec<(Expr, (bool, bool))>,
    pub ignore_nulls: bool,
}

impl Written {
    /// For a function that skips NULLs, FILTER only has to make some.
    pub(super) fn kept(&self, argument: Expr) -> Expr {
        let null = Expr::null(argument.data_type.clone());
        Expr::case([(self.filter.clone().unwrap_or(Expr::boolean(true)), argument)], null)
    }
}

pub fn sum_type(argument: &DataType) -> Option<DataType> {
    let (precision, scale) = digits(argument)?;
    let is_narrow = argument.is_integer() && precision <= 10;
    Some(if is_narrow { DataType::Int64 } else { DataType::Decimal128(MAX_PRECISION, scale) })
}

pub fn average_type(argument: &DataType) -> Option<DataType> {
    let (_, scale) = digits(argument)?;
    Some(DataType::Decimal128(MAX_PRECISION, scale.max(QUOTIENT_SCALE)))
}

impl<'a> Aggregates<'a> {
    pub fn new(vars: &'a mut Vars, max_rows: i128, may_be_empty: bool) -> Aggregates<'a> {
        Aggregates { list: Vec::new(), vars, max_rows, may_be_empty }
    }

    /// Adds what the call needs, and returns its value in terms of the Reduce's columns.
    pub fn call(&mut self, function: &AggregateUDF, written: Written) -> Result<Expr> {
        if let Some(value) = super::statistics::call(self, function.name(), &written)? {
            return Ok(value);
        }
        let [argument] = written.args.as_slice() else { return self.borrowed(function, written) };
        let (name, distinct) = (function.name(), written.distinct);
        let data_type = argument.data_type.clone();
        let (class, is_number) = (argument.class(), data_type.is_numeric());
        let filtered = written.kept(argument.clone());
        match name {
            "count" => Ok(self.count(filtered, distinct)),
            "sum" if is_number => self.sum(filtered, distinct),
            "avg" if is_number => self.average(filtered, distinct),
            "avg" if data_type == types::INTERVAL => {
                let count = self.count(filtered, distinct);
                let sum = self.borrowed(crate::borrowed::library::aggregate("sum")?, written)?;
                super::intervals::scaled(sum, Expr::integer(1), count)
            }
            "sum" | "avg" if data_type.is_null() => Ok(Expr::null(DataType::Int64)),
            "min" | "max" | "bool_and" | "bool_or"
                if class == Class::Bool || !name.starts_with("bool") && class != Class::Opaque =>
            {
                let is_min = matches!(name, "min" | "bool_and");
                let function = if is_min { AggregateFunction::Min } else { AggregateFunction::Max };
                let key = key(filtered);
                let (key_type, facts) =
                    (key.data_type.clone(), self.facts_over(&key, key.facts.range));
                Ok(from_key(self.add(function, vec![key], false, key_type, facts), &data_type))
            }
            "bit_and" | "bit_or" | "bit_xor" => self.borrowed(
                function,
                Written { args: vec![filtered], distinct, ..Written::default() },
            ),
            "min" | "max" if data_type == types::INTERVAL => {
                let order = vec![(filtered.clone(), (name == "max", false))];
                self.borrowed(
                    crate::borrowed::library::aggregate("first_value")?,
                    Written { args: vec![filtered], order, ..Written::default() },
                )
            }
            _ => self.borrowed(function, written),
        }
    }

    pub fn count(&mut self, argument: Expr, distinct: bool) -> Expr {
        let range = Some(Range::new(0, self.max_rows));
        let facts = Facts { nullable: false, range, dictionary: None };
        if !distinct && !argument.facts.nullable && !argument.can_fail() {
            return self.add(
                AggregateFunction::CountRows,
                Vec::new(),
                false,
                DataType::Int64,
                facts,
            );
        }
        self.add(
            AggregateFunction::Count,
            vec![key(by_length(argument))],
            distinct,
            DataType::Int64,
            facts,
        )
    }

    fn sum(&mut self, argument: Expr, distinct: bool) -> Result<Expr> {
        let argument_type = argument.data_type.clone();
        match sum_type(&argument_type) {
            Some(result) => Ok(self.exact_sum(argument, distinct, result)),
            None => cast(self.float_sum(argument, distinct)?, &argument_type),
        }
    }

    fn exact_sum(&mut self, argument: Expr, distinct: bool, result: DataType) -> Expr {
        let argument = argument.unconverted();
        let facts = self.facts_over(&argument, self.total_range(&argument));
        self.add(AggregateFunction::Sum, vec![argument], distinct, result, facts)
    }

    fn float_sum(&mut self, argument: Expr, distinct: bool) -> Result<Expr> {
        let argument = cast(argument, &DataType::Float64)?;
        let argument = if distinct { normalized(argument) } else { argument };
        let facts = self.facts_over(&argument, None);
        // Only an infinite or NaN value may make the sum so.
        let is_special = |value: &Expr| {
            let beyond = |comparison, bound: f64| {
                compare(
                    comparison,
                    value.clone(),
                    Expr::literal(Value::float(bound), DataType::Float64),
                )
            };
            Ok::<_, Error>(Expr::any_of([
                beyond(Comparison::Greater, f64::MAX)?,
                beyond(Comparison::Less, f64::MIN)?,
            ]))
        };
        let flag = key(is_special(&argument)?);
        let flag_facts = self.facts_over(&flag, flag.facts.range);
        let has_special =
            self.add(AggregateFunction::Max, vec![flag], false, DataType::Int32, flag_facts);
        let sum =
            self.add(AggregateFunction::Sum, vec![argument], distinct, DataType::Float64, facts);
        let has_overflowed = Expr::all_of([
            is_special(&sum)?,
            has_special.compare(Comparison::Equal, Expr::integer(0)),
        ]);
        let failure = Callee::Fail(Error::overflow(&DataType::Float64).to_string());
        Ok(Expr::case(
            [(has_overflowed, Expr::new(ExprOp::Call(failure), Vec::new(), DataType::Float64))],
            sum,
        ))
    }

    pub(super) fn average(&mut self, argument: Expr, distinct: bool) -> Result<Expr> {
        let Some(((_, scale), result)) =
            digits(&argument.data_type).zip(average_type(&argument.data_type))
        else {
            let count = cast(self.count(argument.clone(), distinct), &DataType::Float64)?;
            let sum = self.float_sum(argument, distinct)?;
            return Ok(sum.arithmetic(Arithmetic::Divide, count, DataType::Float64));
        };
        let shift = (QUOTIENT_SCALE - scale).max(0) as u8;
        let factor = power_of_ten(shift);
        let mean = argument.range().combine(Range::point(factor), i128::checked_mul);
        let total_type = DataType::Decimal128(MAX_PRECISION, scale);
        let total = self.total_range(&argument);
        if types::limit(&total_type).zip(total).is_none_or(|(limit, total)| !limit.covers(total)) {
            let facts = self.facts_over(&argument, mean);
            let function = AggregateFunction::WideAverage { shift };
            return Ok(self.add(function, vec![argument], distinct, result, facts));
        }
        // Where the count is 0 the sum is NULL, so no row divides by it.
        let count = self.count(argument.clone(), distinct);
        let sum = self.exact_sum(argument, distinct, total_type);
        Ok(Expr::new(ExprOp::RoundedRatio, vec![sum, Expr::integer(factor), count], result))
    }

    /// The variance of integers or decimals from exact sums, if those surely fit. It needs a
    /// small part of the memory and the time that a variance of doubles does.
    pub(super) fn exact_variance(
        &mut self,
        argument: Expr,
        is_sample: bool,
    ) -> Result<Option<Expr>> {
        /// More than a statement can go through. Past it a sum may overflow, which is an error.
        const REACHABLE_ROWS: i128 = 1 << 48;
        let largest_sum =
            argument.range().magnitude().checked_mul(self.max_rows.clamp(1, REACHABLE_ROWS));
        let fits = largest_sum.is_some_and(|sum| sum < power_of_ten(MAX_PRECISION / 2));
        let scale = digits(&argument.data_type).map(|(_, scale)| scale);
        let Some(scale) = scale.filter(|scale| fits && 2 * scale <= MAX_PRECISION as i8) else {
            return Ok(None);
        };
        let squared = DataType::Decimal128(MAX_PRECISION, 2 * scale);
        let times = |a: &Expr, b: &Expr| {
            let [a, b] = [a, b].map(|factor| factor.clone().unconverted());
            a.arithmetic(Arithmetic::Multiply, b, squared.clone())
        };
        let count = self.count(argument.clone(), false);
        let squares = self.exact_sum(times(&argument, &argument), false, squared.clone());
        let sum = self.exact_sum(argument, false, DataType::Decimal128(MAX_PRECISION, scale));
        let spread = times(&count, &squares).arithmetic(
            Arithmetic::Subtract,
            times(&sum, &sum),
            squared.clone(),
        );
        let divisor = count.clone().arithmetic(
            Arithmetic::Subtract,
            Expr::integer(is_sample.into()),
            DataType::Int64,
        );
        let has_enough = compare(Comparison::Greater, divisor.clone(), Expr::integer(0))?;
        let [spread, count, divisor] =
            [spread, count, divisor].map(|it| cast(it, &DataType::Float64));
        let pairs = count?.arithmetic(Arithmetic::Multiply, divisor?, DataType::Float64);
        let variance = spread?.arithmetic(Arithmetic::Divide, pairs, DataType::Float64);
        Ok(Some(Expr::case([(has_enough, variance)], Expr::null(DataType::Float64))))
    }

    pub(super) fn borrowed(&mut self, function: &AggregateUDF, written: Written) -> Result<Expr> {
        let name = function.name().to_owned();
        if name == "count" {
            return Err(Error::unsupported("COUNT of several arguments"));
        }
        let mut args = coerce(function, written.args.into_iter().map(normalized).collect())?;
        let data_type = function.return_field(&fields(&args))?.data_type().clone();
        let (order_keys, order): (Vec<Expr>, _) = written.order.into_iter().unzip();
        args.extend(order_keys.into_iter().map(normalized).map(by_length));
        let (filtered, ignore_nulls) = (written.filter.is_some(), written.ignore_nulls);
        args.extend(written.filter);
        let function = AggregateFunction::Borrowed { name, order, filtered, ignore_nulls };
        let facts = Facts::of_type(&data_type, true);
        canonical(self.add(function, args, written.distinct, data_type, facts))
    }

    fn total_range(&self, argument: &Expr) -> Option<Range> {
        argument.range().combine(Range::new(0, self.max_rows), i128::checked_mul)
    }

    fn facts_over(&self, argument: &Expr, range: Option<Range>) -> Facts {
        Facts { nullable: self.may_be_empty || argument.facts.nullable, range, dictionary: None }
    }

    /// `facts.range` is that of the exact result, and `None` if it has no bound in 128 bits.
    fn add(
        &mut self,
        function: AggregateFunction,
        args: Vec<Expr>,
        distinct: bool,
        data_type: DataType,
        mut facts: Facts,
    ) -> Expr {
        let is_same = |known: &&Aggregate| {
            (&known.function, &known.args, known.distinct, &known.result.data_type)
                == (&function, &args, distinct, &data_type)
                && !args.iter().any(Expr::is_volatile)
        };
        if let Some(known) = self.list.iter().find(is_same) {
            return known.result.expr();
        }
        let limit = types::limit(&data_type);
        let checked =
            limit.is_some_and(|limit| facts.range.is_none_or(|exact| !limit.covers(exact)));
        facts.range = limit.map(|limit| facts.range.map_or(limit, |exact| exact.clamp(limit)));
        let result =
            Field { var: self.vars.fresh(), name: "aggregate".to_owned(), data_type, facts };
        let value = result.expr();
        self.list.push(Aggregate { function, args, distinct, result, checked });
        value
    }
}
