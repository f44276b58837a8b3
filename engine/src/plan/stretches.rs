//! A subplan over clustered tables, cut into *stretches*: ranges of the first clustering key.
//!
//! Rows of different stretches never meet in its joins and groups, so each stretch runs alone, as
//! a small plan whose tables stay in the cache. The subplan is right without this note too.

use serde::{Deserialize, Serialize};

use super::{Device, Node, Op};

/// A stored value, ordered as clustering orders it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OrderKey<Text = Vec<u8>> {
    Integer(i128),
    Text(Text),
    Null,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretches {
    /// Where each stretch but the first starts. They ascend.
    pub cuts: Vec<OrderKey>,
    /// For people.
    pub key_name: String,
    pub sorting: Sorting,
}

/// What is left to do for a Sort at the top of the subplan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sorting {
    /// Or there is no Sort.
    EachStretch,
    /// Nothing, if the chunks are read in the order of their keys.
    OrderChunks,
    /// Nothing, since that is the table's own order.
    Nothing,
}

impl OrderKey {
    pub fn borrowed(&self) -> OrderKey<&[u8]> {
        match self {
            OrderKey::Integer(value) => OrderKey::Integer(*value),
            OrderKey::Text(text) => OrderKey::Text(text),
            OrderKey::Null => OrderKey::Null,
        }
    }

    /// The least key above this one.
    pub fn successor(&self) -> Option<OrderKey> {
        match self {
            // No type's values reach the end of 128 bits.
            OrderKey::Integer(value) => Some(OrderKey::Integer(value + 1)),
            OrderKey::Text(text) => Some(OrderKey::Text([text, &[0][..]].concat())),
            OrderKey::Null => None,
        }
    }
}

impl OrderKey<&[u8]> {
    pub fn owned(&self) -> OrderKey {
        match self {
            OrderKey::Integer(value) => OrderKey::Integer(*value),
            OrderKey::Text(text) => OrderKey::Text(text.to_vec()),
            OrderKey::Null => OrderKey::Null,
        }
    }
}

impl Node {
    /// Its stretches, if it can still run in them now that it is placed.
    pub fn in_stretches(&self) -> Option<&Stretches> {
        let is_fit = |node: &Node| node.device == Device::Cpu && node.reads_own_rows();
        self.stretches.as_deref().filter(|_| self.all(&is_fit))
    }

    /// Whether it is a Sort whose input any executor emits in order, on one thread.
    pub fn is_in_table_order(&self) -> bool {
        self.stretches.as_ref().is_some_and(|it| it.sorting == Sorting::Nothing)
            && self.all(&Node::reads_own_rows)
    }

    /// Whether it is a Sort that has nothing to do.
    pub fn is_presorted(&self) -> bool {
        self.is_in_table_order()
            || self.in_stretches().is_some_and(|it| it.sorting == Sorting::OrderChunks)
    }

    fn reads_own_rows(&self) -> bool {
        !matches!(self.op, Op::Shared { .. })
    }

    fn all(&self, holds: &impl Fn(&Node) -> bool) -> bool {
        holds(self) && self.inputs.iter().all(|input| input.all(holds))
    }
}
