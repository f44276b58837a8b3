//! What a statement takes and gives, found by binding it. Nothing runs, and nothing is logged.

use std::sync::{Arc, mpsc as blocking};

use datafusion::arrow::datatypes::{DataType, SchemaRef};

use super::database::Open;
use super::job::{Job, result_schema};
use super::run::{self, Request};
use super::session::{Session, State, Work};
use super::upkeep::check_report;
use crate::files::client::{ClientCopy, CopyTarget};
use crate::monitor::Activity;
use crate::sql::Command;
use crate::sql::parameters::{self, Parameter};
use crate::sql::statements::Control::{Commit, Rollback, RollbackTo};
use crate::sql::statements::{EXCERPT, Explain, Staged, Write};
use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Description {
    pub parameters: Vec<DataType>,
    /// As [`Rows::schema`](crate::Rows::schema) will have them, but for the digits of a NUMERIC that
    /// depend on a parameter's. `None` for a COPY.
    pub columns: Option<SchemaRef>,
    /// Of `COPY ... FROM STDIN`.
    pub copy_target: Option<CopyTarget>,
}

/// Does what only binds, as the session's next statement would. `bind` is told whether the
/// session's transaction has failed.
pub(super) fn examine<T: Send + 'static>(
    database: &Open,
    session: &Session,
    activity: Arc<Activity>,
    bind: impl FnOnce(Job, Work, bool) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (shared, (alive, planner)) = (&database.shared, blocking::channel());
    database.leave_behind(planner);
    let settings = session.settings(shared.settings());
    let mut job = Job::new(shared.clone(), settings, activity.clone(), alive);
    // A stand-in for a parameter must go through binding to find its type.
    job.settings.reuses_plans = false;
    let has_failed = matches!(session.state, State::Failed);
    let work = match &session.state {
        State::Open(work) => work.clone(),
        _ => job.begin(&session.temporary)?,
    };
    job.base = work.transaction.base().clone();
    // Planning needs the deep stack of the pool's threads.
    let planner = run::runtime()?.spawn_blocking(move || bind(job, work, has_failed));
    pollster::block_on(activity.cancellation.or(async { planner.await? }))
}

pub(super) fn describe(
    mut job: Job,
    work: &Work,
    has_failed: bool,
    sql: &str,
    given: &[Parameter],
) -> Result<Description> {
    let bound = parameters::infer(given, |values| {
        match job.bind(&Request::Sql(sql.to_owned(), values.to_vec()), work, false)? {
            // Its clauses are bound only once its source has been read.
            Command::Staged(Staged { shape, then, returning, .. }) => {
                let view = work.transaction.view();
                let excerpt = job.excerpt(view, EXCERPT, &shape, Vec::new())?;
                Ok(Command::Write(Write { returning, ..then(job.binder(&excerpt.snapshot))? }))
            }
            command => Ok(command),
        }
    });
    if has_failed && !matches!(bound, Ok((_, Command::Control(Commit | Rollback | RollbackTo(_)))))
    {
        return Err(Error::TransactionFailed);
    }
    let (parameters, command) = bound?;
    let mut description = Description { parameters, ..Description::default() };
    match (job.activity.copy.get(), command) {
        (Some(ClientCopy::In(target)), _) => description.copy_target = Some(target.clone()),
        (None, Command::Query(plan) | Command::Intervene(_, plan)) => {
            description.columns = Some(result_schema(&plan))
        }
        (None, Command::Write(Write { returning, .. })) => {
            description.columns = returning.map(|returning| result_schema(&returning.model))
        }
        (None, Command::Explain(explain)) => {
            description.columns = Some(result_schema(&Explain::answer(explain.way, Vec::new())))
        }
        (None, Command::Check) => description.columns = Some(result_schema(&check_report([0, 0]))),
        _ => {}
    }
    Ok(description)
}
