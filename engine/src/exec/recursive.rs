//! WITH RECURSIVE. The step is lowered anew for each round, on whichever device it was placed, and
//! a round runs only when the rows before it have been taken, so a LIMIT ends an endless query.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};

use super::flow::flow;
use super::seen::Seen;
use super::{BatchStream, Producer, Statement, merged};
use crate::memory::Parked;
use crate::monitor::{Counters, Stage};
use crate::plan::{Node, Op, Var};
use crate::{Error, Result};

struct Recursion {
    id: u32,
    statement: Arc<Statement>,
    step: Arc<Node>,
    round: BatchStream,
    added: Vec<Parked>,
    counters: Arc<Counters>,
    /// Every row so far, unless the query is a UNION ALL.
    seen: Option<Seen>,
    /// New rows that are still to be emitted.
    late: Vec<Parked>,
}

pub(super) fn lower(node: &Node, statement: &Arc<Statement>) -> Result<Arc<dyn Producer>> {
    let (Op::Recursive { id, columns, .. } | Op::LastRound { id, columns }) = &node.op else {
        return Err(Error::internal("not a part of a recursive query"));
    };
    let is_emitted = |var: Var| node.field(var).is_some();
    let positions: Vec<usize> = (0..columns.len()).filter(|at| is_emitted(columns[*at])).collect();
    let (id, schema, running) = (*id, node.schema(), statement.clone());
    let emit = move |rows: RecordBatch| {
        let columns = positions.iter().map(|at| rows.column(*at).clone()).collect();
        super::batch(&schema, columns, rows.num_rows())
    };
    let (&Op::Recursive { distinct, .. }, [start, step]) = (&node.op, node.inputs.as_slice())
    else {
        return Ok(flow(node, statement, 1, move |_| {
            let rows = running.last_rounds.get(&id).cloned().unwrap_or_default();
            let emit = emit.clone();
            stream::iter(rows).map(move |rows| emit(rows.load()?)).boxed()
        }));
    };
    let (start, step) = (super::lower(start, statement)?, Arc::new(step.clone()));
    let counters = statement.nodes.counters(node.id, Stage::Main);
    Ok(flow(node, statement, 1, move |_| {
        let recursion = Recursion {
            id,
            statement: running.clone(),
            step: step.clone(),
            round: merged(start.clone()),
            added: Vec::new(),
            counters: counters.clone(),
            seen: distinct.then(|| Seen::new(&running, &counters)),
            late: Vec::new(),
        };
        let emit = emit.clone();
        stream::try_unfold(recursion, Recursion::next).map(move |rows| emit(rows?)).boxed()
    }))
}

impl Recursion {
    async fn next(mut self) -> Result<Option<(RecordBatch, Recursion)>> {
        loop {
            self.statement.cancellation.check()?;
            if let Some(late) = self.late.pop() {
                return Ok(Some((self.added.push_mut(late).load()?, self)));
            }
            match self.round.try_next().await? {
                Some(rows) => {
                    let rows = match &mut self.seen {
                        Some(seen) => seen.add(rows)?,
                        None => rows,
                    };
                    if rows.num_rows() > 0 {
                        self.added.push(Parked::new(
                            &rows,
                            &self.statement.memory,
                            &self.counters,
                        )?);
                        return Ok(Some((rows, self)));
                    }
                }
                None if let Some(seen) =
                    self.seen.as_mut().filter(|seen| seen.holds_rows_back()) =>
                {
                    (self.round, self.late) = (stream::empty().boxed(), seen.end_round().await?.0);
                }
                None if self.added.is_empty() => return Ok(None),
                None => {
                    let mut round = Statement::clone(&self.statement);
                    round.last_rounds.insert(self.id, std::mem::take(&mut self.added));
                    tokio::task::yield_now().await;
                    self.round = merged(super::lower(&self.step, &Arc::new(round))?);
                }
            }
        }
    }
}
