//! Packs several integer keys into one, as the digits of a mixed-radix number.

use datafusion::arrow::datatypes::DataType;

use super::{Optimizer, wrap};
use crate::plan::{
    About, Arithmetic, Comparison, Expr, Field, Join, JoinKey, JoinKind, Node, Op, Range, Var,
};

/// Leaves hash tables two bits of a 64-bit word for their own marks.
const MAX_SPAN: u128 = 1 << 62;

/// One key's place in a packed word.
#[derive(Clone, Copy)]
struct Digit {
    /// Which key.
    index: usize,
    /// The value that the digit 0 stands for.
    base: i128,
    radix: i128,
}

/// Deals the keys that have a range into words. Returns those, and the keys that fit none.
fn deal(ranges: impl Iterator<Item = Option<Range>>) -> (Vec<Vec<Digit>>, Vec<usize>) {
    let (mut words, mut loose) = (Vec::<(u128, Vec<Digit>)>::new(), Vec::new());
    for (index, range) in ranges.enumerate() {
        let Some(range) = range.filter(|range| range.span() <= MAX_SPAN) else {
            loose.push(index);
            continue;
        };
        let digit = Digit { index, base: range.min, radix: range.span() as i128 };
        match words.iter_mut().find(|(span, _)| span * range.span() <= MAX_SPAN) {
            Some((span, digits)) => {
                *span *= range.span();
                digits.push(digit);
            }
            None => words.push((range.span(), vec![digit])),
        }
    }
    (words.into_iter().map(|(_, digits)| digits).collect(), loose)
}

fn step(left: Expr, op: Arithmetic, right: i128) -> Expr {
    left.arithmetic(op, Expr::integer(right), DataType::Int64).unconverted()
}

fn pack(digits: &[Digit], offset: impl Fn(&Digit) -> Expr) -> Expr {
    digits[1..].iter().fold(offset(&digits[0]), |high, digit| {
        step(high, Arithmetic::Multiply, digit.radix).arithmetic(
            Arithmetic::Add,
            offset(digit),
            DataType::Int64,
        )
    })
}

impl Optimizer<'_> {
    pub(super) fn pack_keys(&mut self, node: &mut Node) {
        node.inputs.iter_mut().for_each(|input| self.pack_keys(input));
        match &mut node.op {
            Op::Join(join) => pack_join(join),
            Op::Reduce(_) => self.pack_groups(node),
            _ => {}
        }
    }

    fn pack_groups(&mut self, node: &mut Node) {
        let Op::Reduce(reduce) = &mut node.op else { return };
        let keys = std::mem::take(&mut reduce.keys);
        let (words, loose) = deal(keys.iter().map(|(_, key)| group_range(key)));
        reduce.keys.extend(loose.into_iter().map(|index| keys[index].clone()));
        let mut unpacked: Vec<(Field, Expr)> = Vec::new();
        for digits in words {
            if let [only] = digits[..]
                && only.base == 0
                && !keys[only.index].1.facts.nullable
            {
                reduce.keys.push(keys[only.index].clone());
                continue;
            }
            let packed = pack(&digits, |digit| {
                let key = &keys[digit.index].1;
                let offset = step(key.clone(), Arithmetic::Subtract, digit.base);
                // NULL takes the last digit.
                offset.or_else(Expr::literal(
                    crate::plan::Value::Int(digit.radix - 1),
                    DataType::Int64,
                ))
            });
            let word = Field::of(self.vars.fresh(), "keys", &packed);
            let mut place = 1;
            for digit in digits.iter().rev() {
                let (var, key): &(Var, Expr) = &keys[digit.index];
                if let Some(position) = node.output.iter().position(|field| field.var == *var) {
                    let field = node.output.remove(position);
                    let value = unpack(word.expr(), place, digit, key.facts.nullable, &field);
                    unpacked.push((field, value));
                }
                place *= digit.radix;
            }
            reduce.keys.push((word.var, packed));
            node.output.push(word);
        }
        let about = (!unpacked.is_empty())
            .then(|| About::with("computes", "the keys, from their packed form".to_owned()));
        wrap(node, |reduce| reduce.transform(unpacked));
        node.about = about.map(Into::into).or(node.about.take());
    }
}

/// The digits that a group key takes. One that starts near 0 starts there, and needs no offset.
fn group_range(key: &Expr) -> Option<Range> {
    let mut range = key.facts.range?;
    if range.min > 0 && (range.min as u128) <= range.span() / 16 {
        range.min = 0;
    }
    range.max += i128::from(key.facts.nullable);
    Some(range)
}

fn unpack(word: Expr, place: i128, digit: &Digit, nullable: bool, field: &Field) -> Expr {
    let mut offset = step(word, Arithmetic::Divide, place);
    if offset.range().max >= digit.radix {
        offset = step(offset, Arithmetic::Remainder, digit.radix);
    }
    let data_type = field.data_type.clone();
    let base = Expr::integer(digit.base);
    let mut value = Expr::new(
        crate::plan::ExprOp::Arithmetic(Arithmetic::Add),
        vec![offset.clone(), base],
        data_type.clone(),
    );
    // The digit came from such a value, which the ranges alone do not show.
    (value.checked, value.facts.range) = (false, field.facts.range);
    if nullable {
        let is_value = offset.compare(Comparison::NotEqual, Expr::integer(digit.radix - 1));
        value = Expr::case([(is_value, value)], Expr::null(data_type));
    }
    Expr { facts: field.facts.clone(), ..value }
}

fn pack_join(join: &mut Join) {
    let first =
        if let JoinKind::Mark { null_aware_keys, .. } = join.kind { null_aware_keys } else { 0 };
    let keys = join.keys.split_off(first);
    let (words, loose) =
        deal(keys.iter().map(|key| Some(key.probe.facts.range?.union(key.build.facts.range?))));
    for digits in words {
        let side = |pick: fn(&JoinKey) -> &Expr| {
            pack(&digits, |digit| {
                step(pick(&keys[digit.index]).clone(), Arithmetic::Subtract, digit.base)
            })
        };
        join.keys.push(match digits[..] {
            [only] => keys[only.index].clone(),
            _ => JoinKey { probe: side(|key| &key.probe), build: side(|key| &key.build) },
        });
    }
    join.keys.extend(loose.into_iter().map(|index| keys[index].clone()));
}
