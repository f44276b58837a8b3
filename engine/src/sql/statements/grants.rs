//! GRANT, REVOKE and OWNER TO.

use penstock_storage::{Change, DefinitionKind};

use super::reader::Reader;
use super::roles::{self, MANAGING, Options};
use crate::access::{self, EVERYONE, Grant, Object, Right};
use crate::sql::{Binder, Command, definitions};
use crate::{Error, Result};

const RIGHTS: [Right; 8] = {
    use Right::*;
    [Select, Insert, Update, Delete, Execute, Usage, Create, Connect]
};

pub fn bind(binder: Binder, reader: &mut Reader, is_given: bool) -> Result<Command> {
    let grantees = |reader: &mut Reader| {
        reader.expect(if is_given { "TO" } else { "FROM" })?;
        let roles = reader.list(|reader| roles::known(binder, reader))?;
        if reader.sees("WITH") {
            return Err(Error::unsupported("passing on a right WITH GRANT OPTION or ADMIN OPTION"));
        }
        reader.eat_any(&["CASCADE", "RESTRICT"]);
        reader.end().map(|()| roles)
    };
    // SQream's way to change a role.
    if let Some(word) = reader.eat_any(&["LOGIN", "SUPERUSER", "PASSWORD"]) {
        let mut options = Options::default();
        match word {
            "PASSWORD" if is_given => options.password = Some(roles::read_password(reader)?),
            "PASSWORD" => options.password = Some(String::new()),
            "LOGIN" => options.attributes.push((Right::Login, is_given)),
            _ => options.attributes.push((Right::Superuser, is_given)),
        }
        let changes = grantees(reader)?.into_iter().map(|role| options.changes(binder, &role));
        return Ok(Command::Administer(changes.collect::<Result<Vec<_>>>()?.concat()));
    }
    let is_of_rights = reader.sees("ALL")
        || RIGHTS.iter().any(|right| reader.sees(&right.name()))
        || reader.peek(1).to_string().eq_ignore_ascii_case("ON");
    let granted =
        if is_of_rights { rights_on_objects(binder, reader) } else { groups(binder, reader) }?;
    let (mut changes, mut seen) = (Vec::new(), hashbrown::HashSet::new());
    for role in grantees(reader)? {
        for (object, right) in &granted {
            if let Object::Role(group) = object
                && is_given
                && (role == EVERYONE || access::with_groups(binder.snapshot, group).contains(&role))
            {
                return Err(Error::invalid(format!("role \"{group}\" is a member of \"{role}\"")));
            }
            let grant = Grant(object.clone(), *right, role.clone());
            if grant.is_in(binder.snapshot) != is_given && seen.insert(format!("{grant:?}")) {
                changes.push(if is_given { grant.give() } else { grant.take() });
            }
        }
        changes.extend(access::requirement(&role));
    }
    changes.extend(granted.iter().filter_map(|(object, _)| presence(object)));
    Ok(Command::Administer(changes))
}

/// Whether `ALTER ... OWNER TO` comes next. A column of that name may be renamed, too.
pub fn sees_handover(reader: &mut Reader) -> bool {
    let (first, is_alter) = (reader.position(), reader.sees("ALTER"));
    while is_alter && !reader.sees("OWNER TO") && !reader.sees("RENAME") && reader.skip() {}
    let is_handover = is_alter && reader.sees("OWNER TO");
    reader.rewind_to(first);
    is_handover
}

/// It takes a superuser, since a view reads with its owner's rights.
pub fn hand_over(binder: Binder, reader: &mut Reader) -> Result<Command> {
    binder.authority.require_superuser("change an owner")?;
    reader.expect("ALTER")?;
    let (objects, ()) = (objects(binder, reader)?, reader.expect("OWNER TO")?);
    let (role, ()) = (roles::known(binder, reader)?, reader.end()?);
    if role == EVERYONE {
        return Err(Error::invalid("PUBLIC cannot own anything"));
    }
    let mut changes = Vec::from_iter(access::requirement(&role));
    for object in objects {
        let owning = access::grants_on(binder.snapshot, &object).filter(|it| it.1 == Right::Own);
        changes.extend(owning.map(|grant| grant.take()));
        changes.extend(presence(&object));
        let grant = Grant(object, Right::Own, role.clone());
        changes.extend((role != access::SUPERUSER).then(|| grant.give()));
    }
    Ok(Command::Administer(changes))
}

/// What keeps an object from being dropped while a right on it is given.
fn presence(object: &Object) -> Option<Change> {
    match object {
        Object::Defined(name) => Some(Change::Require { name: name.clone() }),
        Object::Role(group) => access::requirement(group),
        _ => None,
    }
}

fn groups(binder: Binder, reader: &mut Reader) -> Result<Vec<(Object, Right)>> {
    binder.authority.require_superuser(MANAGING)?;
    reader.list(|reader| match roles::known(binder, reader)? {
        group if group == EVERYONE || group == access::SUPERUSER => {
            Err(Error::invalid(format!("role \"{group}\" takes no members")))
        }
        group => Ok((Object::Role(group), Right::Member)),
    })
}

fn rights_on_objects(binder: Binder, reader: &mut Reader) -> Result<Vec<(Object, Right)>> {
    let named = |reader: &mut Reader| {
        let right = RIGHTS.into_iter().find(|right| reader.eat(&right.name()));
        right.ok_or_else(|| reader.unexpected(&RIGHTS.map(Right::name).join(", ")))
    };
    let is_all = reader.eat_any(&["ALL PRIVILEGES", "ALL"]).is_some();
    let rights = if is_all { RIGHTS.to_vec() } else { reader.list(named)? };
    if reader.sees("(") {
        return Err(Error::unsupported("a right on some columns (grant a view of them)"));
    }
    reader.expect("ON")?;
    let is_sweeping = reader.eat("ALL TABLES IN SCHEMA");
    let objects =
        if is_sweeping { relations_of_schemas(binder, reader) } else { objects(binder, reader) }?;
    let mut granted = Vec::new();
    for object in objects {
        binder.authority.require(Right::Own, &object)?;
        for right in &rights {
            if object.rights().contains(right) {
                granted.push((object.clone(), *right));
            } else if !is_all && !is_sweeping {
                let (kind, name) = object.described(binder.snapshot);
                return Err(Error::invalid(format!(
                    "{} is not a right on {kind} {name}",
                    right.name()
                )));
            }
        }
    }
    Ok(granted)
}

fn schema(binder: Binder, reader: &mut Reader) -> Result<String> {
    let key = binder.schema_key(None, &reader.name()?);
    binder.check_schema(&key).map(|()| key)
}

fn relations_of_schemas(binder: Binder, reader: &mut Reader) -> Result<Vec<Object>> {
    let schemas = reader.list(|reader| schema(binder, reader))?;
    let tables =
        binder.snapshot.tables().filter(|it| schemas.contains(&it.schema) && !it.is_temporary());
    let defined = binder.snapshot.definitions().filter(|(name, _)| schemas.contains(&name.schema));
    let defined = defined.map(|(name, _)| Object::Defined(name.clone()));
    let relations = defined.filter(|object| object.rights() == [Right::Select]);
    Ok(tables.map(|table| Object::Table(table.id.0)).chain(relations).collect())
}

fn objects(binder: Binder, reader: &mut Reader) -> Result<Vec<Object>> {
    let kinds = ["DATABASE", "SCHEMA", "FUNCTION", "SAVED QUERY", "TABLE", "VIEW", "FOREIGN TABLE"];
    let kind = reader.eat_any(&kinds);
    let defined = |kind, name: &str| {
        let name = definitions::named(binder, kind, name);
        definitions::text(binder, name.clone()).map(|_| Object::Defined(name))
    };
    reader.list(|reader| match kind {
        Some("DATABASE") => {
            let name = reader.name()?;
            binder.check_database(&name).map(|()| Object::Database(name))
        }
        Some("SCHEMA") => schema(binder, reader).map(Object::Schema),
        Some("FUNCTION") => {
            let name = reader.name()?;
            // A function's name is enough to tell it apart.
            if reader.eat("(") && !reader.eat(")") {
                reader.list(|reader| reader.parse(|parser| parser.parse_data_type()))?;
                reader.expect(")")?;
            }
            defined(DefinitionKind::Function, &name)
        }
        Some("SAVED QUERY") => {
            defined(DefinitionKind::SavedQuery, &reader.text().map_or_else(|| reader.name(), Ok)?)
        }
        _ => match binder.table_ref(&reader.table_name()?) {
            name if name.is_temporary() => {
                Err(Error::invalid("no other role can reach a temporary table"))
            }
            name => binder.relation(&name).ok_or(Error::UnknownTable { name: name.name }),
        },
    })
}
