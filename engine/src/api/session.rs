//! What a connection keeps between statements: its settings, its temporary tables, and its transaction.

use std::sync::Arc;

use penstock_storage::{Table, Transaction};
use tokio::sync::OwnedRwLockReadGuard;

use crate::Settings;
use crate::settings::Setting;
use crate::sql::statements::{Assignment, Reach};

#[derive(Default)]
pub(super) struct Session {
    /// Those given at login, which RESET goes back to.
    pub first_choices: Vec<Choice>,
    pub choices: Vec<Choice>,
    /// Those that it had before the first SET of its transaction.
    pub choices_to_restore: Option<Vec<Choice>>,
    /// As of its last commit.
    pub temporary: Vec<Arc<Table>>,
    pub state: State,
    pub savepoints: Vec<Savepoint>,
    /// Whether a statement outside any transaction begins an implicit one.
    pub defers_commit: bool,
    /// Whether its transaction lasts without a BEGIN.
    pub is_implicit: bool,
}

/// A value that the connection has in place of the database's. The last for a setting counts.
#[derive(Clone)]
pub(super) struct Choice {
    pub setting: &'static Setting,
    pub value: String,
    /// It ends with the transaction.
    pub is_local: bool,
}

#[derive(Default)]
pub(super) enum State {
    /// Each statement is a transaction of its own.
    #[default]
    Idle,
    Open(Work),
    /// A statement of the transaction has failed, or is running and has its [`Work`].
    Failed,
}

#[derive(Clone)]
pub(super) struct Work {
    pub transaction: Transaction,
    pub is_read_only: bool,
    /// Keeps upkeep from moving the rows that the transaction may want to change.
    pub hold: Option<Arc<OwnedRwLockReadGuard<()>>>,
    pub dropped_roles: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Savepoint {
    pub name: String,
    pub statement_id: u64,
    pub work: Work,
    pub choices: Vec<Choice>,
}

impl Session {
    /// The database's `settings`, with the connection's choices.
    pub fn settings(&self, mut settings: Settings) -> Settings {
        for Choice { setting, value, .. } in self.first_choices.iter().chain(&self.choices) {
            // Each was checked when it was made.
            setting.assign(&mut settings, value).ok();
        }
        settings
    }

    pub fn choose(&mut self, assignment: Assignment, inherited: &Settings) {
        let Assignment { reach, setting, value } = assignment;
        self.choices_to_restore.get_or_insert_with(|| self.choices.clone());
        let Some(setting) = setting else {
            return self.choices.retain(|choice| choice.setting.name == "database");
        };
        let is_local = reach == Reach::Transaction;
        self.choices.retain(|it| it.setting.name != setting.name || is_local && !it.is_local);
        let value = value.or_else(|| is_local.then(|| (setting.get)(inherited)));
        self.choices.extend(value.map(|value| Choice { setting, value, is_local }));
    }

    /// Forgets what belonged to a transaction that has ended. Unless it committed, its SETs go too.
    pub fn end_transaction(&mut self) {
        if let Some(choices) = self.choices_to_restore.take() {
            self.choices = choices;
        }
        self.choices.retain(|choice| !choice.is_local);
        self.savepoints.clear();
        self.is_implicit = false;
    }

    pub fn fail_transaction(&mut self) {
        if matches!(self.state, State::Open(_)) {
            self.state = State::Failed;
        }
    }
}
