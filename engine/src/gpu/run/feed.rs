//! Fusion: deciding how many stages one kernel takes, and passing rows between kernels.
//!
//! A pipeline is cut only where it must be: at the binding limit, before a join that may yield
//! several rows for one, at a Rechunk, or after every step if `gpuFusion` is off.

use std::sync::Arc;

use penstock_shaders::abi::{MAX_STEPS, RESERVED_BINDINGS};
use penstock_shaders::{self as shaders, Field, Step};

use super::Run;
use super::collect::{Collect, Rows};
use super::join::Expansion;
use super::part::{Origin, Part};
use crate::Result;
use crate::monitor::Counters;

/// Past this many operations a kernel compiles slowly and spills registers.
const MAX_FUSED_OPERATIONS: usize = 1500;

/// One step of a pipeline.
pub struct Stage {
    pub step: Step,
    /// The columns that later stages need, for when the pipeline is cut here.
    pub output: Vec<Field>,
    pub estimated_rows: f64,
    pub booking: Booking,
    /// Takes this stage's rows, and gives the next stage its own.
    pub expansion: Option<Expansion>,
    /// Its rows are written out, so that the next kernel starts from full lanes.
    pub compacts: bool,
}

/// Which counters a stage's work goes to.
#[derive(Clone, Default)]
pub struct Booking {
    /// Is told the kernel's name, and its time if no later stage of the kernel has a node.
    pub node: Option<Arc<Counters>>,
    /// The kernel only prepares a table, and its name would crowd the node's comment.
    pub unnamed: bool,
    /// Count the rows that leave.
    pub emits: Vec<Arc<Counters>>,
    /// Counts the rows that arrive.
    pub sees: Option<Arc<Counters>>,
}

/// Where a pipeline's rows end.
pub trait Sink {
    fn bindings(&self) -> usize;

    /// Whether it is a step of its own when fusion is off.
    fn works(&self) -> bool {
        false
    }

    /// Takes the rows of `parts` through `stages`, which fit one kernel with this sink.
    fn absorb(&mut self, run: &Run, parts: &[Part], stages: &[&Stage]) -> Result<()>;
}

/// For stages that are run only for their marks.
pub struct Discard;

impl Booking {
    /// For work on behalf of `node` whose rows are not counted.
    pub fn within(node: &Arc<Counters>) -> Booking {
        Booking { node: Some(node.clone()), ..Booking::default() }
    }

    /// For the rows that `node` emits.
    pub fn emitted(node: &Arc<Counters>) -> Booking {
        Booking { emits: vec![node.clone()], ..Booking::within(node) }
    }

    pub fn time_only(node: &Arc<Counters>) -> Booking {
        Booking { unnamed: true, ..Booking::within(node) }
    }
}

impl Stage {
    pub fn new(step: Step, output: Vec<Field>, estimated_rows: f64) -> Stage {
        Stage {
            step,
            output,
            estimated_rows,
            booking: Booking::default(),
            expansion: None,
            compacts: false,
        }
    }

    pub fn works(&self) -> bool {
        self.booking.node.is_some()
    }

    pub fn drops_rows(&self) -> bool {
        !self.step.conditions.is_empty()
    }
}

impl Sink for Discard {
    fn bindings(&self) -> usize {
        0
    }

    fn absorb(&mut self, run: &Run, parts: &[Part], stages: &[&Stage]) -> Result<()> {
        run.launch_all(parts, stages, &shaders::Sink::Discard)
    }
}

impl Run<'_> {
    /// The bindings that a kernel's stages and sink share.
    pub(super) fn free_bindings(&self) -> usize {
        self.limits().bindings - RESERVED_BINDINGS
    }

    /// Takes `parts`, whose origins are alike, through `stages` and into `sink`.
    pub(super) fn feed(
        &self,
        parts: &[Part],
        stages: &[&Stage],
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let Some(Part { origin, .. }) = parts.first() else { return Ok(()) };
        let Some(cut) = self.cut(origin, stages, sink) else {
            return sink.absorb(self, parts, stages);
        };
        if cut == 0 && !origin.works() {
            return Err(self.limits().too_large("a table of the statement").into());
        }
        let (fused, rest) = stages.split_at(cut);
        let output = fused.last().map_or(origin.output(), |stage| &stage.output);
        let mut resume = |rows: Rows| match fused.last().and_then(|stage| stage.expansion.as_ref())
        {
            Some(expansion) => expansion.resume(self, &rows, rest, sink),
            None => self.feed(&[rows.part()], rest, sink),
        };
        let mut collect = Collect::new(output, &mut resume);
        if matches!(origin, Origin::Segment(_)) && origin.bindings() >= self.free_bindings() {
            collect.in_groups(self.free_bindings() - 1);
        }
        collect.absorb(self, parts, fused)
    }

    /// How many stages run before their rows are written out; `None` if all reach the sink.
    fn cut(&self, origin: &Origin, stages: &[&Stage], sink: &dyn Sink) -> Option<usize> {
        let max_working = if self.statement.settings.gpu_fusion { usize::MAX } else { 1 };
        let (mut bindings, mut working, mut operations) =
            (origin.bindings(), usize::from(origin.works()), 0);
        for (index, stage) in stages.iter().enumerate() {
            bindings += stage.step.bindings();
            working += usize::from(stage.works());
            operations += stage.step.size();
            // The origin and the sink each take a step too, and a cut takes a binding.
            let fits = bindings < self.free_bindings()
                && working <= max_working
                && index + 2 < MAX_STEPS
                && (index == 0 || operations <= MAX_FUSED_OPERATIONS);
            if !fits || stage.compacts || stage.expansion.is_some() {
                return Some(index + usize::from(fits));
            }
        }
        let fits = bindings + sink.bindings() <= self.free_bindings()
            && working + usize::from(sink.works()) <= max_working;
        (!fits).then_some(stages.len())
    }
}
