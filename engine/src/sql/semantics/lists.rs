//! Arrays: those written in a query, made by a function, or read from a file.

use datafusion::arrow::datatypes::DataType::{self, Boolean, Int32, Int64};

use super::calendar::{moment, step};
use super::cast::{beside, cast, common_type, unify, whole};
use super::function::{own_call, text_argument};
use super::quoted;
use crate::plan::{Arithmetic, Comparison, Expr, types};
use crate::{Error, Result};

fn list_type(item: DataType) -> DataType {
    DataType::new_list(types::canonical(&item), true)
}

/// An array in the one layout that our functions take, and the type of its items.
pub fn list(value: &Expr) -> Result<(Expr, DataType)> {
    let item = match &value.data_type {
        DataType::Null => types::TEXT,
        other => types::canonical(types::item_of(other).ok_or_else(|| {
            Error::invalid(format!("an array is needed here, not {}", types::name(other)))
        })?),
    };
    Ok((cast(value.clone(), &list_type(item.clone()))?, item))
}

pub fn list_of(items: &[Expr]) -> Result<Expr> {
    let items = unify(items.to_vec())?;
    let item = types::canonical(items.first().map_or(&types::TEXT, |first| &first.data_type));
    if types::item_of(&item).is_some() {
        return Err(Error::unsupported("an array of several dimensions"));
    }
    let items = items.into_iter().map(|own| cast(own, &item)).collect::<Result<_>>()?;
    Ok(own_call("list_of", items, list_type(item)))
}

pub fn empty_like(args: &[Expr]) -> Result<Expr> {
    Ok(own_call("list_of", Vec::new(), list_type(args[0].data_type.clone())))
}

/// An array and some items, all in the type that holds both.
fn with_items(args: &[Expr]) -> Result<Vec<Expr>> {
    let (array, item) = list(&args[0])?;
    let items = args[1..].iter().map(|own| beside(own.clone(), &item));
    let items: Vec<Expr> = items.collect::<Result<_>>()?;
    let common = items.iter().try_fold(item, |all, own| common_type(&all, &own.data_type))?;
    let array = cast(array, &list_type(common.clone()));
    [array].into_iter().chain(items.into_iter().map(|own| cast(own, &common))).collect()
}

/// A subscript of `array`, as one that counts from 1.
fn from_one(array: &Expr, subscript: &Expr) -> Result<Expr> {
    let subscript = cast(whole(subscript)?, &Int64)?;
    Ok(if types::is_vector(&array.data_type) {
        step(subscript, Arithmetic::Add, 1)
    } else {
        subscript
    })
}

/// `(array, dimension)`: the first subscript, or the last.
pub fn bound(args: &[Expr], is_last: bool) -> Result<Expr> {
    let (length, first) = (length(args)?, i128::from(!types::is_vector(&args[0].data_type)));
    Ok(match is_last {
        true => length.arithmetic(Arithmetic::Add, Expr::integer(first - 1), Int32),
        false => Expr::case([(length.is_null(), Expr::null(Int32))], Expr::integer(first)),
    })
}

/// `(an array or its text, a value of the type that its items are to have)`.
pub fn cast_items(args: &[Expr]) -> Result<Expr> {
    let array =
        if types::is_text(&args[0].data_type) { args[0].clone() } else { list(&args[0])?.0 };
    cast(array, &list_type(args[1].data_type.clone()))
}

/// The array, or an empty one in the place of NULL.
pub fn or_empty(args: &[Expr]) -> Result<Expr> {
    let (array, item) = list(&args[0])?;
    concat(&[array, empty_like(&[Expr::null(item)])?])
}

/// A vector of PostgreSQL's catalog as it prints. Any other value is left as it is.
pub fn printed_vector(value: Expr) -> Result<Expr> {
    if types::is_vector(&value.data_type) { to_text(&[value, super::text(" ")]) } else { Ok(value) }
}

pub fn item(args: &[Expr]) -> Result<Expr> {
    let (array, item) = list(&args[0])?;
    Ok(own_call("list_item", vec![array, from_one(&args[0], &args[1])?], item))
}

pub fn slice(args: &[Expr]) -> Result<Expr> {
    let (array, item) = list(&args[0])?;
    let [first, last] = [1, 2].map(|at| from_one(&args[0], &args[at]));
    Ok(own_call("list_slice", vec![array, first?, last?], list_type(item)))
}

/// `(array [, dimension])`. An empty array has no dimension, and so no length in one.
pub fn length(args: &[Expr]) -> Result<Expr> {
    let length = own_call("list_length", vec![list(&args[0])?.0], Int32);
    let Some(dimension) = args.get(1) else { return Ok(length) };
    let is_first = whole(dimension)?.compare(Comparison::Equal, Expr::integer(1));
    let has_items = length.clone().compare(Comparison::Greater, Expr::integer(0));
    Ok(Expr::case([(Expr::all_of([is_first, has_items]), length)], Expr::null(Int32)))
}

pub fn has(args: &[Expr]) -> Result<Expr> {
    Ok(own_call("list_has", with_items(args)?, Boolean))
}

pub fn position(args: &[Expr]) -> Result<Expr> {
    Ok(own_call("list_position", with_items(args)?, Int32))
}

/// `(array, old [, new])`.
pub fn replace(args: &[Expr]) -> Result<Expr> {
    let args = with_items(args)?;
    let result = args[0].data_type.clone();
    Ok(own_call("list_replace", args, result))
}

/// An array of `item` alone, which takes its type from `array` if it has none.
pub fn one_like(item: &Expr, array: &Expr) -> Result<Expr> {
    match types::item_of(&array.data_type).map(types::canonical) {
        Some(own) if item.data_type.is_null() => list_of(&[Expr::null(own)]),
        Some(own) => list_of(&[beside(item.clone(), &own)?]),
        None => list_of(std::slice::from_ref(item)),
    }
}

/// Two arrays, or an array and an item in either order.
pub fn concat(args: &[Expr]) -> Result<Expr> {
    let as_list = |side: &Expr, other: &Expr| match types::item_of(&side.data_type) {
        Some(_) => list(side),
        None if side.data_type.is_null() => list(&Expr::null(other.data_type.clone())),
        None => list(&one_like(side, other)?),
    };
    let (first, first_item) = as_list(&args[0], &args[1])?;
    let (second, second_item) = as_list(&args[1], &args[0])?;
    let result = list_type(common_type(&first_item, &second_item)?);
    Ok(own_call("list_concat", vec![cast(first, &result)?, cast(second, &result)?], result))
}

/// `(array, separator [, what stands for a NULL])`.
pub fn to_text(args: &[Expr]) -> Result<Expr> {
    let texts = cast(list(&args[0])?.0, &list_type(types::TEXT))?;
    let for_null = args.get(2).map_or(Ok(Expr::null(types::TEXT)), text_argument)?;
    Ok(own_call("join_texts", vec![texts, text_argument(&args[1])?, for_null], types::TEXT))
}

pub fn from_text(args: &[Expr]) -> Result<Expr> {
    let args = args.iter().map(text_argument).collect::<Result<_>>()?;
    Ok(own_call("split_text", args, list_type(types::TEXT)))
}

/// `generate_series(start, stop [, step])`, as an array.
pub fn series(args: &[Expr]) -> Result<Expr> {
    let is_timed = |step: &&Expr| {
        step.data_type == types::INTERVAL
            || quoted(step).is_some_and(|own| own.parse::<f64>().is_err())
    };
    let (ends, step, item) = if let Some(step) = args.get(2).filter(is_timed) {
        let ends = vec![moment(args[0].clone())?, moment(args[1].clone())?];
        let item =
            ends.iter().try_fold(types::TIMESTAMP, |all, end| common_type(&all, &end.data_type))?;
        (ends, cast(step.clone(), &types::INTERVAL)?, item)
    } else {
        let step = args.get(2).cloned().unwrap_or(Expr::integer(1));
        let mut all = unify(vec![args[0].clone(), args[1].clone(), step])?;
        let item =
            common_type(&all[0].data_type, &Int32).ok().filter(|own| types::digits(own).is_some());
        let item = item.ok_or_else(|| {
            Error::invalid("generate_series takes exact numbers, or timestamps and an interval")
        })?;
        let step = cast(all.swap_remove(2), &item)?;
        (all, step, item)
    };
    let args = ends.into_iter().map(|end| cast(end, &item)).chain([Ok(step)]);
    Ok(own_call("series_list", args.collect::<Result<_>>()?, list_type(item.clone())))
}
