//! Grants, as PostgreSQL's access lists and as its `has_..._privilege` functions answer.

use std::collections::BTreeMap;

use super::names::identifier;
use super::objects::{Named, Objects};
use super::table::array;
use crate::access::{self, Authority, EVERYONE, Grant, Right};
use crate::{Error, Result};

/// In the order of an access list.
const LETTERS: [(Right, char); 8] = [
    (Right::Insert, 'a'),
    (Right::Select, 'r'),
    (Right::Update, 'w'),
    (Right::Delete, 'd'),
    (Right::Execute, 'X'),
    (Right::Usage, 'U'),
    (Right::Create, 'C'),
    (Right::Connect, 'c'),
];

impl Objects<'_> {
    /// The text of an array such as `{ana=arwd/ana,bo=r/ana}`, unless only the owner has rights.
    pub fn access_list(&self, of: &Named) -> Option<String> {
        let (object, snapshot) = (of.object.as_ref()?, self.binder.snapshot);
        let mut held = BTreeMap::<String, Vec<Right>>::new();
        for Grant(_, right, role) in access::grants_on(snapshot, object) {
            if right != Right::Own {
                held.entry(role).or_default().push(right);
            }
        }
        // Some are everyone's without a grant.
        let is_free =
            |right: &&Right| Authority::new(EVERYONE, snapshot).has_any(&[**right], object);
        if !matches!(object, access::Object::Table(_) | access::Object::Defined(_)) {
            for right in object.rights().iter().filter(is_free) {
                held.entry(EVERYONE.to_owned()).or_default().push(*right);
            }
        }
        held.first_key_value()?;
        let owner = self.owner(of);
        held.remove(owner);
        let entry = |role: &str, rights: &[Right]| {
            let letters = LETTERS.iter().filter(|(right, _)| rights.contains(right)).map(|it| it.1);
            let role = if role == EVERYONE { String::new() } else { identifier(role) };
            format!("{role}={}/{}", letters.collect::<String>(), identifier(owner))
        };
        let others = held.iter().map(|(role, rights)| entry(role, rights));
        Some(array([entry(owner, object.rights())].into_iter().chain(others)))
    }

    /// For each of `all`, whether the role has any of the rights that `listed` has between commas.
    pub fn privileges<'n>(
        &self,
        role: &str,
        listed: &str,
        all: impl Iterator<Item = &'n Named>,
    ) -> Result<Vec<(u32, bool)>> {
        if !access::exists(self.binder.snapshot, role) {
            return Err(Error::invalid(format!("role \"{role}\" does not exist")));
        }
        let right = |word: &str| match word.trim().to_uppercase().as_str() {
            "TRUNCATE" => Ok(Right::Delete),
            "REFERENCES" | "TRIGGER" => Ok(Right::Own),
            word => (LETTERS.iter().map(|(right, _)| *right).find(|right| right.name() == word))
                .ok_or_else(|| Error::invalid(format!("there is no privilege {word}"))),
        };
        let rights: Vec<Right> = listed.split(',').map(right).collect::<Result<_>>()?;
        let authority = self.binder.as_role(role).authority;
        let has = |it: &Named| match &it.object {
            Some(object) => authority.has_any(&rights, object),
            None if it.schema == penstock_storage::TEMPORARY_SCHEMA => role == self.binder.user(),
            None => rights.contains(&Right::Select),
        };
        Ok(all.map(|it| (it.oid, has(it))).collect())
    }
}
