//! What a node does, in words. It is taken down before text becomes codes and keys are packed,
//! since those no longer read as the user wrote them.

use std::fmt::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::print::{Computed, Printer, listed};
use super::{Aggregate, AggregateFunction, Expr, Node, Op, SortKey, TableRef, Var};

/// A computed column is called by its expression, if that is no longer.
const MAX_NAME_BYTES: usize = 60;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    /// Each with its label, such as `keys`.
    pub details: Vec<(String, String)>,
    pub scan: Option<ScanAbout>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScanAbout {
    pub table: TableRef,
    pub chunks_scanned: u64,
    pub chunks_skipped: u64,
    /// The column whose clustering would do most for the scan's conditions.
    pub best_clustering: Option<String>,
    /// Whether those conditions are of a kind that chunks' ranges can answer.
    pub can_skip: bool,
}

impl About {
    pub fn with(label: &str, text: String) -> About {
        let mut about = About::default();
        about.add(label, text);
        about
    }

    pub fn add(&mut self, label: &str, text: String) {
        self.details.extend((!text.is_empty()).then(|| (label.to_owned(), text)));
    }
}

impl Node {
    /// Describes each node that has no description yet.
    pub fn describe_all(&mut self) {
        self.describe_within(&mut Computed::new());
    }

    fn describe_within(&mut self, computed: &mut Computed) {
        self.inputs.iter_mut().for_each(|input| input.describe_within(computed));
        if self.about.is_some() {
            return;
        }
        let scope = (&*self, &*computed);
        let operand = |(var, expr): &(Var, Expr)| {
            (*var, listed(scope, [expr], "", |own, it| own.operand(it)))
        };
        let mut names: Vec<(Var, String)> = match &self.op {
            Op::Transform(columns) => columns.iter().map(operand).collect(),
            Op::Reduce(reduce) => {
                let results = reduce
                    .aggregates
                    .iter()
                    .map(|it| (it.result.var, listed(scope, [it], "", aggregate)));
                reduce.keys.iter().map(operand).chain(results).collect()
            }
            _ => Vec::new(),
        };
        names.retain(|(_, name)| name.len() <= MAX_NAME_BYTES);
        self.about = Some(Arc::new(self.described(computed)));
        computed.extend(names);
    }

    pub fn printed(&self, expr: &Expr) -> String {
        listed((self, &Computed::new()), [expr], "", |own, it| own.expr(it))
    }

    pub fn described(&self, computed: &Computed) -> About {
        let scope = (self, computed);
        let mut about = About::default();
        let sort_key = |own: &mut Printer, key: &SortKey| {
            own.column(key.var)
                .and_then(|()| own.write_str(if key.descending { " DESC" } else { "" }))
        };
        let columns = || listed(scope, &self.output, ", ", |own, field| own.column(field.var));
        match &self.op {
            Op::Scan(_) | Op::Files(_) => about.add("columns", columns()),
            Op::Gather(gather) => about
                .add("columns", listed(scope, &gather.columns, ", ", |own, it| own.column(it.0))),
            Op::Filter(conditions) => about
                .add("predicate", listed(scope, conditions, " AND ", |own, it| own.condition(it))),
            Op::Transform(columns) => {
                about.add("computes", listed(scope, columns, ", ", |own, it| own.expr(&it.1)))
            }
            Op::Join(join) => {
                about.add(
                    "keys",
                    listed(scope, &join.keys, " AND ", |own, key| {
                        own.expr(&key.probe)
                            .and_then(|()| own.write_str(" = "))
                            .and_then(|()| own.expr(&key.build))
                    }),
                );
                about.add("predicate", listed(scope, &join.residual, "", |own, it| own.expr(it)));
            }
            Op::Reduce(reduce) => {
                about.add("keys", listed(scope, &reduce.keys, ", ", |own, it| own.expr(&it.1)));
                about.add("aggregates", listed(scope, &reduce.aggregates, ", ", aggregate));
            }
            Op::Sort { keys, limit } => {
                about.add("order", listed(scope, keys, ", ", sort_key));
                about.add("limit", limit.map(|rows| rows.to_string()).unwrap_or_default());
            }
            Op::Top { skip, fetch } => {
                about.add("limit", fetch.map(|rows| rows.to_string()).unwrap_or_default());
                about.add("offset", if *skip > 0 { skip.to_string() } else { String::new() });
            }
            Op::Window(window) => {
                about.add(
                    "partition",
                    listed(scope, &window.partition, ", ", |own, var| own.column(*var)),
                );
                about.add("order", listed(scope, &window.order, ", ", sort_key));
            }
            _ => {}
        }
        about
    }
}

fn aggregate(printer: &mut Printer, aggregate: &Aggregate) -> std::fmt::Result {
    let name = match &aggregate.function {
        AggregateFunction::CountRows => return printer.write_str("count(*)"),
        AggregateFunction::Count => "count",
        AggregateFunction::Sum => "sum",
        AggregateFunction::Min => "min",
        AggregateFunction::Max => "max",
        AggregateFunction::WideAverage { .. } => "avg",
        AggregateFunction::Borrowed { name, .. } => name,
    };
    printer.write_str(if aggregate.distinct { "distinct " } else { "" })?;
    printer.call(name, &aggregate.args)
}
