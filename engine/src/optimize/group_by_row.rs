//! Groups by a table's row id in place of its texts.
//!
//! `GROUP BY c.id, c.name, c.address` then hashes one integer, and fetches the texts once for each
//! group, or only for the groups that a top-k keeps. Unless one of the columns is unique, rows may
//! look alike, and a second Reduce combines their groups.

use penstock_storage::{BLOCK_ROWS, ColumnId, Table};

use super::defer::{Stored, stored_column};
use super::early_reduce::combine;
use super::{Optimizer, wrap};
use crate::monitor::Counters;
use crate::plan::{Aggregate, AggregateFunction, Class, Expr, Field, Gather, Node, Op, Var};
use crate::{Result, table};

/// Proving a column unique is worth reading this many of its rows for each that is grouped.
const PROOF_ROWS_PER_GROUPED_ROW: f64 = 32.0;
/// It takes a bit for each value of the column's range.
const PROOF_BITS_PER_ROW: u128 = 64;

/// A group key that is a stored column.
struct Key {
    /// Its place among the keys, and its name in the input.
    position: usize,
    input: Var,
    class: Class,
    stored: Stored,
}

impl Optimizer<'_> {
    pub(super) fn group_by_rows(&mut self, node: &mut Node) -> Result<()> {
        node.inputs.iter_mut().try_for_each(|input| self.group_by_rows(input))?;
        let Op::Reduce(reduce) = &node.op else { return Ok(()) };
        let stored_key = |(position, (_, key)): (usize, &(Var, Expr))| {
            let input = key.as_var()?;
            Some(Key {
                position,
                input,
                class: key.class(),
                stored: stored_column(&node.inputs[0], input)?,
            })
        };
        let mut keys: Vec<Key> = reduce.keys.iter().enumerate().filter_map(stored_key).collect();
        keys.sort_by_key(|key| key.stored.reading);
        let (mut replaced, mut are_unique) = (Vec::new(), true);
        for keys in keys.chunk_by(|a, b| a.stored.reading == b.stored.reading) {
            let table = table::find(self.snapshot, &keys[0].stored.table)?;
            if self.is_bulky(table, keys)? {
                let repays_proof = table.rows() as f64
                    <= node.inputs[0].estimated_rows * PROOF_ROWS_PER_GROUPED_ROW;
                let is_unique = repays_proof && self.has_unique(table, keys)?;
                // A table that is grouped by itself has a row id for every row.
                if is_unique
                    || reduce.aggregates.iter().all(is_combinable) && has_join(&node.inputs[0])
                {
                    are_unique &= is_unique;
                    replaced.push(keys);
                }
            }
        }
        let second = (!are_unique).then(|| self.second_reduce(node));
        let Op::Reduce(reduce) = &node.op else { return Ok(()) };
        let vars: Vec<Var> = reduce.keys.iter().map(|(var, _)| *var).collect();
        let gathers: Vec<_> =
            replaced.into_iter().map(|keys| self.replace_keys(node, keys, &vars)).collect();
        for (gather, fields) in gathers {
            wrap(node, |groups| groups.under(Op::Gather(gather)));
            node.output.extend(fields);
        }
        if let Some(second) = second {
            wrap(node, |groups| Node { inputs: vec![groups], ..second });
        }
        Ok(())
    }

    /// Gives the columns of a Reduce new names, and returns one that groups them again under the old.
    fn second_reduce(&mut self, first: &mut Node) -> Node {
        let mut second = Node::new(first.op.clone(), Vec::new(), std::mem::take(&mut first.output));
        let (Op::Reduce(parts), Op::Reduce(totals)) = (&mut first.op, &mut second.op) else {
            return second;
        };
        for ((var, key), (_, again)) in parts.keys.iter_mut().zip(&mut totals.keys) {
            let field = Field::of(self.vars.fresh(), "key", key);
            (*var, *again) = (field.var, field.expr());
            first.output.push(field);
        }
        for (part, total) in parts.aggregates.iter_mut().zip(&mut totals.aggregates) {
            part.result.var = self.vars.fresh();
            combine(total, &part.result);
            first.output.push(part.result.clone());
        }
        second
    }

    /// Whether these keys include a text without codes.
    fn is_bulky(&self, table: &Table, keys: &[Key]) -> Result<bool> {
        for key in keys.iter().filter(|key| key.class == Class::Text) {
            if self.tables.dictionary(table, key.stored.column)?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_unique(&self, table: &Table, keys: &[Key]) -> Result<bool> {
        for key in keys.iter().filter(|key| matches!(key.class, Class::I32 | Class::I64)) {
            if self.is_unique(table, key.stored.column)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// True only if the column, of integers of up to 64 bits, has no NULL and no value twice.
    /// The statistics can rule that out, but it takes the values to prove it.
    fn is_unique(&self, table: &Table, column: ColumnId) -> Result<bool> {
        let stats = table.stats(column);
        let Some((min, max)) = stats.range else { return Ok(false) };
        let (rows, span) = (u128::from(table.rows()), max.abs_diff(min) + 1);
        let seems_unique =
            stats.null_count == 0 && stats.distinct.estimate() >= table.rows() / 4 * 3;
        if !seems_unique || !(rows..=rows * PROOF_BITS_PER_ROW).contains(&span) {
            return Ok(false);
        }
        let (mut seen, mut block) = (vec![0_u64; span.div_ceil(64) as usize], [0_i64; BLOCK_ROWS]);
        let unbooked = Counters::default();
        for chunk in table.chunks() {
            let encoded = self.tables.column(chunk, column, &unbooked, &unbooked)?;
            for first_row in (0..encoded.rows).step_by(BLOCK_ROWS) {
                let values = &mut block[..BLOCK_ROWS.min(encoded.rows - first_row)];
                encoded.decode(first_row, values);
                for offset in values.iter().map(|value| value.abs_diff(min as i64) as usize) {
                    seen[offset / 64] |= 1 << (offset % 64);
                }
            }
        }
        Ok(seen.iter().map(|word| u128::from(word.count_ones())).sum::<u128>() == rows)
    }

    /// Makes a Reduce group by the row id of `keys`, and returns what gathers them again. `vars`
    /// are the names of all its keys.
    fn replace_keys(
        &mut self,
        node: &mut Node,
        keys: &[Key],
        vars: &[Var],
    ) -> (Gather, Vec<Field>) {
        let row_id = self.carry_row_id(&mut node.inputs[0], keys[0].input);
        let group = Field { var: self.vars.fresh(), ..row_id.clone() };
        let is_replaced = |var: Var| keys.iter().any(|key| vars[key.position] == var);
        if let Op::Reduce(reduce) = &mut node.op {
            reduce.keys.retain(|(var, _)| !is_replaced(*var));
            reduce.keys.push((group.var, row_id.expr()));
        }
        let fields = node.output.extract_if(.., |field| is_replaced(field.var)).collect();
        let columns = keys.iter().map(|key| (vars[key.position], key.stored.column)).collect();
        let gather = Gather { table: keys[0].stored.table.clone(), row_id: group.var, columns };
        node.output.push(group);
        (gather, fields)
    }
}

/// Whether its results for parts of a group cannot fail, and give that for the whole.
fn is_combinable(aggregate: &Aggregate) -> bool {
    let is_plain = !matches!(
        aggregate.function,
        AggregateFunction::WideAverage { .. } | AggregateFunction::Borrowed { .. }
    );
    is_plain && !aggregate.distinct && !aggregate.checked
}

fn has_join(node: &Node) -> bool {
    matches!(node.op, Op::Join(_)) || node.inputs.iter().any(has_join)
}
