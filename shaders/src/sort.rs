//! Sorting rows, as a list of dispatches of one hand-written kernel.
//!
//! Runs are cut to the rows that are wanted as they merge, so a top-k costs a few passes over its
//! input and then less each time.

use crate::generate::Builder;
use crate::kernel::grid;
use crate::layout::{Argument, KeyCode};
use crate::link::Block;
use crate::{Access, Arithmetic, Class, Expr, Field, Kernel, Memory, Op, Step, TextOp};

/// Finds the first `keep` of `count` rows, both at least one. Each row starts with its key.
#[derive(Clone, Debug)]
pub struct Sort {
    pub rows: Memory,
    pub count: u32,
    pub stride: u32,
    pub key_words: u32,
    pub keep: u32,
}

#[derive(Clone, Debug)]
pub struct SortKey {
    pub value: Argument,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Sort {
    /// Has `step` define columns that, end to end, are one unsigned number that orders rows as
    /// `keys` do. None of them is NULL.
    pub fn key_columns(step: &mut Step, keys: &[SortKey]) -> Vec<Field> {
        let mut columns = Vec::new();
        for SortKey { value: Argument { field, range }, descending, nulls_first } in
            keys.iter().rev()
        {
            let part = |op| Expr::new(Op::Text(op), [field.expr()], Class::I32);
            let ascending = match field.class {
                Class::Text(words) => {
                    let words = (0..words.into()).rev().map(TextOp::OrderedWord);
                    [TextOp::Bytes].into_iter().chain(words).map(part).collect()
                }
                _ => vec![KeyCode::new(*range, false).encode(field.expr())],
            };
            for mut part in ascending {
                if *descending {
                    let class = part.class;
                    part = Expr::literal(-1, class).apply(Arithmetic::Subtract, part, class);
                }
                let part = step.define("key", part).expr().or_else(0);
                columns.push(step.define("key", part));
            }
            if field.nullable {
                let is_null = field.expr().is_null();
                columns.push(
                    step.define("key", if *nulls_first { is_null.negated() } else { is_null }),
                );
            }
        }
        columns
    }

    /// The room that `order` needs: passes go back and forth between its halves.
    pub fn order_words(&self) -> u64 {
        2 * u64::from(self.count)
    }

    /// The kernels to dispatch, in order, with their grids. They share one program, and leave the
    /// numbers of the first rows at the start of `order`.
    pub fn dispatches(&self, order: &Memory) -> Vec<(Kernel, [u32; 2])> {
        let passes = self.count.next_power_of_two().ilog2().max(1);
        let dispatch = |pass: u32| {
            let (run_rows, output) = (1 << pass, (passes - 1 - pass) % 2 * self.count);
            let mut builder = Builder::default();
            builder.bind_as("rows".into(), &self.rows, Access::Read);
            builder.bind_as("order".into(), order, Access::Write);
            for (name, value) in [
                ("count", self.count),
                ("stride", self.stride),
                ("key_words", self.key_words),
                ("keep", self.keep),
                ("run_rows", run_rows),
                ("input", self.count - output),
                ("output", output),
            ] {
                builder.fixed_parameter(name, value);
            }
            let entries = self.count.div_ceil(run_rows) * self.keep.min(run_rows);
            (builder.finish(Block::Merge), grid(entries.min(self.count)))
        };
        (0..passes).map(dispatch).collect()
    }
}
