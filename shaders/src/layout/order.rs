//! Sort keys, as columns that end to end are one unsigned number, least significant first.
//!
//! Neighbouring keys share a column where their ranges allow, so a sort moves and compares few
//! words. The multipliers are data.

use super::Argument;
use crate::{Arithmetic, Class, Expr, Field, Op, Step, TextOp};

/// A column is an I64 at most, and stays positive.
const MAX_PACKED_BITS: u32 = 63;

#[derive(Clone, Debug)]
pub struct SortKey {
    pub value: Argument,
    pub descending: bool,
    pub nulls_first: bool,
}

/// A part of the number.
struct Code {
    value: Expr,
    /// `None` if it may fill its class, sign and all.
    bits: Option<u32>,
}

/// Has `step` define columns that order rows as `keys` do, and are equal only where all those
/// are. None of them is NULL.
pub fn sort_columns(step: &mut Step, keys: &[SortKey]) -> Vec<Field> {
    let mut columns: Vec<Code> = Vec::new();
    for code in keys.iter().rev().flat_map(SortKey::codes) {
        match (columns.last_mut(), code.bits) {
            (Some(Code { value, bits: Some(used) }), Some(bits))
                if *used + bits <= MAX_PACKED_BITS =>
            {
                let class = if *used + bits <= u32::BITS { Class::I32 } else { Class::I64 };
                let unit = Expr::literal(1_i128 << *used, class);
                // What filled an I32 must not be extended by its sign.
                let low = match value.class < class {
                    true => Expr::new(Op::Unsigned, [value.clone()], class),
                    false => value.clone(),
                };
                let high = code.value.apply(Arithmetic::Multiply, unit, class);
                *value = high.apply(Arithmetic::Add, low, class);
                *used += bits;
            }
            _ => columns.push(code),
        }
    }
    columns.into_iter().map(|code| step.define("key", code.value)).collect()
}

/// A text as unsigned words that order as it does, least significant first. NULL gives NULLs.
pub(super) fn ordered_words(text: &Field, descending: bool) -> Vec<Expr> {
    let words = (0..text.class.words() - 1).rev().map(TextOp::OrderedWord);
    let word = |op| {
        let word = Expr::new(Op::Text(op), [text.expr()], Class::I32);
        if descending { word.complement() } else { word }
    };
    [TextOp::Bytes].into_iter().chain(words).map(word).collect()
}

impl SortKey {
    /// Least significant first.
    fn codes(&self) -> Vec<Code> {
        let SortKey { value: Argument { field, range }, descending, nulls_first } = self;
        let is_null = || field.expr().is_null();
        let or_zero = |value: Expr| match field.nullable {
            true => is_null().choose(Expr::literal(0, value.class), value).never_null(),
            false => value,
        };
        let mut codes: Vec<Code> = if let Class::Text(_) = field.class {
            let words = ordered_words(field, *descending).into_iter();
            words.map(|word| Code { value: or_zero(word), bits: None }).collect()
        } else {
            let (class, end) =
                (Class::holding(range.width()), |end| Expr::literal(end, range.class()));
            let distance = match descending {
                true => end(range.max).apply(Arithmetic::Subtract, field.expr(), class),
                false => field.expr().apply(Arithmetic::Subtract, end(range.min), class),
            };
            let bits = u128::BITS - range.width().leading_zeros();
            let value =
                or_zero(if bits == u64::BITS { distance.convert(Class::I64) } else { distance });
            vec![Code { value, bits: (bits <= MAX_PACKED_BITS).then_some(bits) }]
        };
        if field.nullable {
            let is_late = if *nulls_first { is_null().negated() } else { is_null() };
            codes.push(Code { value: is_late.convert(Class::I32), bits: Some(1) });
        }
        codes
    }
}
