//! Where a row's partition, its peers and its frames lie.

use penstock_shaders::{Class, Expr, Op};

use super::tables::Places;
use super::{Builder, clamp, is_less, minus, number, plus};
use crate::plan::{Exclusion, Frame, FrameBound, Var};
use crate::{Error, Result};

/// Further than any two places are apart.
pub const FAR: i32 = i32::MAX;

/// The places from `first` up to, and without, `end`, which is no less. Both are I32s.
#[derive(Clone)]
pub struct Span {
    pub first: Expr,
    pub end: Expr,
}

/// The runs of peers, which are numbered through all partitions.
#[derive(Clone)]
pub struct Peers {
    starts: Places,
    /// The number of the row's run, and the numbers of its partition's.
    pub run: Expr,
    pub runs: Span,
    pub span: Span,
}

impl Span {
    pub fn length(&self) -> Expr {
        minus(&self.end, self.first.clone())
    }
}

impl Builder<'_> {
    /// The number and the span of the row's run, among those with these `starts`.
    fn run_of(&mut self, title: &str, starts: &Places) -> (Expr, Span) {
        let next = starts.below(plus(&self.place, number(1)));
        let [run, first, end] = self.stage(title, |step| {
            let next = step.define("next", next).expr();
            let run = minus(&next, number(1));
            [run.clone(), starts.nth(run), starts.nth(next)]
        });
        (run, Span { first, end })
    }

    pub(super) fn partition(&mut self) -> Result<Span> {
        let span = match self.partition.take() {
            Some(known) => known,
            None if self.keys[0].is_empty() => Span { first: number(0), end: number(self.rows()) },
            None => self.run_of("The partition", &self.starts(self.keys[0])?).1,
        };
        Ok(self.partition.insert(span).clone())
    }

    pub(super) fn peers(&mut self) -> Result<Peers> {
        if let Some(known) = &self.peers {
            return Ok(known.clone());
        }
        let (partition, starts) = (self.partition()?, self.starts(self.keys[1])?);
        let ((run, span), runs) =
            (self.run_of("The peers", &starts), self.ranks(&starts, &partition));
        Ok(self.peers.insert(Peers { starts, run, runs, span }).clone())
    }

    /// The ranks of those `places` that lie in `span`.
    pub(super) fn ranks(&mut self, places: &Places, span: &Span) -> Span {
        let ends = [&span.first, &span.end].map(|place| places.below(place.clone()));
        let [first, end] = self.stage("Count the places", |_| ends);
        Span { first, end }
    }

    /// The rows of the frame, in order.
    pub(super) fn frame(&mut self, frame: Frame) -> Result<Vec<Span>> {
        if let Some((_, known)) = self.frames.iter().find(|(known, _)| *known == frame) {
            return Ok(known.clone());
        }
        let (first, end) = (self.bound(frame.start, false)?, self.bound(frame.end, true)?);
        let [end] = self.stage("The frame", |_| [is_less(&end, &first).choose(first.clone(), end)]);
        let own = Span { first: self.place.clone(), end: plus(&self.place, number(1)) };
        let (hole, kept) = match frame.exclusion {
            Exclusion::None => (None, None),
            Exclusion::CurrentRow => (Some(own), None),
            Exclusion::Peers => (Some(self.peers()?.span), None),
            Exclusion::Ties => (Some(self.peers()?.span), Some(own)),
        };
        let mut within = |span: Span| {
            let [first, end] = self.stage("What the frame excludes", |step| {
                [span.first, span.end].map(|place| clamp(step, place, &first, &end))
            });
            Span { first, end }
        };
        let spans = match (hole.map(&mut within), kept.map(&mut within)) {
            (None, _) => vec![Span { first, end }],
            (Some(hole), kept) => {
                let (before, after) =
                    (Span { first, end: hole.first }, Span { first: hole.end, end });
                [before].into_iter().chain(kept).chain([after]).collect()
            }
        };
        self.frames.push((frame, spans.clone()));
        Ok(spans)
    }

    /// A frame's first place, or the one past its last.
    fn bound(&mut self, bound: FrameBound, is_end: bool) -> Result<Expr> {
        let partition = self.partition()?;
        let near = |offset: i64| number(offset.clamp((-FAR).into(), FAR.into()));
        let (from, offset, limits, starts) = match bound {
            FrameBound::Partition => {
                return Ok(if is_end { partition.end } else { partition.first });
            }
            FrameBound::Key(value) => return self.search(value, partition, is_end),
            FrameBound::Rows(offset) => (self.place.clone(), near(offset), partition, None),
            FrameBound::RowsIn(offset) => {
                let offset = self.run.translator.field(self.column(offset)?).expr();
                let [offset] = self
                    .stage("An offset", |step| [clamp(step, offset, &number(-FAR), &number(FAR))]);
                (self.place.clone(), offset, partition, None)
            }
            FrameBound::Peers(offset) => {
                let Peers { starts, run, runs, .. } = self.peers()?;
                (run, near(offset), runs, Some(starts))
            }
        };
        let [place] = self.stage("A bound of the frame", |step| {
            let wanted = plus(&plus(&from, number(is_end)).convert(Class::I64), offset);
            let index = clamp(step, wanted, &limits.first, &limits.end);
            [starts.map_or(index.clone(), |starts| starts.nth(index))]
        });
        Ok(place)
    }

    /// The partition's first place whose order key reaches `value`, or if `is_end` passes it.
    fn search(&mut self, value: Var, partition: Span, is_end: bool) -> Result<Expr> {
        let [key] = self.window.order[..] else {
            return Err(Error::internal("a frame by values has no single key"));
        };
        let value = self.column(value)?;
        let magnitude =
            self.column(key.var)?.expr().range().union(value.expr().range()).magnitude();
        // Wide enough that NULL can lie beyond all values.
        let class = Class::holding(magnitude.unsigned_abs() + 2);
        let greatest = i128::MAX >> (128 - 32 * class.words());
        let ascending = |value: Expr| {
            let value = value.convert(class);
            let null = if key.nulls_first { !greatest } else { greatest };
            if key.descending { value.complement() } else { value }.or_else(null)
        };
        let memory = self.items(key.var, [0, self.rows()], ascending)?;
        let args =
            [ascending(self.run.translator.field(value).expr()), partition.first, partition.end];
        let found = Expr::new(Op::Bound { memory, past_equals: is_end }, args, Class::I32);
        let [place] = self.stage("A bound of the frame", |_| [found]);
        Ok(place)
    }
}
