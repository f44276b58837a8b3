//! Joins of every kind. The build side is collected and indexed, and probing is a step of the
//! other side's pipeline.
//!
//! A loop join is the same join with no keys, under which every row is a candidate.

mod build;
mod directory;
mod hashed;
mod index;
mod probe;
mod search;

use std::sync::Arc;

use futures::FutureExt;

use self::build::{Collector, JoinTable, Overflow};
use super::data::{Batch, Mask, Vector};
use super::expr::Program;
use super::keys::{KeyCodec, KeyColumn};
use super::pipeline::{Output, Pipeline, Planned, Source, between_pipelines};
use crate::Result;
use crate::exec::{Statement, part};
use crate::monitor::Stage;
use crate::plan::{
    Callee, Class, Comparison, Expr, ExprOp, Field, Join, JoinKey, JoinKind, Node, Var,
};

/// A join, compiled.
struct JoinPlan {
    kind: JoinKind,
    /// The first finds matches. A null-aware Mark has more, which find the pairs that would match
    /// but for a NULL.
    passes: Vec<Pass>,
    /// The build columns that are emitted, or that a condition reads.
    payload: Vec<Var>,
    /// The emitted columns of each side, for padding with NULLs.
    probe_output: Vec<Field>,
    build_output: Vec<Field>,
    estimated_probe_rows: f64,
}

/// One search for pairs of rows with equal keys.
struct Pass {
    probe: Side,
    build: Side,
    codec: KeyCodec,
    /// What a pair must also meet.
    condition: Option<Program>,
}

/// How a pass reads one input.
struct Side {
    keys: Vec<Program>,
    /// Which rows take part, if not all.
    only: Option<Program>,
}

/// The key of each row of a batch.
struct Keys {
    values: Arc<Vector>,
    /// The rows that take part and have no NULL in their key, if not all.
    usable: Option<Mask>,
}

pub fn plan(
    node: &Node,
    join: &Join,
    probe: Planned,
    build: Planned,
    statement: &Arc<Statement>,
) -> Result<Planned> {
    let plan = Arc::new(JoinPlan::new(node, join)?);
    let append = Pipeline::appender(node, statement);
    let (counters, statement) = (statement.nodes.counters(node.id, Stage::Main), statement.clone());
    let (node, partitions) = (part::alone(node), probe.partitions);
    let probe_key = match &join.keys[..] {
        [only] if !plan.emits_unmatched_probe_rows() && plan.passes[0].codec.is_one_integer() => {
            only.probe.clone().unconverted().as_var()
        }
        _ => None,
    };
    let overflow = Arc::new(Overflow {
        node,
        statement: statement.clone(),
        counters: counters.clone(),
        join: Default::default(),
    });
    let open = async move {
        let collect = || Collector::new(&plan, &overflow);
        let collectors = build.open.await?.drain(&statement, &counters, collect).await?;
        let rows = collectors.iter().map(Collector::rows).sum();
        if let Some(spooled) = overflow.join.get().cloned().transpose()? {
            let hand_over =
                |_: &Statement| collectors.into_iter().map(Collector::into_intake).collect();
            let build: Vec<_> = between_pipelines(&statement, &counters, rows, hand_over).await?;
            let probe = Output::new(probe, &overflow.node.inputs[0], &statement, counters);
            let build = build.into_iter().flatten().collect();
            let rows = spooled.finish(build, Arc::new(probe), partitions).await?;
            return Ok(Pipeline::new(Source::foreign(&overflow.node, rows)));
        }
        if rows == 0 && !plan.emits_unmatched_probe_rows() {
            return Ok(Pipeline::new(Source::Nothing));
        }
        let index = move |statement: &Statement| JoinTable::new(plan, collectors, statement);
        let table = between_pipelines(&statement, &counters, rows, index).await?;
        let mut pipeline = probe.open.await?;
        if let Some((var, wanted)) = probe_key.zip(table.key_range()) {
            pipeline.restrict(var, wanted);
        }
        pipeline.fanout = pipeline.fanout.saturating_mul(table.fanout());
        Ok(append(pipeline, Arc::new(table)))
    };
    Ok(Planned { partitions, open: open.boxed() })
}

impl JoinPlan {
    fn new(node: &Node, join: &Join) -> Result<JoinPlan> {
        let (all, residual) = (|| Expr::boolean(true), || join.residual.clone());
        let mut passes = vec![Pass::new(&join.keys, all(), all(), residual())?];
        let mut read = residual();
        if let JoinKind::Mark { null_aware_keys: count @ 1.., .. } = join.kind {
            let (aware, others) = join.keys.split_at(count);
            // Each pass has a NULL in every pair, so a lone key cannot differ.
            let undecided = aware.iter().filter(|_| count > 1).map(equal_unless_null);
            read = Some(Expr::all_of(undecided.chain(residual())));
            let probe_nulls = Expr::any_of(aware.iter().map(|key| key.probe.clone().is_null()));
            let build_nulls = Expr::any_of(aware.iter().map(|key| key.build.clone().is_null()));
            for (probe_rows, build_rows) in [(probe_nulls, all()), (all(), build_nulls)] {
                if probe_rows.as_bool() != Some(false) && build_rows.as_bool() != Some(false) {
                    passes.push(Pass::new(others, probe_rows, build_rows, read.clone())?);
                }
            }
        }
        let is_read = |var| {
            let mentions = |expr: &Expr| expr.any(&|part| part.as_var() == Some(var));
            read.iter().chain(&join.residual).any(mentions)
        };
        let emitted = |input: &Node| -> Vec<Field> {
            input.output.iter().filter_map(|field| node.field(field.var)).cloned().collect()
        };
        let build_vars = node.inputs[1].output.iter().map(|field| field.var);
        Ok(JoinPlan {
            kind: join.kind.clone(),
            passes,
            payload: build_vars.filter(|&var| node.field(var).is_some() || is_read(var)).collect(),
            probe_output: emitted(&node.inputs[0]),
            build_output: emitted(&node.inputs[1]),
            estimated_probe_rows: node.inputs[0].estimated_rows,
        })
    }

    fn emits_pairs(&self) -> bool {
        matches!(self.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full)
    }

    fn emits_unmatched_probe_rows(&self) -> bool {
        matches!(
            self.kind,
            JoinKind::Left | JoinKind::Full | JoinKind::Anti | JoinKind::Mark { .. }
        )
    }

    /// Whether it only asks of each probe row whether it has a match.
    fn tests_existence(&self) -> bool {
        matches!(self.kind, JoinKind::Semi | JoinKind::Anti | JoinKind::Mark { .. })
    }

    /// Whether what it emits depends on which probe rows have a match.
    fn reports_probe_rows(&self) -> bool {
        self.tests_existence() || self.emits_unmatched_probe_rows()
    }

    /// Whether the build rows that it emits after probing are those that matched, if it emits any.
    fn remainder_matched(&self) -> Option<bool> {
        match self.kind {
            JoinKind::BuildSemi => Some(true),
            JoinKind::Right | JoinKind::Full | JoinKind::BuildAnti => Some(false),
            _ => None,
        }
    }
}

fn equal_unless_null(key: &JoinKey) -> Expr {
    let (probe, build) = (key.probe.clone(), key.build.clone());
    let mut equal = probe.clone().compare(Comparison::Equal, build.clone());
    if probe.class() == Class::Opaque {
        equal.op = ExprOp::Call(Callee::Operator("=".to_owned()));
    }
    Expr::any_of([probe.is_null(), build.is_null(), equal])
}

impl Pass {
    fn new(
        keys: &[JoinKey],
        probe_rows: Expr,
        build_rows: Expr,
        condition: Option<Expr>,
    ) -> Result<Pass> {
        let compile = |condition: Option<Expr>| {
            condition.filter(|it| it.as_bool() != Some(true)).as_ref().map(Program::new).transpose()
        };
        let side = |key: fn(&JoinKey) -> &Expr, rows| -> Result<Side> {
            Ok(Side { keys: Program::all(keys.iter().map(key))?, only: compile(Some(rows))? })
        };
        let columns = keys.iter().map(|key| KeyColumn::of_pair(&key.probe, &key.build));
        Ok(Pass {
            probe: side(|key| &key.probe, probe_rows)?,
            build: side(|key| &key.build, build_rows)?,
            codec: KeyCodec::new(columns.collect())?,
            condition: compile(condition)?,
        })
    }
}

impl Side {
    /// Only the `kept` rows take part.
    fn keys(&self, codec: &KeyCodec, batch: &mut Batch, kept: Option<&Mask>) -> Result<Keys> {
        let columns = Program::run_all(&self.keys, batch)?;
        let only = self.only.as_ref().map(|only| only.holds(batch)).transpose()?;
        let masks = columns.iter().map(|column| column.valid.as_ref()).chain([only.as_ref(), kept]);
        Ok(Keys { usable: Mask::common(masks), values: codec.encode(&columns, batch.rows())? })
    }
}
