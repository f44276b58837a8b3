//! A sort's rows on their way to the host: straight on if they are one run, and otherwise through
//! the host's run merger.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::StreamExt;

use super::{Pipeline, Run, Source};
use crate::cpu::SortOrder;
use crate::memory::{self, Parked, Pile};
use crate::monitor::Stage;
use crate::plan::{Node, SortKey};
use crate::{Result, exec};

impl Run<'_> {
    pub(super) fn download_runs(
        &self,
        node: &Node,
        keys: &[SortKey],
        limit: Option<u64>,
    ) -> Result<()> {
        let (input, statement, mut runs) = (&node.inputs[0], self.statement, Vec::new());
        // A limit seldom needs a merge, so it shows no node for one.
        let counters =
            self.counters(node, if limit.is_none() { Stage::Merge } else { Stage::Download });
        let mut send = |batch: RecordBatch| {
            if limit.is_none() {
                counters.emit(batch.num_rows() as u64, 1);
            }
            self.send(batch)
        };
        self.sort(
            node,
            (keys, limit),
            &self.translator.fields(&input.output),
            &mut |part, is_only| {
                let pipeline = Pipeline::new(Source::Device(vec![part]));
                if is_only {
                    return self.read_out(node, pipeline, node, &mut send);
                }
                let mut run = Pile::default();
                self.read_out(node, pipeline, input, &mut |batch| {
                    let (rows, size_bytes) =
                        (batch.num_rows(), batch.columns().iter().map(memory::size_bytes).sum());
                    let block_rows =
                        memory::block_rows(rows as u64, size_bytes, statement.memory.room_bytes());
                    for first in (0..rows).step_by(block_rows) {
                        let block = batch.slice(first, block_rows.min(rows - first));
                        run.0.push(Parked::new(&block, &statement.memory, &counters)?);
                    }
                    Ok(())
                })?;
                runs.push(run);
                Ok(())
            },
        )?;
        if runs.is_empty() {
            return Ok(());
        }

        counters.note(&format!("{} runs", runs.len()));
        let positions = input.positions(node.output.iter().map(|field| field.var))?;
        let order = Arc::new(SortOrder::new(input, keys)?);
        let merged = memory::merge_runs(runs, order, statement.clone(), counters.clone());
        let mut merged = exec::flow::cut(merged, 0, limit);
        while let Some(batch) = self.runtime.block_on(merged.next()) {
            self.check_wanted()?;
            send(batch?.project(&positions)?)?;
        }
        Ok(())
    }
}
