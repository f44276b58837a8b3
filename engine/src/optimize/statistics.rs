//! Answers COUNT, MIN and MAX of a whole table from its statistics, which are exact.

use penstock_storage::Table;

use super::Optimizer;
use crate::plan::{Aggregate, AggregateFunction, Node, Op, ScanSource, Value};
use crate::{Result, table};

impl Optimizer<'_> {
    pub(super) fn answer_from_statistics(&self, node: &mut Node) -> Result<()> {
        node.inputs.iter_mut().try_for_each(|input| self.answer_from_statistics(input))?;
        let (Op::Reduce(reduce), [input]) = (&node.op, node.inputs.as_slice()) else {
            return Ok(());
        };
        let Op::Scan(scan) = &input.op else { return Ok(()) };
        let table = table::find(self.snapshot, &scan.table)?;
        if !reduce.keys.is_empty() || scan.chunks.len() < table.chunks().count() {
            return Ok(());
        }
        let answers = node.output.iter().map(|field| {
            let aggregate =
                reduce.aggregates.iter().find(|aggregate| aggregate.result.var == field.var)?;
            answer(aggregate, input, table)
        });
        if let Some(row) = answers.collect() {
            node.op = Op::Statistics { table: scan.table.clone(), rows: vec![row] };
            node.inputs.clear();
        }
        Ok(())
    }
}

fn answer(aggregate: &Aggregate, input: &Node, table: &Table) -> Option<Value> {
    let (Op::Scan(scan), [argument]) = (&input.op, aggregate.args.as_slice()) else {
        let counts_rows = aggregate.function == AggregateFunction::CountRows;
        return counts_rows.then(|| Value::Int(table.rows().into()));
    };
    let ScanSource::Column(column) = scan.sources[input.position(argument.as_var()?)?] else {
        return None;
    };
    let stats = table.stats(column);
    let end = |pick: fn((i128, i128)) -> i128| {
        argument.class().is_integer().then(|| stats.range.map(pick).map_or(Value::Null, Value::Int))
    };
    match aggregate.function {
        AggregateFunction::Count if !aggregate.distinct => {
            Some(Value::Int((table.rows() - stats.null_count).into()))
        }
        AggregateFunction::Min => end(|(min, _)| min),
        AggregateFunction::Max => end(|(_, max)| max),
        _ => None,
    }
}
