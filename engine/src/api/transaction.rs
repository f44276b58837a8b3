//! A statement within its transaction: beginning, committing, savepoints and settings.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_storage::{Change, Transaction};

use super::job::{Job, Outcome};
use super::reuse::{Kept, Key, MAX_PLAN_BYTES, Occasion};
use super::run::Request;
use super::session::{Savepoint, Session, State, Work};
use crate::access;
use crate::plan::Op;
use crate::sql::statements::{Control, Reach};
use crate::sql::{Binder, Command};
use crate::{Error, Result, files};

/// What becomes of the transaction once its statement has succeeded.
enum Ending {
    StaysOpen,
    Commits,
    RollsBack,
}

fn dropped(role: &str) -> Error {
    Error::Denied { role: role.to_owned(), lack: "has been dropped".to_owned() }
}

impl Job {
    /// If the statement is cancelled while it plans, this does not touch `session` again.
    pub async fn run(mut self, request: Request, session: &Mutex<Session>) -> Result<Outcome> {
        let (state, temporary, is_implicit) = {
            let Session { state, temporary, is_implicit, defers_commit, .. } = &mut *session.lock();
            *is_implicit |= *defers_commit && matches!(state, State::Idle);
            let meanwhile = if matches!(state, State::Idle) { State::Idle } else { State::Failed };
            (std::mem::replace(state, meanwhile), temporary.clone(), *is_implicit)
        };
        let (has_begun, has_failed) =
            (!matches!(state, State::Idle), matches!(state, State::Failed));
        let mut work = if let State::Open(work) = state { work } else { self.begin(&temporary)? };
        let mut command = self.bind(&request, &work, false);
        use Control::{Commit, Rollback, RollbackTo};
        if has_failed && !matches!(command, Ok(Command::Control(Commit | Rollback | RollbackTo(_))))
        {
            return Err(Error::TransactionFailed);
        }
        if !has_begun && command.as_ref().is_ok_and(|it| is_implicit || it.may_remove_rows()) {
            let hold = self.within_lock_timeout(self.shared.upkeep.hold()).await?;
            if self.store().snapshot().version() != work.transaction.base().version() {
                work = self.begin(&temporary)?;
                command = self.bind(&request, &work, false);
            }
            work.hold = Some(Arc::new(hold));
        }
        let (command, is_lasting) = (command?, has_begun || is_implicit);
        let consumed = match command.executed() {
            Command::Consume(..) if is_lasting => {
                return Err(Error::invalid(
                    "DELETE_SOURCE_ON_SUCCESS cannot be rolled back, so it cannot run inside a transaction",
                ));
            }
            Command::Consume(_, files) => Some(files.clone()),
            _ => None,
        };
        let mut ending = if is_lasting { Ending::StaysOpen } else { Ending::Commits };
        let mut outcome = match command {
            Command::Control(Commit) if has_failed => {
                session.lock().state = State::Idle;
                return Err(Error::RolledBack);
            }
            Command::Control(control) => {
                self.control(control, &mut work, &mut session.lock(), &mut ending)?;
                Outcome::default()
            }
            command => {
                if let Command::Administer(changes) = &command {
                    work.dropped_roles.extend(changes.iter().filter_map(access::dropped_role));
                }
                self.admit_and_execute(command, &request, &mut work).await?
            }
        };
        match ending {
            Ending::StaysOpen => session.lock().state = State::Open(work),
            Ending::RollsBack => session.lock().state = State::Idle,
            Ending::Commits => {
                session.lock().state = State::Idle;
                self.commit(&work.transaction).await?;
                for role in &work.dropped_roles {
                    self.shared.monitor.forget_role(role, &dropped(role));
                }
                let kept = work.transaction.temporary_tables();
                let dropped =
                    temporary.iter().filter(|old| kept.iter().all(|table| table.id != old.id));
                dropped.for_each(|table| self.shared.forget(table));
                let session = &mut *session.lock();
                (session.temporary, session.choices_to_restore) = (kept, None);
            }
        }
        outcome.notices.extend(self.activity.bulletin.take_notices());
        outcome
            .notices
            .extend(consumed.as_ref().map(files::delete).transpose()?.into_iter().flatten());
        outcome.notices.retain(|_| self.settings.shows_notices);
        Ok(outcome)
    }

    pub fn begin(&self, temporary: &[Arc<penstock_storage::Table>]) -> Result<Work> {
        let transaction = self.store().begin(temporary)?;
        Ok(Work {
            transaction,
            is_read_only: self.settings.is_read_only,
            hold: None,
            dropped_roles: Vec::new(),
        })
    }

    /// Changes nothing, whatever the statement is.
    pub fn bind(&mut self, request: &Request, work: &Work, samples_all: bool) -> Result<Command> {
        if let Some((reason, _)) = self.activity.client.ending.reason() {
            return Err(reason);
        }
        (self.base, self.newest) = (work.transaction.base().clone(), self.store().snapshot());
        if let Some(kept) =
            self.constant_plan.clone().or_else(|| self.find_plan(request, &work.transaction))
        {
            self.activity.tag.get_or_init(|| kept.tag.clone());
            self.activity.fingerprint.get_or_init(|| kept.fingerprint.clone());
            return Ok(Command::Query(kept.plan.clone()));
        }
        let binder = Binder { samples_all, ..self.binder(work.transaction.view()) };
        if !access::exists(&self.newest, binder.user()) {
            return Err(dropped(binder.user()));
        }
        self.activity.planning(|| match request {
            Request::Sql(text, parameters) => Binder { parameters, ..binder }.bind(text),
            Request::Load(name, sources) => binder.new_table(name, &*sources.schema()?),
        })
    }

    /// Whether the statement has a kept plan that is nothing but its few rows. It will then use that.
    pub fn find_constant_plan(&mut self, request: &Request, session: &Session) -> bool {
        let kept = match &session.state {
            State::Idle => self
                .begin(&session.temporary)
                .ok()
                .and_then(|work| self.find_plan(request, &work.transaction)),
            State::Open(work) => self.find_plan(request, &work.transaction),
            State::Failed => None,
        };
        let is_constant = |kept: &Arc<Kept>| {
            kept.tables.is_empty()
                && matches!(&kept.plan.root.op, Op::Values(rows) if rows.len() <= 1)
        };
        self.constant_plan = kept.filter(is_constant);
        self.constant_plan.is_some()
    }

    fn find_plan(&mut self, request: &Request, transaction: &Transaction) -> Option<Arc<Kept>> {
        self.occasion = self.occasion_of(request, transaction);
        self.shared.plans.find(self.occasion.as_ref()?, transaction.base())
    }

    /// `None` unless the statement sees just a commit, whose grants still stand.
    fn occasion_of(&self, request: &Request, transaction: &Transaction) -> Option<Arc<Occasion>> {
        let Request::Sql(sql, parameters) = request else { return None };
        let is_plain = self.settings.reuses_plans
            && sql.len() < MAX_PLAN_BYTES
            && Arc::ptr_eq(transaction.view(), transaction.base());
        let names = is_plain.then(|| transaction.base().names())?;
        (Arc::ptr_eq(transaction.base(), &self.newest) || names == self.newest.names()).then(|| {
            let key = Key {
                role: self.activity.client.user.clone(),
                sql: sql.clone(),
                parameters: parameters.clone(),
            };
            Arc::new(Occasion { key, settings: self.settings.clone(), names })
        })
    }

    fn control(
        &self,
        control: Control,
        work: &mut Work,
        session: &mut Session,
        ending: &mut Ending,
    ) -> Result<()> {
        let is_lasting = matches!(ending, Ending::StaysOpen);
        let is_explicit = is_lasting && !session.is_implicit;
        let notify = |text: &str| self.activity.bulletin.notify(text.to_owned());
        let misplaced = |message: &str, is_open| {
            Err(Error::TransactionState { message: message.to_owned(), is_open })
        };
        let find = |savepoints: &[Savepoint], name: String| {
            savepoints
                .iter()
                .rposition(|it| it.name == name)
                .ok_or(Error::UnknownSavepoint { name })
        };
        match control {
            Control::Begin { .. } if is_explicit => notify("a transaction is already in progress"),
            Control::Begin { is_read_only } => {
                (work.is_read_only, *ending) =
                    (is_read_only.unwrap_or(work.is_read_only), Ending::StaysOpen);
                // What an implicit transaction has already changed may still need the hold.
                work.hold.take_if(|_| work.is_read_only && !work.transaction.has_changes());
                session.is_implicit = false;
            }
            Control::SetTransaction { .. } if !is_lasting => {
                notify("no transaction is in progress")
            }
            Control::Savepoint(_) | Control::Release(_) | Control::RollbackTo(_)
                if !is_explicit =>
            {
                return misplaced("a savepoint needs a transaction; write BEGIN first", false);
            }
            Control::SetTransaction { is_read_only: Some(false) } if work.hold.is_none() => {
                return misplaced(
                    "the transaction began as READ ONLY; write BEGIN READ WRITE",
                    true,
                );
            }
            Control::SetTransaction { is_read_only } => {
                work.is_read_only = is_read_only.unwrap_or(work.is_read_only)
            }
            Control::Commit | Control::Rollback => {
                if !is_explicit {
                    notify("no transaction is in progress");
                }
                let commits = matches!(control, Control::Commit);
                *ending = if commits { Ending::Commits } else { Ending::RollsBack };
            }
            Control::Savepoint(name) => session.savepoints.push(Savepoint {
                name,
                statement_id: self.activity.id,
                work: work.clone(),
                choices: session.choices.clone(),
            }),
            Control::Release(name) => session.savepoints.truncate(find(&session.savepoints, name)?),
            Control::RollbackTo(name) => {
                let position = find(&session.savepoints, name)?;
                session.savepoints.truncate(position + 1);
                Savepoint { work: *work, choices: session.choices, .. } =
                    session.savepoints[position].clone();
            }
            Control::Set(assignment)
                if matches!(assignment.reach, Reach::Session | Reach::Transaction) =>
            {
                let inherited =
                    Session { first_choices: session.first_choices.clone(), ..Session::default() };
                session.choose(assignment, &inherited.settings(self.shared.settings()));
                self.shared
                    .adopt_temp_path(&self.settings, &session.settings(self.shared.settings()));
            }
            Control::Set(assignment) if assignment.reach == Reach::Stored && is_lasting => {
                return misplaced(
                    "ALTER SYSTEM cannot be rolled back, so it cannot run inside a transaction",
                    true,
                );
            }
            Control::Set(assignment) => self.shared.change_settings(&assignment, &self.activity)?,
            Control::Discard if is_lasting => {
                return misplaced("DISCARD ALL cannot run inside a transaction", true);
            }
            Control::Discard => {
                session.choices.retain(|choice| choice.setting.name == "database");
                let drops =
                    session.temporary.iter().map(|table| Change::DropTable { table: table.id });
                self.apply(drops.collect(), &mut work.transaction)?;
            }
        }
        Ok(())
    }

    /// Makes the changes, and those to the grants that follow from them.
    pub fn apply(&self, changes: Vec<Change>, transaction: &mut Transaction) -> Result<()> {
        for change in &changes {
            if let Change::Count { table, column, restarts: true, .. } = change {
                self.shared.identities.lock().remove(&(*table, *column));
            }
        }
        let before = transaction.view().clone();
        self.store().apply(transaction, changes.clone())?;
        let following =
            access::consequences(&changes, &before, transaction.view(), &self.activity.client.user);
        if following.is_empty() {
            Ok(())
        } else {
            Ok(self.store().apply(transaction, following)?)
        }
    }

    pub async fn within_lock_timeout<T>(&self, lock: impl Future<Output = T>) -> Result<T> {
        match self.settings.lock_timeout.filter(|_| self.id.is_some()) {
            Some(timeout) => {
                tokio::time::timeout(timeout, lock).await.map_err(|_| Error::LockTimeout)
            }
            None => Ok(lock.await),
        }
    }

    pub async fn commit(&self, transaction: &Transaction) -> Result<()> {
        if !transaction.has_changes() {
            return Ok(());
        }
        let turn = self.within_lock_timeout(self.shared.commits.lock()).await?;
        self.check_keys_against_others(transaction).await?;
        self.activity.cancellation.check()?;
        let before = self.store().snapshot();
        let after = self.store().commit_transaction(transaction)?;
        drop(turn);
        for id in transaction.changed_tables() {
            match (before.table_by_id(id), after.table_by_id(id)) {
                (Some(old), None) => self.shared.forget(old),
                (Some(old), Some(new)) if transaction.takes_chunks_from(id) => {
                    self.shared.forget_replaced(old, new)
                }
                _ => {}
            }
            if self.id.is_some() && self.settings.upkeep && after.table_by_id(id).is_some() {
                self.shared.upkeep.request(&self.shared, id, &self.settings);
            }
        }
        Ok(())
    }
}
