//! From a [`Pipeline`] to a [`Kernel`].
//!
//! A lane's rows go through a few *phases*, each a generated function of one slot that a
//! hand-written loop applies to the survivors of the phase before. A phase computes afresh the
//! values that it needs, so only a mask lives between them.

mod aggregate;
mod arithmetic;
mod builder;
mod cast;
mod float;
mod phases;
mod reads;
mod scalar;
mod sink;
mod text;

use std::collections::HashMap;

pub(crate) use builder::Builder;
use phases::{Action, Phase};

use crate::link::Block;
use crate::tree::{Statement, Symbol, Term, Type};
use crate::{Expr, Field, Kernel, Pipeline, Sink, Var, abi};

/// The most times that a phase lets a row leave between two tests of one step. Compilers nest what
/// follows each exit, and lavapipe silently ignores conditions that are nested over 80 deep.
const MAX_EARLY_EXITS: u32 = 8;

struct Generator<'a> {
    pipeline: &'a Pipeline<'a>,
    code: Builder,
    definitions: HashMap<Var, &'a (Field, Expr)>,
    /// The columns that the current phase has computed.
    values: HashMap<Var, Value>,
    /// What each operation has declared, so that phases share its parameters and variables.
    declared: HashMap<*const Expr, Vec<Term>>,
    /// The bodies of the skeleton's hooks.
    open_tile: Vec<Statement>,
    open_block: Vec<Statement>,
    close_invocation: Vec<Statement>,
    close_tile: Vec<Statement>,
}

/// A value in one row. Under a NULL, `term` is arbitrary.
#[derive(Clone, Debug)]
struct Value {
    term: Term,
    valid: Term,
}

pub fn generate(pipeline: &Pipeline) -> Kernel {
    assert!(pipeline.steps.len() <= abi::MAX_STEPS, "the status has no word for more steps");
    let defines = pipeline.steps.iter().flat_map(|step| &step.defines);
    let mut generator = Generator {
        pipeline,
        code: Builder::default(),
        definitions: defines.map(|definition| (definition.0.var, definition)).collect(),
        values: HashMap::new(),
        declared: HashMap::new(),
        open_tile: Vec::new(),
        open_block: Vec::new(),
        close_invocation: Vec::new(),
        close_tile: Vec::new(),
    };
    generator.run_block();
    let Generator { mut code, open_tile, open_block, close_invocation, close_tile, .. } = generator;
    for (name, arguments, body) in [
        ("open_tile", &["invocation"][..], open_tile),
        ("open_block", &[], open_block),
        ("close_invocation", &[], close_invocation),
        ("close_tile", &["invocation"], close_tile),
    ] {
        code.procedure(name.into(), arguments, |code| body.into_iter().for_each(|s| code.push(s)));
    }
    code.finish(Block::Pipeline)
}

/// The argument of every phase.
fn slot() -> Term {
    Term::named(Type::U32, "slot")
}

impl<'a> Generator<'a> {
    fn run_block(&mut self) {
        let (sieves, last) = phases::plan(self.pipeline, &self.definitions);
        self.code.turns_per_row += sieves.len() as u32 + 1;
        let outer = self.code.open_function();
        let mut live = Term::named(Type::U32, "rows");
        for Phase { mut actions, unrolled } in sieves {
            // The survivors of a whole phase are counted at once.
            let counted = actions.pop_if(|action| matches!(action, Action::Count(_)));
            self.title(&actions);
            let keep = self.sieve(&actions, unrolled);
            let sift = if unrolled { "sift_unrolled" } else { "sift" };
            let sift = self.code.item(Block::Slots, &keep, sift);
            live = self.code.evaluate("live", Term::call(Type::U32, sift, [live]));
            if let Some(Action::Count(step)) = counted {
                self.count(step, Term::call(Type::U32, "countOneBits", [live.clone()]));
            }
        }
        if !(last.is_empty() && matches!(self.pipeline.sink, Sink::Discard)) {
            let consume = self.consumer(&last);
            if matches!(self.pipeline.sink, Sink::Append { .. }) {
                self.code.call("reserve_output", [live.clone()]);
            }
            let each = self.code.item(Block::Slots, &consume, "each");
            self.code.call(each, [live]);
        }
        self.code.close_function(outer, "run_block".into(), &["rows"], None);
    }

    fn title(&mut self, actions: &[Action]) {
        let mut steps: Vec<usize> = actions.iter().map(Action::step).collect();
        steps.dedup();
        for step in steps {
            self.code.push(Statement::Comment(self.pipeline.steps[step].title.clone()));
        }
    }

    /// A function that says whether a row survives `actions`.
    fn sieve(&mut self, actions: &[Action<'a>], unrolled: bool) -> Symbol {
        let (name, outer) = (self.code.fresh("keep"), self.code.open_function());
        self.values.clear();
        // Unrolled code stays free of branches, so that its copies share their loads.
        let kept =
            self.act(actions, if unrolled { 0 } else { MAX_EARLY_EXITS }, Some(false.into()));
        self.code.push(Statement::Return(Some(kept)));
        self.code.close_function(outer, name.clone(), &["slot"], Some(Type::Bool));
        name
    }

    /// A function that takes a row through `actions` and into the sink.
    fn consumer(&mut self, actions: &[Action<'a>]) -> Symbol {
        self.title(actions);
        let (name, outer) = (self.code.fresh("consume"), self.code.open_function());
        self.values.clear();
        self.act(actions, MAX_EARLY_EXITS, None);
        self.sink();
        self.code.close_function(outer, name.clone(), &["slot"], None);
        name
    }

    /// Writes `actions`, and returns whether a row passes the tests that they end with. A row that
    /// fails an earlier one leaves the function with `dropped`.
    fn act(&mut self, actions: &[Action<'a>], mut early_exits: u32, dropped: Option<Term>) -> Term {
        let mut passing = Term::from(true);
        for action in actions {
            let may_stay = matches!(action, Action::Test(..)) && early_exits == 0;
            if !passing.is_true() && !may_stay {
                let failed = std::mem::replace(&mut passing, true.into()).not();
                self.code.when(failed, |code| code.push(Statement::Return(dropped.clone())));
                early_exits = early_exits.saturating_sub(1);
            }
            match action {
                Action::Force(_, var) => drop(self.column(*var)),
                Action::Count(step) => self.count(*step, 1.into()),
                Action::Mark(_, mark) => self.mark(mark),
                Action::Test(_, condition) => {
                    let holds = passing.and(&self.truth(condition, &passing));
                    passing = self.code.bind("passing", holds);
                }
            }
        }
        passing
    }

    fn count(&mut self, step: usize, rows: Term) {
        let kept = self.code.private("kept", Type::U32);
        self.code.push(Statement::Increase(kept.clone(), rows));
        self.report(abi::STATUS_KEPT + step as u32, kept);
    }

    /// Adds each invocation's `count` to a word of the status.
    fn report(&mut self, word: u32, count: Term) {
        self.close_invocation.push(Statement::Call("add_count".into(), vec![word.into(), count]));
    }

    /// The terms that `declare` gives, the first time that `expr` asks.
    fn declare(&mut self, expr: &Expr, declare: impl FnOnce(&mut Self) -> Vec<Term>) -> Vec<Term> {
        let key = std::ptr::from_ref(expr);
        if !self.declared.contains_key(&key) {
            let terms = declare(self);
            self.declared.insert(key, terms);
        }
        self.declared[&key].clone()
    }
}
