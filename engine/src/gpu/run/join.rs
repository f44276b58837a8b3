//! A join's probe side, for every kind.
//!
//! A probe that yields at most one row for each fuses into its pipeline. Any other counts each
//! row's matches, sums the counts, and goes through the pairs in bounded batches: see
//! [`Expansion`]. Rows that are emitted for having or lacking a match are told by *marks*, a
//! bitmap that the matching pairs set and a later pass reads.

use std::sync::Arc;

use penstock_shaders::{Arithmetic, Class, Expr, Field, Items, Memory, Op, PrefixSum, Step};

use super::collect::Rows;
use super::feed::{Booking, Discard, Sink, Stage};
use super::join_table::{JoinTable, Needs};
use super::part::Part;
use super::{Pipeline, Run, Source, null_aware, translate};
use crate::monitor::{self, Counters};
use crate::plan::{self, Join, JoinKind, Node};
use crate::{Error, Result};

/// What a kind of join emits.
#[derive(Clone, Copy)]
struct Emits {
    pairs: bool,
    probe_rows: Option<Which>,
    build_rows: Option<Which>,
}

/// Which of one side's rows are emitted on their own.
#[derive(Clone, Copy, PartialEq)]
enum Which {
    Matched,
    Unmatched,
    /// All, with this column to say which are matched.
    Marked(plan::Var),
    /// The same, as IN says it: NULL where a NULL key might have matched.
    MarkedAsIn(plan::Var),
}

/// One join, once its table is built.
struct Probe {
    emits: Emits,
    table: JoinTable,
    residual: Option<Expr>,
    /// The marks of the build side, and the payload column that they go by; if none, the slot.
    build_marks: Option<(Memory, Option<Field>)>,
    output: Vec<Field>,
    estimated_rows: f64,
    counters: Arc<Counters>,
    /// A later step emits the node's rows.
    is_partial: bool,
}

/// Turns probe rows, each with its run of matches, into the join's rows.
pub struct Expansion {
    probe: Arc<Probe>,
    first_match: Field,
    matches: Field,
}

impl Emits {
    fn of(kind: &JoinKind) -> Emits {
        use Which::{Marked, MarkedAsIn, Matched, Unmatched};
        let (pairs, probe_rows, build_rows) = match kind {
            JoinKind::Inner => (true, None, None),
            JoinKind::Left => (true, Some(Unmatched), None),
            JoinKind::Right => (true, None, Some(Unmatched)),
            JoinKind::Full => (true, Some(Unmatched), Some(Unmatched)),
            JoinKind::Semi => (false, Some(Matched), None),
            JoinKind::Anti => (false, Some(Unmatched), None),
            JoinKind::Mark { mark, null_aware_keys: 0 } => (false, Some(Marked(*mark)), None),
            JoinKind::Mark { mark, .. } => (false, Some(MarkedAsIn(*mark)), None),
            JoinKind::BuildSemi => (false, None, Some(Matched)),
            JoinKind::BuildAnti => (false, None, Some(Unmatched)),
        };
        Emits { pairs, probe_rows, build_rows }
    }

    /// Whether a probe row without a match is of no further interest.
    fn drops_misses(self) -> bool {
        matches!(self.probe_rows, None | Some(Which::Matched))
    }
}

impl Which {
    /// Has `step` keep these rows. `matched` is true for a row with a match, else false or NULL;
    /// for [`Which::MarkedAsIn`] it is the mark itself.
    fn select(self, step: &mut Step, matched: Expr) {
        let truth = |value: bool| Expr::literal(value, Class::Bool);
        match self {
            Which::Matched => step.conditions.push(matched),
            Which::Unmatched => step.conditions.push(matched.choose(truth(false), truth(true))),
            Which::Marked(mark) | Which::MarkedAsIn(mark) => {
                let value = match self {
                    Which::Marked(_) => matched.choose(truth(true), truth(false)),
                    _ => matched,
                };
                let field = Field { var: translate::var(mark), ..Field::of("mark", &value) };
                step.defines.push((field, value));
            }
        }
    }
}

impl Run<'_> {
    pub(super) fn join<'n>(&self, node: &'n Node, join: &Join) -> Result<Pipeline<'n>> {
        let emits = Emits::of(&join.kind);
        let mut in_residual = Vec::new();
        join.residual
            .iter()
            .for_each(|residual| residual.for_each_var(&mut |var| in_residual.push(var)));
        let is_output = |field: &&plan::Field| node.field(field.var).is_some();
        let is_wanted = |field: &&plan::Field| is_output(field) || in_residual.contains(&field.var);
        let has_text_key = join.keys.iter().any(|key| key.build.class() == plan::Class::Text);
        // An inner join's build key equals its probe key, and need not be stored again.
        let key_of = |field: &plan::Field| {
            let key = join.keys.iter().position(|key| key.build.as_var() == Some(field.var));
            key.filter(|_| join.kind == JoinKind::Inner && !has_text_key)
        };
        let [probe_fields, build_fields] = [0, 1].map(|side| &node.inputs[side].output);

        let pairs = emits.pairs || join.residual.is_some();
        let number = (emits.build_rows.is_some() && pairs)
            .then(|| Field::of("number", &Expr::position(Class::I32)));
        let payload = build_fields.iter().filter(|field| {
            key_of(field).is_none()
                && (in_residual.contains(&field.var) || emits.pairs && is_output(field))
        });
        let needs = Needs {
            payload: payload
                .map(|field| self.translator.field(field))
                .chain(number.clone())
                .collect(),
            kept: self.translator.fields(
                build_fields.iter().filter(|field| emits.build_rows.is_some() && is_output(field)),
            ),
            pairs,
            rows: emits.build_rows.is_some(),
            number,
        };
        let counters = self.counters(node, monitor::Stage::Main);
        let build = || self.blame(&counters, self.join_table(node, join, &needs));
        let (table, mut pipeline) = match has_breaker(&node.inputs[0]) {
            true => self.both(build, || self.pipeline(&node.inputs[0]))?,
            false => (build()?, self.pipeline(&node.inputs[0])?),
        };

        let marked = if pairs { table.build.count } else { table.slots };
        let marks = emits.build_rows.map(|_| self.zeroed("marks", marked.div_ceil(32), &counters));
        let mut step = Step::new("Join");
        let keys = self.join_keys(&mut step, join, |key| &key.probe)?;
        let keys: Vec<Field> = keys.into_iter().map(|key| key.field).collect();
        let mut carried = self.translator.fields(probe_fields.iter().filter(is_wanted));
        for (field, key) in
            build_fields.iter().filter(is_wanted).filter_map(|field| Some((field, key_of(field)?)))
        {
            let field = self.translator.field(field);
            step.defines.push((field.clone(), keys[key].expr().convert(field.class)));
            carried.push(field);
        }
        let mut probe = Probe {
            emits,
            table,
            residual: join
                .residual
                .as_ref()
                .map(|residual| self.translator.expr(residual))
                .transpose()?,
            build_marks: marks.transpose()?.map(|marks| (marks, needs.number)),
            output: self.translator.fields(&node.output),
            estimated_rows: node.estimated_rows,
            counters,
            is_partial: null_aware::is_partial(&join.kind),
        };
        let build_rows = emits.build_rows.map(|which| probe.build_rows(which));
        probe.table.build.release();
        pipeline.stages.extend(Arc::new(probe).stages(
            step,
            &keys,
            carried,
            node.inputs[0].estimated_rows,
        ));

        match build_rows {
            Some(parts) if !emits.pairs => {
                self.drive(&pipeline, None, &mut Discard)?;
                return Ok(Pipeline::new(Source::Device(parts)));
            }
            Some(parts) => pipeline.tails.push((pipeline.stages.len(), parts)),
            None => {}
        }
        Ok(pipeline)
    }
}

/// Whether making the pipeline of `node` runs others.
fn has_breaker(node: &Node) -> bool {
    node.device == plan::Device::Gpu
        && (matches!(
            node.op,
            plan::Op::Join(_)
                | plan::Op::Reduce(_)
                | plan::Op::Sort { .. }
                | plan::Op::Window(_)
                | plan::Op::Shared { .. }
        ) || node.inputs.iter().any(has_breaker))
}

impl Probe {
    /// A stage whose rows are the join's own if `emitted`.
    fn stage(&self, step: Step, emitted: bool) -> Stage {
        let (booking, output) = match emitted {
            true if self.is_partial => (Booking::within(&self.counters), self.output.clone()),
            true => (Booking::emitted(&self.counters), self.output.clone()),
            false => (Booking::within(&self.counters), Vec::new()),
        };
        Stage { booking, ..Stage::new(step, output, self.estimated_rows) }
    }

    /// What the join adds to its probe side's pipeline. `step` has the keys, and `carried` are
    /// the columns known before the table is read that are wanted after.
    fn stages(
        self: Arc<Self>,
        mut step: Step,
        keys: &[Field],
        mut carried: Vec<Field>,
        probe_rows: f64,
    ) -> Vec<Stage> {
        let located = self.table.index.locate(&mut step, keys);
        if self.emits.drops_misses() {
            step.conditions.push(located.found.clone());
        }
        if self.table.has_runs() || self.residual.is_some() && !self.emits.drops_misses() {
            let (first_match, matches) = self.table.matches(&mut step, &located);
            carried.extend([first_match.clone(), matches.clone()]);
            let stage =
                Stage { output: carried, estimated_rows: probe_rows, ..self.stage(step, false) };
            return vec![Stage {
                expansion: Some(Expansion { probe: self, first_match, matches }),
                ..stage
            }];
        }

        let slot = if self.emits.drops_misses() { located.slot } else { located.slot_or_null };
        let payload = self.table.payload(&slot);
        carried.extend(payload.iter().map(|(field, _)| field.clone()));
        step.defines.extend(payload);
        if let Some(which) =
            self.emits.probe_rows.filter(|_| !self.emits.pairs && !self.emits.drops_misses())
        {
            let matched = match which {
                Which::MarkedAsIn(_) => self.is_in(&keys[0], located.found),
                _ => located.found,
            };
            which.select(&mut step, matched);
        }
        let mut stages = Vec::new();
        if let Some(residual) = &self.residual {
            let lookup =
                std::mem::replace(&mut step, Step::new("The rest of the join's condition"));
            stages.push(Stage {
                output: carried,
                estimated_rows: probe_rows,
                ..self.stage(lookup, false)
            });
            step.conditions.push(residual.clone());
        }
        if let Some((marks, number)) = &self.build_marks {
            let member = number
                .as_ref()
                .map_or(slot.clone(), |number| Expr { nullable: slot.nullable, ..number.expr() });
            step.mark(marks, member);
        }
        stages.push(self.stage(step, self.emits.pairs || self.emits.probe_rows.is_some()));
        stages
    }

    /// SQL's `key IN (the build side)`. What the build side turned out to hold travels as data.
    fn is_in(&self, key: &Field, found: Expr) -> Expr {
        let (build, truth) = (&self.table.build, |value: bool| Expr::literal(value, Class::Bool));
        let (is_empty, has_no_null) = (build.count + build.null_keys == 0, build.null_keys == 0);
        let is_surely_absent = key.expr().is_null().choose(truth(is_empty), truth(has_no_null));
        found.choose(truth(true), truth(false).only_if(is_surely_absent))
    }

    /// The build rows that the join emits, for when every probe row has left its marks.
    fn build_rows(&self, which: Which) -> Vec<Part> {
        self.table.build.parts(|mut step| {
            if let Some((marks, number)) = &self.build_marks {
                let by_slot =
                    || self.table.index.locate(&mut step, &self.table.build.keys).slot_or_null;
                let member = number.as_ref().map_or_else(by_slot, Field::expr);
                which.select(
                    &mut step,
                    Expr::new(Op::Contains(marks.clone()), [member], Class::Bool),
                );
            }
            self.alone(step)
        })
    }

    /// The stage that emits one side's rows, with NULL for the columns that `step` lacks.
    fn alone(&self, mut step: Step) -> Stage {
        for field in &self.output {
            if !step.defines.iter().any(|(defined, _)| defined.var == field.var) {
                step.defines.push((field.clone(), Expr::new(Op::Null, [], field.class)));
            }
        }
        self.stage(step, true)
    }
}

impl Expansion {
    /// Takes what `rows` join to through `rest` and into `sink`.
    pub(super) fn resume(
        &self,
        run: &Run,
        rows: &Rows,
        rest: &[&Stage],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let probe = &*self.probe;
        let matches =
            rows.layout.columns.iter().find(|column| column.field.var == self.matches.var);
        let offset =
            matches.ok_or_else(|| Error::internal("probe rows lack their matches"))?.offset;
        let (memory, stride) = (rows.memory.clone(), rows.layout.stride);
        // From here on, the column counts the pairs before its row.
        let sum = PrefixSum {
            memory: memory.clone(),
            count: rows.count,
            items: Items::Column { stride, offset },
        };
        let total = run.finish(run.prefix_sum(&sum, &probe.counters)?)?;
        total.check()?;
        let pairs = u64::from(total.completion.data[0]) | u64::from(total.completion.data[1]) << 32;

        let mut step = Step::new("The pairs of a join");
        let pair = Expr::position(Class::I64);
        let search = Op::Search { memory: memory.clone(), stride, offset, rows: rows.count };
        let row = step.define("probe_row", Expr::new(search, [pair.clone()], Class::I32)).expr();
        step.defines.extend(rows.layout.load(&memory, &row));
        let nth = pair.apply(Arithmetic::Subtract, self.matches.expr(), Class::I32);
        let build_row = step
            .define("build_row", self.first_match.expr().apply(Arithmetic::Add, nth, Class::I32));
        step.defines.extend(probe.table.payload(&build_row.expr()));
        step.conditions.extend(probe.residual.clone());
        if let Some((marks, Some(number))) = &probe.build_marks {
            step.mark(marks, number.expr());
        }
        let mut alone = None;
        if let Some(which) = probe.emits.probe_rows {
            let marks = run.zeroed("marks", rows.count.div_ceil(32).into(), &probe.counters)?;
            step.mark(&marks, row);
            let mut step = rows.step();
            which.select(
                &mut step,
                Expr::new(Op::Contains(marks), [Expr::position(Class::I32)], Class::Bool),
            );
            alone = Some(rows.part_under(probe.alone(step)));
        }

        let pairs = [Part::ready(probe.stage(step, probe.emits.pairs), pairs, rows.share)];
        match probe.emits.pairs {
            true => run.feed(&pairs, rest, sink)?,
            false => run.feed(&pairs, &[], &mut Discard)?,
        }
        run.feed(alone.as_slice(), rest, sink)
    }
}
