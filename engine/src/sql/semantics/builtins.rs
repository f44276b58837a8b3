//! The functions that DataFusion's library lacks or would type wrongly: SQream's, a few of
//! PostgreSQL's, and the arithmetic operators.

use std::ops::RangeInclusive;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::logical_expr::Operator;

use super::arithmetic::{arithmetic, borrowed_operator, negative};
use super::calendar::{self, Unit, moment};
use super::cast::{cast, condition, unify, whole};
use super::compare::{compare, not_distinct};
use super::function::{call_named as call, library_call, own_call, printed, text_argument};
use super::{intervals, lists, patterns, quoted, text};
use crate::plan::Arithmetic::{Add, Divide, Multiply, Remainder, Subtract};
use crate::plan::{Callee, Comparison, Expr, ExprOp, types};
use crate::{Error, Result};

pub struct Builtin {
    pub names: &'static [&'static str],
    pub arguments: RangeInclusive<usize>,
    build: fn(&[Expr]) -> Result<Expr>,
}

pub const NEGATIVE: &str = "negative";
pub const BIT_NOT: &str = "bit_not";
/// `(value, label)`: the value, under a name that has the label in it.
pub const LABELLED: &str = "labelled";
/// `(word)`: stands for a frame's EXCLUDE among the keys of its partition.
pub const FRAME_EXCLUSION: &str = "frame_exclusion";
pub const HIGH_SELECTIVITY: &str = "high_selectivity";
/// See `hints`.
pub const ESTIMATE_HINT: &str = "estimate_hint";
pub const STRAIGHT_JOIN: &str = "straight_join";
pub const POSITIVE: &str = "positive";
/// Its argument, whose type DataFusion is not told.
pub const UNTYPED: &str = "untyped";
/// See `respell::aggregates`.
pub const LEND: &str = "lend_aggregates";
pub const LENT: &str = "lent_aggregate";
/// AND and OR of any number of conditions, which make no deep tree.
pub const ALL_OF: &str = "all_of";
pub const ANY_OF: &str = "any_of";
const MANY: usize = usize::MAX;

const fn builtin(
    names: &'static [&'static str],
    arguments: RangeInclusive<usize>,
    build: fn(&[Expr]) -> Result<Expr>,
) -> Builtin {
    Builtin { names, arguments, build }
}

pub static BUILTINS: &[Builtin] = &[
    builtin(&["+"], 2..=2, |a| arithmetic(Add, a[0].clone(), a[1].clone())),
    builtin(&["-"], 2..=2, |a| arithmetic(Subtract, a[0].clone(), a[1].clone())),
    builtin(&["*"], 2..=2, |a| arithmetic(Multiply, a[0].clone(), a[1].clone())),
    builtin(&["/"], 2..=2, |a| arithmetic(Divide, a[0].clone(), a[1].clone())),
    builtin(&["%", "mod"], 2..=2, |a| arithmetic(Remainder, a[0].clone(), a[1].clone())),
    builtin(&[NEGATIVE], 1..=1, |a| negative(a[0].clone())),
    builtin(&[POSITIVE], 1..=1, |a| match &a[0].data_type {
        own if own.is_numeric() || *own == types::INTERVAL => Ok(a[0].clone()),
        _ => cast(text_argument(&a[0])?, &DataType::Float64),
    }),
    builtin(&["||"], 2..=2, concatenate),
    builtin(&[LABELLED], 2..=2, |a| Ok(a[0].clone())),
    builtin(&[UNTYPED], 1..=1, |a| Ok(a[0].clone())),
    builtin(&[LEND], 2..=MANY, |a| Ok(a[0].clone())),
    builtin(&[LENT], 1..=1, |_| Err(Error::unsupported("an outer aggregate in this place"))),
    builtin(&[ALL_OF], 0..=MANY, |a| conditions(a).map(Expr::all_of)),
    builtin(&[ANY_OF], 0..=MANY, |a| conditions(a).map(Expr::any_of)),
    builtin(&[BIT_NOT], 1..=1, |a| {
        let all_ones = if a[0].data_type == DataType::UInt8 { 255 } else { -1 };
        let operand = whole(&a[0])?;
        Ok(Expr::integer(all_ones).arithmetic(Subtract, operand.clone(), operand.data_type))
    }),
    builtin(&["xor"], 2..=2, |a| {
        borrowed_operator(Operator::BitwiseXor, whole(&a[0])?, whole(&a[1])?)
    }),
    builtin(&["sign"], 1..=1, sign),
    builtin(&["ceiling"], 1..=1, |a| call("ceil", a)),
    builtin(&["trunc"], 1..=2, |a| match a {
        [value, rest @ ..]
            if value.data_type.is_temporal()
                || rest.first().is_some_and(|part| quoted(part).is_some()) =>
        {
            calendar::truncate(
                rest.first().map_or(Ok(Unit::Day), Unit::of)?,
                &moment(value.clone())?,
            )
        }
        _ => call("trunc", a),
    }),
    builtin(&["square"], 1..=1, |a| {
        let float = cast(a[0].clone(), &DataType::Float64)?;
        arithmetic(Multiply, float.clone(), float)
    }),
    builtin(&["atn2"], 2..=2, |a| call("atan2", a)),
    builtin(&["isnull"], 2..=2, |a| call("coalesce", a)),
    builtin(&[FRAME_EXCLUSION], 1..=1, |a| Ok(a[0].clone())),
    builtin(&[ESTIMATE_HINT], 2..=2, |_| Ok(Expr::boolean(true))),
    builtin(&[STRAIGHT_JOIN], 0..=0, |_| Ok(Expr::boolean(true))),
    builtin(&[HIGH_SELECTIVITY], 1..=1, |a| condition(a[0].clone())),
    builtin(&["low_selectivity"], 1..=1, |a| condition(a[0].clone())),
    builtin(&["decode"], 2..=MANY, |a| match a {
        [_, _] => library_call("decode", a.to_vec()),
        _ => decode(a),
    }),
    // The second argument is a TRY_CAST of the first, which `respell` supplies.
    builtin(&["iscastable"], 2..=2, |a| {
        let unknown = (a[0].clone().is_null(), Expr::null(DataType::Boolean));
        Ok(Expr::case([unknown], a[1].clone().is_null().negate()))
    }),
    builtin(&["len"], 1..=1, |a| call("character_length", &[call("rtrim", a)?])),
    builtin(&["is_ascii"], 1..=1, |a| {
        compare(Comparison::Equal, call("octet_length", a)?, call("character_length", a)?)
    }),
    builtin(&["isprefixof"], 2..=2, |a| call("starts_with", &[a[1].clone(), a[0].clone()])),
    builtin(&["charindex"], 2..=3, charindex),
    builtin(&["patindex"], 2..=2, patterns::like_position),
    builtin(&["regexp_like"], 2..=3, |a| patterns::plain("regexp_like", a)),
    builtin(&["regexp_match"], 2..=3, |a| patterns::plain("regexp_match", a)),
    builtin(&["regexp_count"], 2..=4, patterns::count),
    builtin(&["regexp_substr"], 2..=6, patterns::substring),
    builtin(&["regexp_instr"], 2..=7, patterns::position),
    builtin(&["regexp_replace"], 2..=6, patterns::replace),
    builtin(&["similar_to_escape"], 2..=2, |a| over_texts("similar_regex", a, types::TEXT)),
    builtin(&["crc64", "crc64_join"], 1..=1, |a| over_texts("crc64", a, DataType::Int64)),
    builtin(&["md5"], 1..=1, |a| match a[0].data_type {
        DataType::BinaryView => Ok(own_call("md5", a.to_vec(), types::TEXT)),
        _ => over_texts("md5", a, types::TEXT),
    }),
    builtin(&["format"], 1..=MANY, |a| Ok(own_call("format", printed(a)?, types::TEXT))),
    builtin(&["quote_literal"], 1..=1, |a| {
        let quoted =
            own_call("format", vec![text("%L"), cast(a[0].clone(), &types::TEXT)?], types::TEXT);
        Ok(Expr::case([(a[0].clone().is_null(), Expr::null(types::TEXT))], quoted))
    }),
    builtin(&["quote_ident"], 1..=1, |a| over_texts("quote_ident", a, types::TEXT)),
    builtin(&["num_nulls"], 1..=MANY, count_nulls),
    builtin(&["num_nonnulls"], 1..=MANY, |a| {
        arithmetic(Subtract, Expr::integer(a.len() as i128), count_nulls(a)?)
    }),
    builtin(&["div"], 2..=2, whole_quotient),
    builtin(&["width_bucket"], 4..=4, width_bucket),
    builtin(&["list_of"], 0..=MANY, lists::list_of),
    builtin(&["empty_list"], 1..=1, lists::empty_like),
    builtin(&["list_item"], 2..=2, lists::item),
    builtin(&["list_slice"], 3..=3, lists::slice),
    builtin(&["list_has"], 2..=2, lists::has),
    builtin(&["series_list"], 2..=3, lists::series),
    builtin(&["cardinality"], 1..=1, lists::length),
    builtin(&["array_length"], 1..=2, lists::length),
    builtin(&["array_lower"], 2..=2, |a| lists::bound(a, false)),
    builtin(&["array_upper"], 2..=2, |a| lists::bound(a, true)),
    builtin(&["cast_items"], 2..=2, lists::cast_items),
    builtin(&["or_empty"], 1..=1, lists::or_empty),
    builtin(&["json_build_object"], 2..=MANY, json_object),
    builtin(&["array_position"], 2..=2, lists::position),
    builtin(&["array_remove"], 2..=2, lists::replace),
    builtin(&["array_replace"], 3..=3, lists::replace),
    builtin(&["array_cat"], 2..=2, lists::concat),
    builtin(&["array_append"], 2..=2, |a| {
        lists::concat(&[a[0].clone(), lists::one_like(&a[1], &a[0])?])
    }),
    builtin(&["array_prepend"], 2..=2, |a| {
        lists::concat(&[lists::one_like(&a[0], &a[1])?, a[1].clone()])
    }),
    builtin(&["array_to_string"], 2..=3, lists::to_text),
    builtin(&["string_to_array"], 2..=2, lists::from_text),
    builtin(&["date"], 1..=1, |a| cast(a[0].clone(), &DataType::Date32)),
    builtin(&["age"], 2..=2, intervals::age),
    builtin(&["date_bin"], 2..=3, intervals::bin),
    builtin(&["overlaps"], 4..=4, intervals::overlaps),
    builtin(&["make_interval"], 7..=7, intervals::make_interval),
    builtin(&["make_time"], 3..=3, intervals::make_time),
    builtin(&["make_timestamp"], 6..=6, intervals::make_timestamp),
    builtin(&["justify_interval"], 1..=1, |a| intervals::justified(&a[0])),
    builtin(&["justify_days"], 1..=1, |a| intervals::carried(&a[0], 1, 30)),
    builtin(&["justify_hours"], 1..=1, |a| intervals::carried(&a[0], 2, types::MICROS_PER_DAY)),
    builtin(&["datepart"], 2..=2, |a| calendar::part(Unit::of(&a[0])?, &moment(a[1].clone())?)),
    builtin(&["dateadd"], 3..=3, |a| {
        calendar::add(Unit::of(&a[0])?, whole(&a[1])?, &moment(a[2].clone())?)
    }),
    builtin(&["datediff"], 3..=3, |a| {
        calendar::difference(Unit::of(&a[0])?, &moment(a[1].clone())?, &moment(a[2].clone())?)
    }),
    builtin(&["eomonth"], 1..=1, |a| Ok(calendar::end_of_month(&moment(a[0].clone())?))),
    builtin(&["to_unixts"], 1..=1, |a| Ok(calendar::to_unix(&moment(a[0].clone())?, 1_000_000))),
    builtin(&["to_unixtsms"], 1..=1, |a| Ok(calendar::to_unix(&moment(a[0].clone())?, 1000))),
    builtin(&["from_unixts"], 1..=1, |a| {
        Ok(whole(&a[0])?.arithmetic(Multiply, Expr::integer(1_000_000), types::TIMESTAMP))
    }),
    builtin(&["from_unixtsms"], 1..=1, |a| {
        Ok(whole(&a[0])?.arithmetic(Multiply, Expr::integer(1000), types::TIMESTAMP))
    }),
];

impl Builtin {
    pub fn apply(&self, args: &[Expr]) -> Result<Expr> {
        if !self.arguments.contains(&args.len()) {
            return Err(Error::invalid(format!(
                "{} does not take {} arguments",
                self.names[0],
                args.len()
            )));
        }
        (self.build)(args)
    }
}

fn conditions(args: &[Expr]) -> Result<Vec<Expr>> {
    args.iter().cloned().map(condition).collect()
}

fn over_texts(name: &str, args: &[Expr], result: DataType) -> Result<Expr> {
    Ok(own_call(name, args.iter().map(text_argument).collect::<Result<_>>()?, result))
}

fn concatenate(args: &[Expr]) -> Result<Expr> {
    if args.iter().any(|arg| types::item_of(&arg.data_type).is_some()) {
        return lists::concat(args);
    }
    let is_bytes = args[0].data_type == DataType::BinaryView;
    let side = |at: usize| {
        cast(args[at].clone(), if is_bytes { &DataType::BinaryView } else { &types::TEXT })
    };
    borrowed_operator(Operator::StringConcat, side(0)?, side(1)?)
}

/// `(key, value, ...)`: a struct, which prints as JSON.
fn json_object(args: &[Expr]) -> Result<Expr> {
    let (pairs, []) = args.as_chunks::<2>() else {
        return Err(Error::invalid("json_build_object takes keys and values in turn"));
    };
    let mut fields = Vec::new();
    for [key, value] in pairs {
        if key.is_null_literal() {
            // It fails only if it runs, so that a statement can be described before it has its keys.
            let failure = Callee::Fail("a key of json_build_object is NULL".to_owned());
            return Ok(Expr::new(
                ExprOp::Call(failure),
                Vec::new(),
                DataType::Struct(Fields::empty()),
            ));
        }
        let key = quoted(key)
            .ok_or_else(|| Error::unsupported("a JSON key that is not a constant text"))?;
        fields.extend([text(key), value.clone()]);
    }
    library_call("named_struct", fields)
}

fn count_nulls(args: &[Expr]) -> Result<Expr> {
    let mut flags = args.iter().map(|arg| arg.clone().is_null().convert(DataType::Int32));
    flags.try_fold(Expr::integer(0), |count, flag| arithmetic(Add, count, flag))
}

/// `(value, low, high, count)`: 0 before the first bucket, and `count + 1` past the last.
fn width_bucket(args: &[Expr]) -> Result<Expr> {
    let count = cast(whole(&args[3])?, &DataType::Int32)?;
    if count.as_integer().is_some_and(|count| count <= 0) {
        return Err(Error::invalid("width_bucket takes a positive number of buckets"));
    }
    let from_low = |at: usize| arithmetic(Subtract, args[at].clone(), args[1].clone());
    let (offset, span) = (from_low(0)?, from_low(2)?);
    let forward = |length: Expr| arithmetic(Multiply, length, sign(std::slice::from_ref(&span))?);
    let (offset, span) = (forward(offset)?, forward(span.clone())?);
    let scaled = arithmetic(Multiply, cast(count.clone(), &DataType::Int64)?, offset.clone())?;
    let before = match scaled.class().is_float() {
        true => call("floor", &[arithmetic(Divide, scaled, span.clone())?])?,
        false => whole_quotient(&[scaled, span.clone()])?,
    };
    let next = |bucket| arithmetic(Add, cast(bucket, &DataType::Int32)?, Expr::integer(1));
    let has_width = compare(Comparison::NotEqual, span.clone(), Expr::integer(0))?;
    let is_past =
        Expr::all_of([has_width, compare(Comparison::GreaterOrEqual, offset.clone(), span)?]);
    let is_early = compare(Comparison::Less, offset, Expr::integer(0))?;
    Ok(Expr::case([(is_early, Expr::integer(0)), (is_past, next(count)?)], next(before)?))
}

fn whole_quotient(args: &[Expr]) -> Result<Expr> {
    let rest = arithmetic(Remainder, args[0].clone(), args[1].clone())?;
    let multiple = arithmetic(Subtract, args[0].clone(), rest)?;
    call("round", &[arithmetic(Divide, multiple, args[1].clone())?])
}

fn sign(args: &[Expr]) -> Result<Expr> {
    if args[0].class().is_float() {
        return library_call("signum", args.to_vec());
    }
    let is = |comparison| {
        Ok::<_, Error>(
            compare(comparison, args[0].clone(), Expr::integer(0))?.convert(DataType::Int32),
        )
    };
    arithmetic(Subtract, is(Comparison::Greater)?, is(Comparison::Less)?)
}

/// `DECODE(x, key, value, ... [, default])`, in which a NULL finds a NULL key, as in Oracle.
fn decode(args: &[Expr]) -> Result<Expr> {
    let (pairs, default) = args[1..].as_chunks::<2>();
    let default = default.first().cloned().unwrap_or(Expr::null(DataType::Null));
    let mut values =
        unify(pairs.iter().map(|[_, value]| value.clone()).chain([default]).collect())?;
    let default = values.swap_remove(pairs.len());
    let tests: Vec<Expr> = pairs
        .iter()
        .map(|[key, _]| not_distinct(args[0].clone(), key.clone()))
        .collect::<Result<_>>()?;
    Ok(Expr::case(tests.into_iter().zip(values), default))
}

/// `CHARINDEX(needle, text [, start])`: a position, or 0, which an empty needle always gives.
fn charindex(args: &[Expr]) -> Result<Expr> {
    let (needle, one) = (args[0].clone(), Expr::integer(1));
    let start = args.get(2).map_or(Ok(one.clone()), whole)?;
    let is_before = compare(Comparison::Less, start.clone(), one.clone())?;
    let start = super::fold(Expr::case([(is_before, cast(one.clone(), &start.data_type)?)], start));
    let found =
        call("strpos", &[call("substr", &[args[1].clone(), start.clone()])?, needle.clone()])?;
    let is_absent = compare(Comparison::Equal, found.clone(), Expr::integer(0))?;
    let is_empty = compare(Comparison::Equal, needle, text(""))?;
    let none = arithmetic(Multiply, found.clone(), Expr::integer(0))?;
    let position =
        cast(arithmetic(Add, found, arithmetic(Subtract, start, one)?)?, &DataType::Int32)?;
    Ok(Expr::case([(Expr::any_of([is_absent, is_empty]), none)], position))
}
