//! The settings of the whole database: SET GLOBAL and ALTER SYSTEM.

use penstock_storage::{Change, DefinitionKind, DefinitionName, Snapshot};

use super::database::Shared;
use crate::monitor::Activity;
use crate::monitor::log::Event;
use crate::settings::{Scope, Setting};
use crate::sql::statements::{Assignment, Reach};
use crate::{Result, Settings, memory};

fn definition(name: &str) -> DefinitionName {
    DefinitionName { kind: DefinitionKind::Setting, schema: String::new(), name: name.to_owned() }
}

/// `settings`, with what ALTER SYSTEM has stored.
pub(super) fn with_stored(mut settings: Settings, snapshot: &Snapshot) -> Settings {
    for (stored, value) in snapshot.definitions_starting(definition("")) {
        // A setting that another release stored must not keep the database shut.
        if let Err(error) = settings.recall(&stored.name, value) {
            log::warn!("a stored setting is ignored: {error}");
        }
    }
    settings
}

impl Shared {
    pub fn settings(&self) -> Settings {
        self.current_settings.read().clone()
    }

    pub fn change_settings(&self, assignment: &Assignment, activity: &Activity) -> Result<()> {
        let Assignment { reach, setting, value } = assignment;
        let chosen: Vec<&Setting> = setting.map_or_else(|| Setting::all().collect(), |it| vec![it]);
        let store = self.tables.store();
        if *reach == Reach::Stored {
            let snapshot = store.snapshot();
            let change = |name| match value {
                Some(text) => Some(Change::Define { name, text: text.clone(), replaces: true }),
                None => snapshot.definition(&name).map(|_| Change::Undefine { name }),
            };
            store
                .commit(chosen.iter().map(|it| definition(it.name)).filter_map(change).collect())?;
        }
        let inherited = with_stored(self.given_settings.clone(), &store.snapshot());
        let mut current = self.current_settings.write();
        let (old, mut records) = (current.clone(), Vec::new());
        for setting in chosen {
            let value = value.clone().unwrap_or_else(|| (setting.get)(&inherited));
            if setting.scope != Scope::Start {
                setting.assign(&mut current, &value)?;
            } else if value != (setting.get)(&old) {
                activity
                    .bulletin
                    .notify(format!("{} changes when the server starts again", setting.name));
            }
            if assignment.setting.is_some() || value != (setting.get)(&old) {
                records.push(format!("Successful set config {} to value: {value}", setting.name));
            }
        }
        self.budget.set_limit(current.host_memory_bytes());
        self.queue.set_limit(current.max_statements);
        self.monitor.log.configure(&current.log);
        self.adopt_temp_path(&old, &current);
        let records: Vec<_> = records.iter().map(|record| (Event::SETTING, &**record)).collect();
        self.monitor.log.write(&activity.origin(), &records);
        Ok(())
    }

    pub fn adopt_temp_path(&self, old: &Settings, new: &Settings) {
        if let Some(folder) = new.temp_path.as_ref().filter(|_| new.temp_path != old.temp_path) {
            memory::remove_abandoned(folder);
        }
    }
}
