//! The tables over a window's places: sets, prefix sums, trees and sorted keys.

use penstock_shaders::{
    Arithmetic, Class, Comparison, Expr, Field, FloatOp, Items, Memory, Op, PrefixSum, RangeFold,
    Sink, Step, Store,
};

use super::{Builder, clamp, is_less, minus, number, plus};
use crate::Result;
use crate::plan::Var;

/// Some of the places, and the one past the last row: a bitmap with ranks, and a list.
#[derive(Clone)]
pub struct Places {
    bitmap: Memory,
    ranks_word: u32,
    list: Memory,
}

impl Places {
    /// How many are below `place`.
    pub fn below(&self, place: Expr) -> Expr {
        let rank = Op::Rank { memory: self.bitmap.clone(), ranks_word: self.ranks_word };
        Expr::new(rank, [place], Class::I32)
    }

    /// The one that has `rank` below it.
    pub fn nth(&self, rank: Expr) -> Expr {
        item(&self.list, rank, Class::I32)
    }
}

pub fn item(memory: &Memory, index: Expr, class: Class) -> Expr {
    Expr::new(Op::Load { memory: memory.clone(), stride: class.words(), offset: 0 }, [index], class)
}

fn position() -> Expr {
    Expr::position(Class::I32)
}

fn store(memory: &Memory, index: Expr, value: Expr) -> Sink {
    let store =
        Store { memory: memory.clone(), stride: value.class.words(), values: vec![(0, value)] };
    Sink::Scatter { store, row: index }
}

impl Builder<'_> {
    /// The places where `test` is true.
    fn places(&self, test: impl FnOnce(&mut Step, Expr) -> Result<Expr>) -> Result<Places> {
        let (run, rows) = (self.run, self.rows());
        // A rank is asked up to two past the last row.
        let ranks_word = (rows + 2).div_ceil(32);
        let bitmap = run.zeroed("places", 2 * u64::from(ranks_word), &self.counters)?;
        let mut step = Step::new("Mark the places");
        let place = clamp(&mut step, position(), &number(0), &number(rows - 1));
        let is_member = [test(&mut step, place)?, is_less(&number(rows - 1), &position())];
        step.mark(&bitmap, position().only_if(Expr::new(Op::Or, is_member, Class::Bool)));
        self.pass(step, rows + 1, &Sink::Discard)?;
        let sum = PrefixSum {
            memory: bitmap.clone(),
            count: ranks_word,
            items: Items::Bitmap { ranks_word },
        };
        run.defer(run.prefix_sum(&sum, &self.counters)?);

        let list = run.allocate("places", (rows + 1).into())?;
        let places = Places { bitmap, ranks_word, list };
        let mut step = Step::new("List the places");
        step.conditions.push(Expr::new(
            Op::Contains(places.bitmap.clone()),
            [position()],
            Class::Bool,
        ));
        self.pass(step, rows + 1, &store(&places.list, places.below(position()), position()))?;
        Ok(places)
    }

    /// Where each run of rows that are equal in `key` starts.
    pub(super) fn starts(&self, key: &[Field]) -> Result<Places> {
        self.places(|step, place| {
            let is_first = is_less(&place, &number(1));
            let before = is_first.clone().choose(place.clone(), minus(&place, number(1)));
            let [ours, theirs] = [place, before].map(|place| self.sorted.at(step, place));
            let is_key =
                |((field, _), _): &((Field, Expr), _)| key.iter().any(|key| key.var == field.var);
            let differs = |((_, a), (_, b)): ((Field, Expr), (Field, Expr))| {
                a.compare(Comparison::NotEqual, b)
            };
            let changes = ours.into_iter().zip(theirs).filter(is_key).map(differs);
            Ok(Expr::new(Op::Or, changes.chain([is_first]), Class::Bool))
        })
    }

    /// Where `column` is not NULL, unless that is everywhere.
    pub(super) fn present(&mut self, column: Var) -> Result<Option<Places>> {
        if !self.column(column)?.facts.nullable {
            return Ok(None);
        }
        if !self.present.iter().any(|(known, _)| *known == column) {
            let places =
                self.places(|step, place| Ok(self.value_at(step, column, place)?.is_not_null()))?;
            self.present.push((column, places));
        }
        Ok(self
            .present
            .iter()
            .find(|(known, _)| *known == column)
            .map(|(_, places)| places.clone()))
    }

    /// Room for `count` items, of which those from `first` on are `value` of each row's `column`.
    pub(super) fn items(
        &self,
        column: Var,
        [first, count]: [u32; 2],
        value: impl FnOnce(Expr) -> Expr,
    ) -> Result<Memory> {
        let mut step = Step::new("Copy a column in order");
        let value = value(self.value_at(&mut step, column, position())?);
        let memory =
            self.run.allocate("items", u64::from(count) * u64::from(value.class.words()))?;
        self.pass(step, self.rows(), &store(&memory, plus(&position(), number(first)), value))?;
        Ok(memory)
    }

    /// For each place, and the one past the last, an I64: the sum of `word`, read as unsigned, over
    /// the rows before it.
    pub(super) fn prefix_sums(
        &self,
        column: Var,
        word: impl FnOnce(Expr) -> Expr,
    ) -> Result<Memory> {
        // Whatever the last item holds goes into no sum.
        let count = self.rows() + 1;
        let memory = self.items(column, [0, count], |value| word(value).convert(Class::I64))?;
        let sum = PrefixSum {
            memory: memory.clone(),
            count,
            items: Items::Column { stride: 2, offset: 0 },
        };
        self.run.defer(self.run.prefix_sum(&sum, &self.counters)?);
        Ok(memory)
    }

    /// The tree that [`Op::FoldRange`] reads, with a `leaf` of this `class` for each row.
    pub(super) fn tree(
        &self,
        column: Var,
        fold: RangeFold,
        class: Class,
        leaf: impl FnOnce(Expr) -> Expr,
    ) -> Result<Memory> {
        let memory = self.items(column, [self.rows(), 2 * self.rows()], leaf)?;
        // The nodes from `end` on are done, and they are all the children of those from `first`.
        let mut end = self.rows();
        while end > 1 {
            let (first, mut step) = (end.div_ceil(2), Step::new("A level of a tree"));
            let node = step.define("node", plus(&position(), number(first))).expr();
            let [left, right] = [0, 1].map(|side| {
                let child = node.clone().apply(Arithmetic::Multiply, number(2), Class::I32);
                step.define("child", item(&memory, plus(&child, number(side)), class)).expr()
            });
            let value = match fold {
                RangeFold::Greatest => is_less(&left, &right).choose(right, left),
                RangeFold::FloatSum => Expr::new(Op::Float(FloatOp::Add), [left, right], class),
            };
            self.pass(step, end - first, &store(&memory, node, value))?;
            end = first;
        }
        Ok(memory)
    }
}
