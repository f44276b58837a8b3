//! Whether a role may do something.

use penstock_storage::Snapshot;

use super::{EVERYONE, Grant, MONITOR, Object, Right, SUPERUSER};
use crate::sql::statements::schemas::{MASTER, PUBLIC, SYSTEM_SCHEMAS, split};
use crate::{Error, Result};

/// A role, as a transaction sees it. A right that has been revoked since the transaction began
/// no longer counts, so keeping one open gains nothing.
#[derive(Clone, Copy)]
pub struct Authority<'a> {
    pub role: &'a str,
    /// What the transaction sees, what it began with, and the newest commit.
    pub view: &'a Snapshot,
    pub base: &'a Snapshot,
    pub newest: &'a Snapshot,
}

impl<'a> Authority<'a> {
    pub fn new(role: &'a str, snapshot: &'a Snapshot) -> Authority<'a> {
        Authority { role, view: snapshot, base: snapshot, newest: snapshot }
    }

    fn holds(self, grant: Grant) -> bool {
        grant.is_in(self.view) && (grant.is_in(self.newest) || !grant.is_in(self.base))
    }

    pub fn is_superuser(self) -> bool {
        self.role == SUPERUSER
            || self.holds(Grant(Object::Server, Right::Superuser, self.role.to_owned()))
    }

    /// The roles whose rights it has.
    fn roles(self) -> Vec<String> {
        [super::with_groups(self.newest, self.role), vec![EVERYONE.to_owned()]].concat()
    }

    /// An owner has every right.
    pub fn has_any(self, rights: &[Right], object: &Object) -> bool {
        let is_free = match object {
            Object::Database(name) => rights.contains(&Right::Connect) && name == MASTER,
            Object::Schema(key) => {
                SYSTEM_SCHEMAS.contains(&&**key)
                    || rights.contains(&Right::Usage) && split(key).1 == PUBLIC
            }
            _ => false,
        };
        let has = |role: &String| {
            let mut enough = rights.iter().chain([&Right::Own]);
            enough.any(|right| self.holds(Grant(object.clone(), *right, role.clone())))
        };
        is_free || self.is_superuser() || self.roles().iter().any(has)
    }

    pub fn require(self, right: Right, object: &Object) -> Result<()> {
        if self.has_any(&[right], object) {
            return Ok(());
        }
        let (kind, name) = object.described(self.view);
        Err(self.denial(match right {
            Right::Own => format!("does not own {kind} {name}"),
            _ => format!("has no {} on {kind} {name}", right.name()),
        }))
    }

    /// That it may name what is in a schema.
    pub fn require_entry(self, schema: &str) -> Result<()> {
        self.require(Right::Connect, &Object::Database(split(schema).0.to_owned()))?;
        self.require(Right::Usage, &Object::Schema(schema.to_owned()))
    }

    /// `action` completes "only a superuser may".
    pub fn require_superuser(self, action: &str) -> Result<()> {
        let refusal = || self.denial(format!("is not a superuser, and only one may {action}"));
        self.is_superuser().then_some(()).ok_or_else(refusal)
    }

    /// Whether it may see the statements of `user`.
    pub fn watches(self, user: &str) -> bool {
        user == self.role || self.is_superuser() || self.roles().iter().any(|it| it == MONITOR)
    }

    pub fn require_watching(self, user: &str) -> Result<()> {
        let lack = "is neither a superuser nor a monitor, and the statement is another role's";
        self.watches(user).then_some(()).ok_or_else(|| self.denial(lack.to_owned()))
    }

    pub fn denial(self, lack: String) -> Error {
        Error::Denied { role: self.role.to_owned(), lack }
    }
}
