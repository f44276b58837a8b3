//! How large the parts of a node that spools may be.

use penstock_shaders::abi::RESERVED_BINDINGS;

use super::device_of;
use super::translate::Translator;
use crate::exec::Statement;
use crate::gpu::{TextBounds, support};
use crate::plan::{Expr, Field, Node, Op};
use crate::{Error, Result};

/// The widest exact sum, and a count.
const ACCUMULATOR_WORDS: u64 = 8;
/// The prefix sums or the tree of one window function, for each row.
const WINDOW_CALL_WORDS: u64 = 12;
/// A kernel may read this many tables of one node: an index, runs, a payload and marks.
const TABLES_IN_A_KERNEL: usize = 4;

/// How many rows of its input, or of a join's build side, `node` has room for at present.
pub fn part_rows(node: &Node, statement: &Statement) -> Result<u64> {
    let (gpu, translator) =
        (device_of(statement)?, Translator::new(TextBounds::within(node, statement)));
    // One more for its NULL, or for its being split into digits.
    let words = |expr: &Expr| u64::from(translator.class(expr).words()) + 1;
    let row_words =
        |input: &Node| input.output.iter().map(|field| words(&field.expr())).sum::<u64>();
    // What a row takes in all, and in the largest one table. Hash tables are half empty.
    let (all_words, table_words) = match &node.op {
        Op::Join(join) => {
            let key: u64 = join.keys.iter().map(|key| words(&key.build)).sum();
            let row = row_words(&node.inputs[1]);
            (2 * row + 3 * key + 2, row.max(2 * key))
        }
        Op::Reduce(reduce) => {
            let key: u64 = reduce.keys.iter().map(|(_, key)| words(key)).sum();
            let (mut slot, mut sets) = (key, 0);
            for aggregate in &reduce.aggregates {
                let args: u64 = aggregate.args.iter().map(words).sum();
                slot += args.max(ACCUMULATOR_WORDS) + u64::from(support::exact_words(aggregate));
                sets += if aggregate.distinct { key + args } else { 0 };
            }
            // A table that grows is there twice.
            (4 * (slot + sets), 2 * slot.max(sets))
        }
        Op::Window(window) => {
            let (input, keys) = (&node.inputs[0], window.sort_keys());
            let keys = keys.iter().filter_map(|key| input.field(key.var)).map(Field::expr);
            let row = row_words(input) + keys.map(|key| words(&key)).sum::<u64>();
            let tables = WINDOW_CALL_WORDS * window.calls.len() as u64;
            (2 * row + 4 + tables, row.max(WINDOW_CALL_WORDS))
        }
        _ => return Err(Error::internal("this node has no parts")),
    };
    let limits = gpu.device.limits();
    let pieces = ((limits.bindings - RESERVED_BINDINGS - 2) / TABLES_IN_A_KERNEL).max(1) as u64;
    // Kernels count a text's bytes in 32 bits.
    let bound_words = (pieces * limits.binding_words).min(1 << 30) - 64;
    Ok((gpu.room_bytes() / 4 / all_words).min(bound_words / table_words.max(2)).max(1))
}
