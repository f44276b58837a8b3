//! Window functions, lowered to the few that executors implement.
//!
//! The rest are expressions over these: NTILE, PERCENT_RANK and CUME_DIST of the ranks, LAG and
//! LEAD of a `Pick` from a frame of one row, and averages of a sum and a count.

use serde::{Deserialize, Serialize};

use super::{Aggregate, AggregateFunction, Expr, Field, SortKey, Var};

/// Window functions that share a partitioning and an order. Rows that tie in the order are *peers*.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub partition: Vec<Var>,
    pub order: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowCall {
    pub function: WindowFunction,
    /// Columns. A borrowed aggregate may also have literals.
    pub args: Vec<Expr>,
    pub frame: Frame,
    pub result: Field,
}

/// The first five count rows from the start of the partition, and ignore the frame.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WindowFunction {
    RowNumber,
    /// The row number of the first peer.
    Rank,
    DenseRank,
    /// The row number of the last peer.
    LastRank,
    PartitionRows,
    /// `[value]`: its value in the frame's `nth` row, from 0, or NULL if there is none.
    Pick {
        nth: u64,
        from_end: bool,
        /// Rows whose value is NULL are not counted.
        skip_nulls: bool,
    },
    /// As in an [`Aggregate`], never DISTINCT.
    Aggregate {
        function: AggregateFunction,
        checked: bool,
    },
}

/// The rows from `start` to `end`, both included, that lie in the partition. It may have none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub start: FrameBound,
    pub end: FrameBound,
    pub exclusion: Exclusion,
}

/// Offsets are negative toward the start of the partition.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameBound {
    /// Its first row for a start, and its last for an end.
    Partition,
    Rows(i64),
    /// `Rows`, with the offset in a column that is never NULL.
    RowsIn(Var),
    /// The first or the last row of the run of peers that many runs away.
    Peers(i64),
    /// The first row whose order key does not sort before this column's value, or the last whose
    /// key does not sort after it. There is one order key, and both are integers of any class.
    /// The value is NULL exactly where the key is.
    Key(Var),
}

/// The rows that are taken out of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exclusion {
    None,
    CurrentRow,
    Peers,
    /// The peers, but not the row itself.
    Ties,
}

impl Window {
    /// The order that its rows are put in.
    pub fn sort_keys(&self) -> Vec<SortKey> {
        let ascending = |&var| SortKey { var, descending: false, nulls_first: false };
        self.partition.iter().map(ascending).chain(self.order.iter().copied()).collect()
    }
}

impl Frame {
    pub const WHOLE: Frame = Frame::new(FrameBound::Partition, FrameBound::Partition);

    pub const fn new(start: FrameBound, end: FrameBound) -> Frame {
        Frame { start, end, exclusion: Exclusion::None }
    }

    pub fn columns(mut self) -> impl Iterator<Item = Var> {
        self.columns_mut().map(|var| *var).collect::<Vec<_>>().into_iter()
    }

    pub fn columns_mut(&mut self) -> impl Iterator<Item = &mut Var> {
        [&mut self.start, &mut self.end].into_iter().filter_map(|bound| match bound {
            FrameBound::RowsIn(var) | FrameBound::Key(var) => Some(var),
            _ => None,
        })
    }

    /// False only if every row is in its own frame.
    pub fn may_be_empty(&self) -> bool {
        use FrameBound::{Partition, Peers, Rows};
        !matches!(self.start, Partition | Rows(..=0) | Peers(..=0))
            || !matches!(self.end, Partition | Rows(0..) | Peers(0..))
            || matches!(self.exclusion, Exclusion::CurrentRow | Exclusion::Peers)
    }
}

impl WindowCall {
    pub fn is_ranking(&self) -> bool {
        !matches!(self.function, WindowFunction::Pick { .. } | WindowFunction::Aggregate { .. })
    }

    /// The call as a Reduce would have it, if it is an aggregate.
    pub fn aggregate(&self) -> Option<Aggregate> {
        let WindowFunction::Aggregate { function, checked } = self.function.clone() else {
            return None;
        };
        let (args, result) = (self.args.clone(), self.result.clone());
        Some(Aggregate { function, args, distinct: false, result, checked })
    }
}
