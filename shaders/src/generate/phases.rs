//! Cuts a pipeline's steps into phases.
//!
//! Invariant: the cut depends only on the pipeline's shape, never on an estimate, so other
//! literals give the same kernel.

use std::collections::{HashMap, HashSet};

use super::{arithmetic, cast, reads, text};
use crate::{Expr, Field, Mark, Op, Pipeline, Sink, Var};

/// The most operations to copy 32 times. Compile time grows faster than their number.
const MAX_UNROLLED_OPERATIONS: usize = 64;
/// Each phase recomputes what it needs, which long chains of joins must not do too often.
const MAX_SIEVES: usize = 4;

/// Each names its step.
#[derive(Clone, Copy)]
pub(super) enum Action<'a> {
    /// Computes a value only for its failures.
    Force(usize, Var),
    Test(usize, &'a Expr),
    /// Counts the rows that got this far.
    Count(usize),
    Mark(usize, &'a Mark),
}

pub(super) struct Phase<'a> {
    pub actions: Vec<Action<'a>>,
    pub unrolled: bool,
}

type Definitions<'a> = HashMap<Var, &'a (Field, Expr)>;

impl Action<'_> {
    pub fn step(&self) -> usize {
        match self {
            Action::Force(step, _)
            | Action::Test(step, _)
            | Action::Count(step)
            | Action::Mark(step, ..) => *step,
        }
    }
}

/// The phases that only drop rows, and the actions left for the one that feeds the sink.
pub(super) fn plan<'a>(
    pipeline: &Pipeline<'a>,
    definitions: &Definitions<'a>,
) -> (Vec<Phase<'a>>, Vec<Action<'a>>) {
    let mut actions = Vec::new();
    for (index, &step) in pipeline.steps.iter().enumerate() {
        let fallible = step.defines.iter().filter(|(_, expr)| expr.can_fail());
        actions.extend(fallible.map(|(field, _)| Action::Force(index, field.var)));
        actions.extend(step.conditions.iter().map(|condition| Action::Test(index, condition)));
        actions.extend((!step.conditions.is_empty()).then_some(Action::Count(index)));
        actions.extend(step.marks.iter().map(|mark| Action::Mark(index, mark)));
    }
    let is_count = |action: &Action| matches!(action, Action::Count(_));

    let mut sieves = Vec::new();
    // Only the first conditions see full lanes, where visiting every slot wastes nothing.
    if pipeline.large_scan {
        let mut cost = Cost::default();
        let fits = |action: &&Action| match action {
            Action::Test(_, test) if !test.can_fail() => {
                cost.add(test, definitions);
                !cost.loops && cost.operations <= MAX_UNROLLED_OPERATIONS
            }
            _ => false,
        };
        let tests = actions.iter().take_while(fits).count();
        if tests > 0 {
            let end = tests + usize::from(is_count(&actions[tests]));
            sieves.push(Phase { actions: actions.drain(..end).collect(), unrolled: true });
        }
    }
    // A step that is cheap to repeat gets a phase, so that the next starts from packed lanes.
    while let Some(last) = actions.iter().position(is_count) {
        let mut cost = Cost::default();
        for action in &actions[..last] {
            match action {
                Action::Test(_, test) => cost.add(test, definitions),
                Action::Mark(_, mark) => cost.add(&mark.member, definitions),
                Action::Force(_, var) => cost.add(&definitions[var].1, definitions),
                Action::Count(_) => {}
            }
        }
        if cost.loops || sieves.len() == MAX_SIEVES {
            break;
        }
        sieves.push(Phase { actions: actions.drain(..=last).collect(), unrolled: false });
    }
    // Room in the output is taken a lane at a time, so the survivors must be known first.
    if let (Sink::Append { .. }, Some(last)) = (pipeline.sink, actions.iter().rposition(is_count)) {
        sieves.push(Phase { actions: actions.drain(..=last).collect(), unrolled: false });
    }
    (sieves, actions)
}

#[derive(Default)]
struct Cost {
    operations: usize,
    loops: bool,
    columns: HashSet<Var>,
}

impl Cost {
    fn add(&mut self, expr: &Expr, definitions: &Definitions) {
        expr.walk(&mut |expr| match expr.op {
            Op::Column(var) if self.columns.insert(var) => {
                self.add(&definitions[&var].1, definitions);
            }
            Op::Column(_) | Op::Literal(_) => {}
            _ => {
                self.operations += 1;
                self.loops |= loop_turns(expr) > 0;
            }
        });
    }
}

/// About the most loop turns that this one operation takes.
pub(super) fn loop_turns(expr: &Expr) -> u32 {
    arithmetic::loop_turns(expr)
        + cast::loop_turns(expr)
        + reads::loop_turns(expr)
        + text::loop_turns(expr)
}
