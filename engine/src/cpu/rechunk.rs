//! Rechunk: the step that holds sparse batches back until they fill one.

use std::sync::Arc;

use super::data::{BATCH_ROWS, Batch, Marked, Vector};
use super::pipeline::{Operator, Step};
use crate::Result;
use crate::plan::{Class, Node, Var};

pub struct Rechunk {
    columns: Vec<(Var, Class)>,
}

struct Packing {
    rechunk: Arc<Rechunk>,
    parts: Vec<Vec<Arc<Vector>>>,
    rows: usize,
}

impl Rechunk {
    pub fn new(node: &Node) -> Rechunk {
        Rechunk { columns: node.output.iter().map(|field| (field.var, field.class())).collect() }
    }
}

impl Operator for Rechunk {
    fn start(self: Arc<Self>) -> Box<dyn Step> {
        Box::new(Packing { parts: vec![Vec::new(); self.columns.len()], rechunk: self, rows: 0 })
    }

    fn packs_chunks(&self) -> bool {
        true
    }
}

impl Step for Packing {
    fn push(&mut self, marked: Marked) -> Result<Marked> {
        // Its columns can stay encoded until someone reads them.
        if self.rows == 0 && marked.rows() >= BATCH_ROWS / 2 {
            return Ok(marked);
        }
        let mut batch = marked.select();
        for (parts, &(var, class)) in self.parts.iter_mut().zip(&self.rechunk.columns) {
            parts.push(batch.column(var)?.into_class(class).detached());
        }
        self.rows += batch.rows();
        if self.rows >= BATCH_ROWS { self.flush() } else { Ok(Marked::default()) }
    }

    fn flush(&mut self) -> Result<Marked> {
        let mut batch = Batch::new(std::mem::take(&mut self.rows));
        for (parts, &(var, _)) in self.parts.iter_mut().zip(&self.rechunk.columns) {
            if !parts.is_empty() {
                batch.add(var, Vector::concat(&std::mem::take(parts))?);
            }
        }
        Ok(batch.into())
    }
}
