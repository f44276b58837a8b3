//! The node trees of the running statements, and of the last ones to finish.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::NodeTree;

const KEPT_FINISHED: usize = 1000;

#[derive(Default)]
pub struct History(Mutex<Trees>);

#[derive(Default)]
struct Trees {
    by_statement: BTreeMap<u64, Arc<NodeTree>>,
    finished: VecDeque<u64>,
}

impl History {
    pub fn start(&self, statement_id: u64, tree: Arc<NodeTree>) {
        self.0.lock().by_statement.insert(statement_id, tree);
    }

    pub fn finish(&self, statement_id: u64) {
        let mut trees = self.0.lock();
        if trees.by_statement.contains_key(&statement_id) {
            trees.finished.push_back(statement_id);
        }
        if trees.finished.len() > KEPT_FINISHED
            && let Some(oldest) = trees.finished.pop_front()
        {
            trees.by_statement.remove(&oldest);
        }
    }

    pub fn get(&self, statement_id: u64) -> Option<Arc<NodeTree>> {
        self.0.lock().by_statement.get(&statement_id).cloned()
    }

    pub fn all(&self) -> Vec<(u64, Arc<NodeTree>)> {
        self.0.lock().by_statement.iter().map(|(id, tree)| (*id, tree.clone())).collect()
    }
}
