//! CREATE, ALTER and DROP ROLE, and REASSIGN OWNED.

use penstock_storage::{Change, Snapshot};

use super::reader::Reader;
use crate::access::{self, Grant, Object, Right, SUPERUSER};
use crate::sql::{Binder, Command};
use crate::{Error, Result};

pub const MANAGING: &str = "manage roles";
const VERIFIER_START: &str = "SCRAM-SHA-256$";
const MAX_NAME_BYTES: usize = 63;

/// Reads the name of a role that exists.
pub fn known(binder: Binder, reader: &mut Reader) -> Result<String> {
    let name = match reader.eat_any(&["CURRENT_USER", "CURRENT_ROLE", "SESSION_USER"]) {
        Some(_) => binder.user().to_owned(),
        None => reader.name()?,
    };
    match access::exists(binder.snapshot, &name) {
        true => Ok(name),
        false => {
            Err(penstock_storage::Error::NoDefinition { name: access::role_definition(&name) }
                .into())
        }
    }
}

pub fn create(binder: Binder, reader: &mut Reader, logs_in: bool) -> Result<Command> {
    binder.authority.require_superuser(MANAGING)?;
    let role = reader.name()?;
    let name = access::role_definition(&role);
    if access::exists(binder.snapshot, &role) {
        return Err(penstock_storage::Error::DefinitionExists { name }.into());
    }
    if role.is_empty() || role.len() > MAX_NAME_BYTES {
        return Err(Error::invalid(format!("a role's name takes 1 to {MAX_NAME_BYTES} bytes")));
    }
    // A grant may have committed while an earlier role of this name was being dropped.
    let mut changes = purge(binder.snapshot, &role);
    changes.push(Change::Define { name, text: String::new(), replaces: false });
    let Options { mut attributes, password } = Options::read(reader)?;
    if logs_in && attributes.iter().all(|(right, _)| *right != Right::Login) {
        attributes.push((Right::Login, true));
    }
    attributes.retain(|(_, is_given)| *is_given);
    changes.extend(Options { attributes, password }.changes(binder, &role)?);
    Ok(Command::Administer(changes))
}

pub fn alter(binder: Binder, reader: &mut Reader) -> Result<Command> {
    let role = known(binder, reader)?;
    Ok(Command::Administer(Options::read(reader)?.changes(binder, &role)?))
}

pub fn drop(binder: Binder, reader: &mut Reader) -> Result<Command> {
    binder.authority.require_superuser(MANAGING)?;
    let is_absent = reader.eat("IF EXISTS")
        && reader.peek_name().is_some_and(|name| !access::exists(binder.snapshot, &name));
    let role = if is_absent { reader.name() } else { known(binder, reader) }?;
    reader.end()?;
    if access::is_built_in(&role) || role == binder.user() {
        return Err(Error::invalid("neither a built-in role nor the current one can be dropped"));
    }
    // Its views would come to run with a superuser's rights.
    if let Some(Grant(owned, ..)) = owned_by(binder.snapshot, &role).next() {
        let (kind, name) = owned.described(binder.snapshot);
        return Err(Error::invalid(format!(
            "role \"{role}\" still owns {kind} {name}; drop that, or write REASSIGN OWNED BY ... TO ..."
        )));
    }
    let mut changes = purge(binder.snapshot, &role);
    changes.extend((!is_absent).then(|| Change::Undefine { name: access::role_definition(&role) }));
    Ok(Command::Administer(changes))
}

pub fn reassign(binder: Binder, reader: &mut Reader) -> Result<Command> {
    binder.authority.require_superuser(MANAGING)?;
    let (old, (), new) = (known(binder, reader)?, reader.expect("TO")?, known(binder, reader)?);
    reader.end()?;
    if old == SUPERUSER || new == access::EVERYONE {
        return Err(Error::invalid(format!("what {old} owns cannot go to {new}")));
    }
    let moved = owned_by(binder.snapshot, &old)
        .flat_map(|grant| [grant.take(), Grant(grant.0, Right::Own, new.clone()).give()]);
    Ok(Command::Administer(moved.chain(access::requirement(&new)).collect()))
}

fn owned_by(snapshot: &Snapshot, role: &str) -> impl Iterator<Item = Grant> {
    access::grants(snapshot).filter(move |grant| grant.1 == Right::Own && grant.2 == role)
}

/// Takes away all that mentions a role.
fn purge(snapshot: &Snapshot, role: &str) -> Vec<Change> {
    let group = Object::Role(role.to_owned());
    let mentions = access::grants(snapshot).filter(|grant| grant.2 == role || grant.0 == group);
    mentions.map(|grant| grant.take()).collect()
}

#[derive(Default)]
pub struct Options {
    /// LOGIN or SUPERUSER, and whether it is given or taken.
    pub attributes: Vec<(Right, bool)>,
    /// The verifier to store, which is empty for no password.
    pub password: Option<String>,
}

impl Options {
    fn read(reader: &mut Reader) -> Result<Options> {
        let mut options = Options::default();
        reader.eat("WITH");
        let words =
            ["LOGIN", "NOLOGIN", "SUPERUSER", "NOSUPERUSER", "PASSWORD", "ENCRYPTED PASSWORD"];
        // True of every role but a superuser, and written out by PostgreSQL's tools.
        let truths = ["INHERIT", "NOCREATEDB", "NOCREATEROLE", "NOREPLICATION", "NOBYPASSRLS"];
        while let Some(word) = reader.eat_any(&words).or_else(|| reader.eat_any(&truths)) {
            let right = if word.ends_with("LOGIN") { Right::Login } else { Right::Superuser };
            if word.ends_with("PASSWORD") {
                options.password = Some(read_password(reader)?);
            } else if words.contains(&word) {
                options.attributes.retain(|(earlier, _)| *earlier != right);
                options.attributes.push((right, !word.starts_with("NO")));
            }
        }
        reader.end().map(|()| options)
    }

    pub fn changes(&self, binder: Binder, role: &str) -> Result<Vec<Change>> {
        if role != binder.user() || !self.attributes.is_empty() {
            binder.authority.require_superuser(MANAGING)?;
        }
        if access::is_built_in(role) && (role != SUPERUSER || !self.attributes.is_empty()) {
            return Err(Error::invalid(format!(
                "role \"{role}\" is built in, and cannot be changed so"
            )));
        }
        let mut changes: Vec<Change> = access::requirement(role).into_iter().collect();
        for (right, is_given) in &self.attributes {
            let grant = Grant(Object::Server, *right, role.to_owned());
            if *is_given {
                changes.push(grant.give());
            } else if grant.is_in(binder.snapshot) {
                changes.push(grant.take());
            }
        }
        changes.extend(self.password.clone().map(|text| password_change(role, text)));
        Ok(changes)
    }
}

pub fn password_change(role: &str, verifier: String) -> Change {
    Change::Define { name: access::role_definition(role), text: verifier, replaces: true }
}

pub fn read_password(reader: &mut Reader) -> Result<String> {
    match reader.eat("NULL") {
        true => Ok(String::new()),
        false => verifier(&reader.text().ok_or_else(|| Error::Syntax {
            message: "PASSWORD takes a text in single quotes, or NULL".to_owned(),
        })?),
    }
}

/// What is stored in a password's place. Clients such as psql's `\password` send one ready made.
pub fn verifier(password: &str) -> Result<String> {
    match password {
        "" => Err(Error::invalid("a password cannot be empty")),
        _ if password.starts_with(VERIFIER_START) => Ok(password.to_owned()),
        _ => Ok(postgres_protocol::password::scram_sha_256(password.as_bytes())),
    }
}
