//! Named texts that the catalog keeps for the engine, and does not read.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A variant's position is its stored tag: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DefinitionKind {
    /// Shares its names with the tables.
    View,
    Function,
    SavedQuery,
    /// Its `name` is what tables and other definitions have as their schema.
    Schema,
    /// Shares its names with the tables.
    ForeignTable,
    Role,
    Grant,
    Setting,
}

impl DefinitionKind {
    pub fn name(self) -> &'static str {
        match self {
            DefinitionKind::View => "view",
            DefinitionKind::Function => "function",
            DefinitionKind::SavedQuery => "saved query",
            DefinitionKind::Schema => "schema",
            DefinitionKind::ForeignTable => "foreign table",
            DefinitionKind::Role => "role",
            DefinitionKind::Grant => "grant",
            DefinitionKind::Setting => "setting",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DefinitionName {
    pub kind: DefinitionKind,
    pub schema: String,
    pub name: String,
}

impl fmt::Display for DefinitionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} \"{}\"", self.kind.name(), self.name)
    }
}
