//! Groups by a table's row id in place of its columns, where one of those is unique.
//!
//! `GROUP BY c.id, c.name, c.address` then hashes one integer, and fetches the texts once for each
//! group, or only for the groups that a top-k keeps.

use penstock_storage::{BLOCK_ROWS, ColumnId, Table};

use super::defer::{Stored, stored_column};
use super::{Optimizer, wrap};
use crate::monitor::Counters;
use crate::plan::{Class, Expr, Field, Gather, Node, Op, Var};
use crate::{Result, table};

/// Reading a column to prove it unique is worth it for a Reduce of one row to this many of its own.
const PROOF_ROWS_PER_GROUPED_ROW: f64 = 32.0;
/// The proof takes a bit for each value of the column's range.
const PROOF_BITS_PER_ROW: u128 = 64;

/// A group key that is a stored column.
struct Key {
    /// Its names above and below the Reduce.
    var: Var,
    input: Var,
    class: Class,
    stored: Stored,
}

impl Optimizer<'_> {
    pub(super) fn group_by_rows(&mut self, node: &mut Node) -> Result<()> {
        node.inputs.iter_mut().try_for_each(|input| self.group_by_rows(input))?;
        let Op::Reduce(reduce) = &node.op else { return Ok(()) };
        let stored_key = |(var, key): &(Var, Expr)| {
            let input = key.as_var()?;
            Some(Key {
                var: *var,
                input,
                class: key.class(),
                stored: stored_column(&node.inputs[0], input)?,
            })
        };
        let mut keys: Vec<Key> = reduce.keys.iter().filter_map(stored_key).collect();
        keys.sort_by_key(|key| key.stored.reading);
        let mut gathers = Vec::new();
        for keys in keys.chunk_by(|a, b| a.stored.reading == b.stored.reading) {
            if self.suits_row_id(keys, node.inputs[0].estimated_rows)? {
                gathers.push(self.replace_keys(node, keys));
            }
        }
        for (gather, fields) in gathers {
            wrap(node, |groups| groups.under(Op::Gather(gather)));
            node.output.extend(fields);
        }
        Ok(())
    }

    /// Whether these keys of one scan include a text without codes, and a unique integer.
    fn suits_row_id(&self, keys: &[Key], grouped_rows: f64) -> Result<bool> {
        let table = table::find(self.snapshot, &keys[0].stored.table)?;
        if table.rows() as f64 > grouped_rows * PROOF_ROWS_PER_GROUPED_ROW {
            return Ok(false);
        }
        let mut is_bulky = false;
        for key in keys.iter().filter(|key| key.class == Class::Text) {
            is_bulky = is_bulky || self.tables.dictionary(table, key.stored.column)?.is_none();
        }
        for key in
            keys.iter().filter(|key| is_bulky && matches!(key.class, Class::I32 | Class::I64))
        {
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

    /// Makes a Reduce group by the row id of `keys`. Returns what gathers them again.
    fn replace_keys(&mut self, node: &mut Node, keys: &[Key]) -> (Gather, Vec<Field>) {
        let row_id = self.carry_row_id(&mut node.inputs[0], keys[0].input);
        let group = Field { var: self.vars.fresh(), ..row_id.clone() };
        let is_replaced = |var: Var| keys.iter().any(|key| key.var == var);
        if let Op::Reduce(reduce) = &mut node.op {
            reduce.keys.retain(|(var, _)| !is_replaced(*var));
            reduce.keys.push((group.var, row_id.expr()));
        }
        let fields = node.output.extract_if(.., |field| is_replaced(field.var)).collect();
        let columns = keys.iter().map(|key| (key.var, key.stored.column)).collect();
        let gather = Gather { table: keys[0].stored.table.clone(), row_id: group.var, columns };
        node.output.push(group);
        (gather, fields)
    }
}
