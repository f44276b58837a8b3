//! The operators of a plan.
//!
//! Invariant: a node emits exactly its `output`, in that order. That is any subset of what it
//! computes and what it passes on from its inputs, and may be empty, leaving only a row count.

use std::sync::Arc;

use datafusion::arrow::datatypes::{self as arrow, DataType, SchemaRef};
use penstock_storage::{ChunkId, ColumnId};
use serde::{Deserialize, Serialize};

use super::files::Files;
use super::{About, Class, Expr, ExprOp, Facts, Stretches, Value, Var, Window, types};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// Unique once the plan is placed.
    pub id: NodeId,
    pub op: Op,
    pub inputs: Vec<Node>,
    pub output: Vec<Field>,
    /// A guess, for choosing between plans and for first sizes. Never a bound.
    pub estimated_rows: f64,
    pub device: Device,
    /// Why the node is on the CPU although the statement uses the GPU.
    pub fallback: Option<String>,
    pub about: Option<Arc<About>>,
    pub hint: Hint,
    pub stretches: Option<Arc<Stretches>>,
}

/// What the query's writer has told the optimiser of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hint {
    /// Of a table: its rows, and the share of them that its own conditions keep.
    pub row_count: Option<f64>,
    pub selectivity: Option<f64>,
    /// Of an inner join: it joins just its two inputs, and the second is built.
    pub is_straight: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Device {
    Cpu,
    Gpu,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub var: Var,
    /// For people: a stored column's name or an alias. Not unique, and not safe as source text.
    pub name: String,
    #[serde(with = "types::as_text")]
    pub data_type: DataType,
    pub facts: Facts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    Scan(Scan),
    Files(Files),
    /// Rows of constants, each with a value for every output column.
    Values(Vec<Vec<Value>>),
    /// `Values` that were read from a table's statistics.
    Statistics {
        table: TableRef,
        rows: Vec<Vec<Value>>,
    },
    /// `count` integers from `start`, `step` apart.
    Series {
        start: i64,
        step: i64,
        count: u64,
    },
    /// Keeps the rows for which every condition is true. A condition that can fail sees only
    /// rows that passed all those before it; the others may be tried in any order.
    Filter(Vec<Expr>),
    /// Adds columns, each computed from the input's columns alone.
    Transform(Vec<(Var, Expr)>),
    /// Inputs: the probe side, then the build side.
    Join(Join),
    Reduce(Reduce),
    Gather(Gather),
    /// With a `limit`, only that many first rows are wanted.
    Sort {
        keys: Vec<SortKey>,
        limit: Option<u64>,
    },
    Top {
        skip: u64,
        fetch: Option<u64>,
    },
    Window(Window),
    /// Packs sparse chunks into full ones, and changes no row.
    Rechunk,
    /// For each input, its columns in the order of the output. Their classes may be narrower.
    UnionAll(Vec<Vec<Var>>),
    /// Reads a subplan that is computed once. Of the nodes with one `id`, the first has it as its
    /// input and the others have none. `sources` are its columns, in the order of the output.
    Shared {
        id: u32,
        sources: Vec<Var>,
    },
    /// The input of that number, in the plan for one part of a node that spools.
    Supplied(usize),
    /// Emits each row once for each item of its longest list, and adds the items: `(item, list)`.
    Unnest(Vec<(Var, Var)>),
    /// Inputs: the first rows, then a step that is repeated while it adds any. Both emit all of
    /// `columns`, in their order and classes. With `distinct`, a row is added only once.
    Recursive {
        id: u32,
        distinct: bool,
        columns: Vec<Var>,
    },
    /// Within the step of the `Recursive` with that `id`, the rows that the last round added.
    LastRound {
        id: u32,
        columns: Vec<Var>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableRef {
    pub schema: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub table: TableRef,
    /// In all of the table's chunks.
    pub table_rows: u64,
    /// The chunks that were not skipped, in the table's order.
    pub chunks: Vec<ChunkId>,
    /// Where each output column comes from.
    pub sources: Vec<ScanSource>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScanSource {
    Column(ColumnId),
    /// A text column, as codes of its `table::ColumnDictionary`.
    Codes(ColumnId),
    /// The row's position in the whole table, skipped chunks included.
    RowId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    /// Empty for a loop join. Integer keys that fit 62 bits together arrive packed into one.
    pub keys: Vec<JoinKey>,
    /// Over both inputs. A pair whose keys are equal matches only if this is true too.
    pub residual: Option<Expr>,
}

/// Two integers (of any classes), two texts, or two opaque values of one type.
/// A NULL key matches nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinKey {
    pub probe: Expr,
    pub build: Expr,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    /// Also emits the probe rows without a match.
    Left,
    /// Also emits the build rows without a match.
    Right,
    Full,
    /// Emits each probe row that has a match, once.
    Semi,
    /// Emits each probe row that has none.
    Anti,
    /// Emits each build row that has a match, once.
    BuildSemi,
    /// Emits each build row that has none.
    BuildAnti,
    /// Emits each probe row with a Bool column that says whether it has a match. The first
    /// `null_aware_keys` keys compare as IN does: a row without a match gets NULL if some pair
    /// meets the other keys and the residual, and differs in none of these but by a NULL.
    Mark {
        mark: Var,
        null_aware_keys: usize,
    },
}

/// Without keys it emits exactly one row, even from no input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reduce {
    /// Integers, texts or opaque values; NULLs form a group. Integer keys arrive packed into as
    /// few as fit 62 bits each, and those are never NULL and count from 0.
    pub keys: Vec<(Var, Expr)>,
    pub aggregates: Vec<Aggregate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub function: AggregateFunction,
    pub args: Vec<Expr>,
    /// Each distinct argument counts once in its group.
    pub distinct: bool,
    pub result: Field,
    /// The exact total may fall outside the result type's limit, which is an overflow error.
    pub checked: bool,
}

/// All but `CountRows` and `Borrowed` skip NULLs; `Sum`, `Min`, `Max` and `WideAverage` of
/// nothing are NULL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AggregateFunction {
    CountRows,
    Count,
    /// Of integers, exactly, however large the partial sums grow; or of F64.
    Sum,
    /// Of integers or text.
    Min,
    Max,
    /// The mean of integers whose sum may pass 128 bits, times 10 to the `shift`, rounded half
    /// away from zero. Other averages arrive as a `Sum` and a `Count`.
    WideAverage {
        shift: u8,
    },
    /// One of DataFusion's (see `borrowed::aggregate`). The arguments are the function's own,
    /// then one for each of `order`'s `(descending, nulls_first)`, then the FILTER if `filtered`.
    Borrowed {
        name: String,
        order: Vec<(bool, bool)>,
        filtered: bool,
        ignore_nulls: bool,
    },
}

/// Adds stored columns to rows that carry their row id. A NULL id gives NULLs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gather {
    pub table: TableRef,
    pub row_id: Var,
    pub columns: Vec<(Var, ColumnId)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub var: Var,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Field {
    pub fn class(&self) -> Class {
        self.facts.class(&self.data_type)
    }

    /// The Arrow type that carries this column between producers.
    pub fn carrier(&self) -> DataType {
        self.class().carrier(&self.data_type)
    }

    /// A reference to this column.
    pub fn expr(&self) -> Expr {
        Expr {
            op: ExprOp::Column(self.var),
            args: Vec::new(),
            data_type: self.data_type.clone(),
            facts: self.facts.clone(),
            checked: false,
        }
    }

    /// The column that holds the value of `expr`.
    pub fn of(var: Var, name: impl Into<String>, expr: &Expr) -> Field {
        let (data_type, facts) = (expr.data_type.clone(), expr.facts.clone());
        Field { var, name: name.into(), data_type, facts }
    }
}

impl Node {
    pub fn reads_files(&self) -> bool {
        matches!(self.op, Op::Files(_)) || self.inputs.iter().any(Node::reads_files)
    }

    pub fn field(&self, var: Var) -> Option<&Field> {
        self.output.iter().find(|field| field.var == var)
    }

    /// Where `var` stands in the output.
    pub fn position(&self, var: Var) -> Option<usize> {
        self.output.iter().position(|field| field.var == var)
    }

    pub fn positions(&self, vars: impl Iterator<Item = Var>) -> crate::Result<Vec<usize>> {
        let missing = || crate::Error::internal("a node lacks a column that its consumer reads");
        vars.map(|var| self.position(var).ok_or_else(missing)).collect()
    }

    /// The schema of the batches that this node's producer emits: each column in its carrier.
    pub fn schema(&self) -> SchemaRef {
        let column =
            |field: &Field| arrow::Field::new(format!("c{}", field.var.0), field.carrier(), true);
        Arc::new(arrow::Schema::new(self.output.iter().map(column).collect::<Vec<_>>()))
    }

    /// Calls `visit` for this node and all below it, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        visit(self);
        self.inputs.iter().for_each(|input| input.walk(visit));
    }
}

impl TableRef {
    pub fn is_temporary(&self) -> bool {
        self.schema == penstock_storage::TEMPORARY_SCHEMA
    }

    pub fn of(shape: &penstock_storage::Shape) -> TableRef {
        TableRef { schema: shape.schema.clone(), name: shape.name.clone() }
    }

    pub fn temporary(name: &str) -> TableRef {
        TableRef { schema: penstock_storage::TEMPORARY_SCHEMA.to_owned(), name: name.to_owned() }
    }
}

impl std::fmt::Display for TableRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}
