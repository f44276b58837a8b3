//! Filter and Transform: the steps that only evaluate expressions.

use std::sync::Arc;

use super::data::Marked;
use super::expr::{Effort, Program, conjuncts};
use super::pipeline::{Operator, Step};
use crate::Result;
use crate::plan::{Expr, Var};

pub struct Filter {
    /// Those that cannot fail, then the others in their written order. So whether a statement
    /// fails does not depend on how the first kind happen to be ordered.
    conditions: Vec<Program>,
    infallible: usize,
}

/// One worker's order of the conditions, which follows what each has been rejecting.
struct Filtering {
    filter: Arc<Filter>,
    trials: Vec<Trial>,
    batches: usize,
}

struct Trial {
    condition: usize,
    tried_rows: usize,
    rejected_rows: usize,
}

const BATCHES_PER_ORDERING: usize = 16;

impl Filter {
    pub fn new(conditions: &[Expr]) -> Result<Filter> {
        let mut conditions = conjuncts(conditions)?;
        conditions
            .sort_by_key(|one| if one.effort().can_fail { usize::MAX } else { one.effort().cost });
        Ok(Filter {
            infallible: conditions.partition_point(|one| !one.effort().can_fail),
            conditions,
        })
    }
}

impl Operator for Filter {
    fn start(self: Arc<Self>) -> Box<dyn Step> {
        let trial = |condition| Trial { condition, tried_rows: 0, rejected_rows: 0 };
        let trials = (0..self.conditions.len()).map(trial).collect();
        Box::new(Filtering { filter: self, trials, batches: 0 })
    }
}

impl Step for Filtering {
    fn push(&mut self, mut marked: Marked) -> Result<Marked> {
        self.batches += 1;
        if self.batches.is_multiple_of(BATCHES_PER_ORDERING) {
            self.reorder();
        }
        for trial in &mut self.trials {
            let (condition, tried) = (&self.filter.conditions[trial.condition], marked.rows());
            let (mut batch, kept) =
                marked.select_if(|kept, rows| condition.effort().wants_selection(kept, rows));
            let passed = condition.holds(&mut batch)?.within(kept.as_ref());
            marked = Marked::new(batch, Some(passed));
            trial.tried_rows += tried;
            trial.rejected_rows += tried - marked.rows();
            if marked.rows() == 0 {
                break;
            }
        }
        Ok(marked)
    }
}

impl Filtering {
    /// Puts the least work for each rejected row first, and lets older batches count for less.
    fn reorder(&mut self) {
        let Filter { conditions, infallible } = &*self.filter;
        let price = |trial: &Trial| {
            let work = (conditions[trial.condition].effort().cost + 1) as f64
                * (trial.tried_rows + 2) as f64;
            work / (trial.rejected_rows + 1) as f64
        };
        self.trials[..*infallible].sort_by(|a, b| price(a).total_cmp(&price(b)));
        for trial in &mut self.trials {
            (trial.tried_rows, trial.rejected_rows) =
                (trial.tried_rows / 2, trial.rejected_rows / 2);
        }
    }
}

pub struct Transform {
    columns: Vec<(Var, Program)>,
}

impl Transform {
    pub fn new(columns: &[(Var, Expr)]) -> Result<Transform> {
        let compiled = columns.iter().map(|(var, expr)| Ok((*var, Program::new(expr)?)));
        Ok(Transform { columns: compiled.collect::<Result<_>>()? })
    }
}

impl Operator for Transform {
    fn start(self: Arc<Self>) -> Box<dyn Step> {
        Box::new(self)
    }
}

impl Step for Arc<Transform> {
    fn push(&mut self, marked: Marked) -> Result<Marked> {
        let effort = || Effort::of(self.columns.iter().map(|(_, program)| program), 0);
        let (mut batch, kept) = marked.select_if(|kept, rows| effort().wants_selection(kept, rows));
        for (var, program) in &self.columns {
            let value = program.run(&mut batch)?;
            batch.add(*var, value);
        }
        Ok(Marked::new(batch, kept))
    }
}
