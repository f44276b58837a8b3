//! Grouping and aggregation, in two phases.
//!
//! Each worker first reduces its own rows as far as its cache allows, into *partials*. Those are
//! then partitioned by key, and the workers of the next pipeline each merge a partition and take
//! its groups onward.
//!
//! DISTINCT is one more grouping, by the keys and the argument, whose groups feed the first.

mod fold;
mod groups;
mod merge;
mod partial;
mod result;
mod spooled;

use std::sync::Arc;

use futures::FutureExt;

pub use fold::{Fold, Rows, State};
pub use merge::Merge;
pub use result::Outcome;

use self::groups::Groups;
use self::partial::{Feed, Intake, Partials, Reducer};
use super::data::Vector;
use super::expr::Program;
use super::keys::{KeyCodec, KeyColumn};
use super::pipeline::{Pipeline, Planned, Source, between_pipelines};
use crate::Result;
use crate::exec::Statement;
use crate::memory::Partitioner;
use crate::monitor::{Counters, Stage};
use crate::plan::{Expr, Field, Node, Reduce, Var};

/// What rows are grouped by, what is kept for each group, and what comes of it.
struct Grouping {
    codec: KeyCodec,
    key_vars: Vec<Var>,
    folds: Vec<Fold>,
    outcomes: Vec<Outcome>,
}

/// A Reduce, compiled.
struct ReducePlan {
    grouping: Arc<Grouping>,
    /// Feeds each of `distinct`, and then `grouping` itself unless only they have anything for it.
    intake: Arc<Intake>,
    /// For each list of DISTINCT arguments: its grouping, and how its groups feed the main one.
    distinct: Vec<(Arc<Grouping>, Arc<Intake>)>,
}

pub fn plan(
    node: &Node,
    reduce: &Reduce,
    input: Planned,
    statement: &Arc<Statement>,
) -> Result<Planned> {
    let ReducePlan { grouping, intake, distinct } = ReducePlan::new(reduce)?;
    let partitions =
        if reduce.keys.is_empty() || input.partitions == 1 { 1 } else { statement.threads };
    let (counters, statement) = (statement.nodes.counters(node.id, Stage::Main), statement.clone());
    let open = async move {
        let mut fed = take_in(input.open.await?, &intake, &statement, &counters).await?;
        let mut partials = fed.split_off(distinct.len()).pop().unwrap_or_default();
        for ((values, onward), found) in distinct.into_iter().zip(fed) {
            // These groups are not rows of the node, but their time is its own.
            let inner = Arc::<Counters>::default();
            let groups =
                merged(values, found, statement.threads, &statement, &counters, &inner).await?;
            partials.extend(
                take_in(groups, &onward, &statement, &counters).await?.into_iter().flatten(),
            );
            counters.add_time(inner.read().time);
        }
        merged(grouping, partials, partitions, &statement, &counters, &counters).await
    };
    Ok(Planned { partitions, open: open.boxed() })
}

/// Runs a pipeline into `intake`, and returns the partials of each of its feeds.
async fn take_in(
    pipeline: Pipeline,
    intake: &Arc<Intake>,
    statement: &Arc<Statement>,
    counters: &Arc<Counters>,
) -> Result<Vec<Vec<Partials>>> {
    let mut fed: Vec<_> = intake.feeds.iter().map(|_| Vec::new()).collect();
    for reducer in
        pipeline.drain(statement, counters, || Reducer::new(intake, statement, counters)).await?
    {
        fed.iter_mut().zip(reducer.into_partials()).for_each(|(all, own)| all.push(own));
    }
    Ok(fed)
}

/// The pipeline that starts with the groups of every worker's partials, whose rows go to `emitted`.
async fn merged(
    grouping: Arc<Grouping>,
    mut workers: Vec<Partials>,
    partitions: usize,
    statement: &Arc<Statement>,
    counters: &Arc<Counters>,
    emitted: &Arc<Counters>,
) -> Result<Pipeline> {
    let rows = workers.iter().flat_map(|own| &own.held).map(|partial| partial[0].len()).sum();
    if workers.iter().any(|own| own.partitioner.is_some()) {
        let finish = move |_: &Statement| {
            workers.iter_mut().try_for_each(Partials::spool)?;
            Partitioner::finish(workers.into_iter().filter_map(|own| own.partitioner))
        };
        let piles = between_pipelines(statement, counters, rows, finish).await?;
        let source =
            spooled::source(grouping, piles, partitions, statement, counters, emitted.clone());
        return Ok(Pipeline::new(source));
    }
    let (mut partials, mut reservation) = (Vec::new(), statement.memory.reservation(counters));
    for own in workers {
        partials.extend(own.held);
        reservation.absorb(own.reservation);
    }
    let partition =
        move |statement: &Statement| Merge::new(grouping, partials, reservation, statement);
    let merge = between_pipelines(statement, counters, rows, partition).await?;
    Ok(Pipeline::new(Source::Groups(Arc::new(merge), emitted.clone())))
}

/// The folds that read one stream of rows, and the values that they need of it.
#[derive(Default)]
struct Stream {
    values: Vec<Expr>,
    /// Each fold's place in the grouping, and its arguments' among the values.
    folds: Vec<(usize, Vec<usize>)>,
}

impl Stream {
    /// Each expression's place among the values, which are computed once.
    fn places<'a>(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<usize> {
        let place = |expr: &Expr| {
            let known = self.values.iter().position(|known| known == expr && !expr.is_volatile());
            known.unwrap_or_else(|| {
                self.values.push(expr.clone());
                self.values.len() - 1
            })
        };
        exprs.into_iter().map(place).collect()
    }

    /// The place of `fold` over `args` among `folds`, where it is added unless it is there.
    fn fold(&mut self, folds: &mut Vec<Fold>, fold: Fold, args: &[Expr]) -> usize {
        let args = self.places(args);
        let same = self.folds.iter().find(|(place, known)| folds[*place] == fold && *known == args);
        same.map(|(place, _)| *place).unwrap_or_else(|| {
            self.folds.push((folds.len(), args));
            folds.push(fold);
            folds.len() - 1
        })
    }
}

impl ReducePlan {
    fn new(reduce: &Reduce) -> Result<ReducePlan> {
        let keys: Vec<Expr> = reduce.keys.iter().map(|(_, key)| key.clone()).collect();
        let (mut rows, mut folds, mut outcomes) = (Stream::default(), Vec::new(), Vec::new());
        // The keys and arguments of each DISTINCT grouping, and the stream of its groups.
        let mut sets: Vec<(Vec<Expr>, Stream)> = Vec::new();
        for aggregate in &reduce.aggregates {
            let (mut stream, mut args) = (&mut rows, aggregate.args.clone());
            if aggregate.distinct {
                let columns = [keys.as_slice(), &args].concat();
                args = as_columns(&columns).split_off(keys.len());
                let known = sets.iter().position(|(known, _)| *known == columns);
                let set = known.unwrap_or(sets.len());
                sets.extend(known.is_none().then(|| (columns, Stream::default())));
                stream = &mut sets[set].1;
            }
            let mut add = |fold, args: &[Expr]| stream.fold(&mut folds, fold, args);
            outcomes.push(Outcome::new(aggregate, &args, keys.is_empty(), &mut add)?);
        }
        let key_vars = reduce.keys.iter().map(|(var, _)| *var).collect();
        let grouping = Grouping::new(&keys, key_vars, folds, outcomes)?;
        let key_places = rows.places(&keys);
        let (mut feeds, mut distinct) = (Vec::new(), Vec::new());
        for (columns, mut groups) in sets {
            let vars = (0..columns.len() as u32).map(Var).collect();
            let values = Grouping::new(&columns, vars, Vec::new(), Vec::new())?;
            let places = [key_places.clone(), rows.places(&columns[keys.len()..])].concat();
            feeds.push(Feed { grouping: values.clone(), keys: places, folds: Vec::new() });
            let keys = groups.places(&as_columns(&keys));
            let onward = vec![Feed { grouping: grouping.clone(), keys, folds: groups.folds }];
            distinct.push((
                values,
                Arc::new(Intake { values: Program::all(&groups.values)?, feeds: onward }),
            ));
        }
        if feeds.is_empty() || !rows.folds.is_empty() {
            feeds.push(Feed { grouping: grouping.clone(), keys: key_places, folds: rows.folds });
        }
        let intake = Arc::new(Intake { values: Program::all(&rows.values)?, feeds });
        Ok(ReducePlan { grouping, intake, distinct })
    }
}

/// The values of `exprs` as the keys of a DISTINCT grouping, which names them by position.
fn as_columns(exprs: &[Expr]) -> Vec<Expr> {
    exprs.iter().zip(0..).map(|(expr, place)| Field::of(Var(place), "", expr).expr()).collect()
}

impl Grouping {
    /// The names of the keys, then of the aggregates.
    fn vars(&self) -> impl Iterator<Item = Var> {
        self.key_vars.iter().copied().chain(self.outcomes.iter().map(Outcome::var))
    }

    /// The columns of [`Self::vars`], for one or more groups.
    fn results(&self, groups: Groups) -> Result<Vec<Arc<Vector>>> {
        let values = groups.into_values()?;
        let outcomes = self.outcomes.iter().map(|outcome| outcome.compute(&values[1..]));
        self.codec.decode(values[0].clone())?.into_iter().map(Ok).chain(outcomes).collect()
    }

    fn new(
        keys: &[Expr],
        key_vars: Vec<Var>,
        folds: Vec<Fold>,
        outcomes: Vec<Outcome>,
    ) -> Result<Arc<Self>> {
        let codec = KeyCodec::new(keys.iter().map(KeyColumn::of_group).collect())?;
        Ok(Arc::new(Grouping { codec, key_vars, folds, outcomes }))
    }

    /// The memory for one group of a direct-indexed table, if all its state is plain numbers.
    fn slot_bytes(&self) -> Option<usize> {
        self.folds.iter().map(Fold::state_bytes).chain([Some(1)]).sum()
    }
}
