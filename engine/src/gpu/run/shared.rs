//! Rows that several nodes of one run read. They are computed once, and stay on the device.

use std::sync::OnceLock;

use hashbrown::HashMap;

use super::collect::Rows;
use super::{Pipeline, Run, Source};
use crate::plan::{Device, Node, Op, Var};
use crate::{Error, Result};

/// By the id of the [`Op::Shared`] nodes that read them.
#[derive(Default)]
pub struct SharedRows(HashMap<u32, (Node, Computed)>);

type Computed = OnceLock<Result<Vec<Rows>>>;

impl SharedRows {
    pub fn add(&mut self, id: u32, plan: Node) {
        self.0.insert(id, (plan, OnceLock::new()));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes over the subplans of the GPU nodes from `node` down.
    pub fn take_from(&mut self, node: &mut Node) {
        if node.device == Device::Gpu {
            node.inputs.iter_mut().for_each(|input| self.take_from(input));
            if let Op::Shared { id, .. } = node.op {
                node.inputs.drain(..).for_each(|plan| self.add(id, plan));
            }
        }
    }
}

impl Run<'_> {
    /// Without `sources`, the reader is no node of the statement's, and keeps the columns' names.
    pub(super) fn shared<'n>(
        &self,
        reader: &Node,
        id: u32,
        sources: Option<&[Var]>,
    ) -> Result<Pipeline<'n>> {
        let (plan, rows) = self
            .shared
            .0
            .get(&id)
            .ok_or_else(|| Error::internal("a shared subplan is elsewhere"))?;
        let fields = self.translator.fields(&plan.output);
        let rows = rows.get_or_init(|| Ok(self.collect_all(&self.pipeline(plan)?, &fields)?.0));
        let parts = rows.as_ref().map_err(Clone::clone)?.iter().map(Rows::part);
        let mut pipeline = Pipeline::new(Source::Device(parts.collect()));
        if let Some(sources) = sources {
            pipeline.stages.push(self.renaming("Shared rows", reader, plan, sources)?);
        }
        Ok(pipeline)
    }
}
