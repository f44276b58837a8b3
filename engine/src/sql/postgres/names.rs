//! Objects by name: what `regclass` and its kin read and print.

use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::ObjectNamePart;
use datafusion::sql::sqlparser::tokenizer::Token;
use hashbrown::HashSet;

use super::objects::{Named, Objects};
use super::types::{self, KNOWN};
use crate::sql::statements::quoted;
use crate::sql::{names, parse, type_names};

/// The function by which clients tell the types of arrays.
pub const ARRAY_IN: u32 = 750;

/// The words that PostgreSQL, or our parser, does not take for a name everywhere.
const RESERVED: &str = "all analyse analyze and any array as asc asymmetric authorization between \
    binary both case cast check collate collation column concurrently constraint create cross \
    current_catalog current_date current_role current_schema current_time current_timestamp \
    current_user default deferrable desc distinct do else end except exists false fetch for foreign \
    freeze from full grant group having ilike in initially inner intersect interval into is isnull \
    join lateral leading left like limit localtime localtimestamp natural not notnull null offset on \
    only or order outer overlaps placing primary references returning right select session_user \
    similar some symmetric sysdate table tablesample then to trailing true union unique user using \
    values variadic verbose when where window with";

pub(super) fn is_reserved(word: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| RESERVED.split(' ').collect());
    WORDS.contains(word)
}

/// A name as SQL writes it, with quotes only if it needs them.
pub fn identifier(name: &str) -> String {
    let is_plain = |own: char| own.is_ascii_lowercase() || own == '_';
    let is_bare = name.starts_with(is_plain)
        && name.chars().all(|own| is_plain(own) || own.is_ascii_digit())
        && !is_reserved(name);
    if is_bare { name.to_owned() } else { quoted(name, '"') }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Relation,
    Type,
    Schema,
    Function,
    Role,
    Database,
}

impl Kind {
    /// That of a type such as `regclass`.
    pub fn of_type(name: &str) -> Option<Kind> {
        Some(match name {
            "regclass" => Kind::Relation,
            "regtype" => Kind::Type,
            "regnamespace" => Kind::Schema,
            "regproc" => Kind::Function,
            "regrole" => Kind::Role,
            _ => return None,
        })
    }

    pub fn word(self) -> &'static str {
        match self {
            Kind::Relation => "relation",
            Kind::Type => "type",
            Kind::Schema => "schema",
            Kind::Function => "function",
            Kind::Role => "role",
            Kind::Database => "database",
        }
    }

    /// Each spelling of each object. An object's first is the one that it prints as.
    pub fn spellings(self, objects: &Objects) -> Vec<(String, u32)> {
        let plain = |all: &[Named]| all.iter().map(|it| (identifier(&it.name), it.oid)).collect();
        let in_schema = |it: &Named| {
            let bare = it.is_visible.then(|| identifier(&it.name));
            let full = format!("{}.{}", identifier(objects.binder.database), it.qualified());
            let oid = it.oid;
            bare.into_iter().chain([it.qualified(), full]).map(move |name| (name, oid))
        };
        match self {
            Kind::Relation => {
                let sequences = objects.sequences.iter().map(|it| &it.named);
                objects
                    .relations
                    .iter()
                    .map(|it| &it.named)
                    .chain(sequences)
                    .flat_map(in_schema)
                    .collect()
            }
            Kind::Type => {
                let spellings = KNOWN.iter().flat_map(|known| {
                    let names = [known.spelling, known.name, &format!("pg_catalog.{}", known.name)];
                    let arrays = names.map(|name| (format!("{name}[]"), known.array_oid));
                    let stored = (format!("_{}", known.name), known.array_oid);
                    names
                        .map(|name| (name.to_owned(), known.oid))
                        .into_iter()
                        .chain(arrays)
                        .chain([stored])
                });
                spellings.collect()
            }
            Kind::Function => {
                let known =
                    ["array_in", "pg_catalog.array_in"].map(|name| (name.to_owned(), ARRAY_IN));
                objects.functions.iter().flat_map(|it| in_schema(&it.named)).chain(known).collect()
            }
            Kind::Schema => plain(&objects.schemas),
            Kind::Role => {
                objects.roles.iter().map(|(it, _)| (identifier(&it.name), it.oid)).collect()
            }
            Kind::Database => {
                objects.databases.iter().map(|it| (it.name.clone(), it.oid)).collect()
            }
        }
    }

    /// The object that a user's text names, in any spelling that SQL allows.
    pub fn find(self, objects: &Objects, written: &str) -> Option<u32> {
        let all = self.spellings(objects);
        let spelled =
            |wanted: &str| all.iter().find(|(name, _)| name == wanted).map(|(_, oid)| *oid);
        let as_name = || {
            let parts = parse::object_name(written).ok()?.0;
            let part =
                |part: &_| Some(identifier(&names::identifier(ObjectNamePart::as_ident(part)?)));
            spelled(&parts.iter().map(part).collect::<Option<Vec<_>>>()?.join("."))
        };
        let as_type = || {
            let item = written.trim().trim_end_matches("[]");
            let mut parser = parse::parser(item).ok().filter(|_| self == Kind::Type)?;
            let parsed = parser
                .parse_data_type()
                .ok()
                .filter(|_| parser.peek_token().token == Token::EOF)?;
            let known =
                types::numbered(types::of_column(type_names::column_type(&parsed).ok()?).oid)?;
            Some(if item == written.trim() { known.oid } else { known.array_oid })
        };
        written.trim().parse().ok().or_else(as_name).or_else(|| spelled(written)).or_else(as_type)
    }
}
