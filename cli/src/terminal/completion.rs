//! What Tab offers: commands, keywords, tables, and the columns of the tables that the statement names.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use penstock::Piece;
use penstock::postgres::identifier;

use super::commands::{self, is_command, unquoted};
use super::link::{Aside, surroundings};
use super::session::Session;

const KEYWORDS: &str = "add all alter analyze and any array as asc begin between bigint bool by bytea cascade case \
    cast check cluster column commit conflict connect constraint copy create cross database date default delete desc \
    describe distinct do double drop else end except exists false fetch filter following foreign from full function \
    global grant group having identity if ilike in index inner insert int integer intersect interval into is join key \
    lateral left like limit login matched merge natural not nothing null nulls numeric offset on options or order outer \
    over partition password preceding primary processlist range real recursive release rename replace reset returns \
    revoke right role rollback rows savepoint schema select set show smallint superuser system table temporary text \
    then timestamp timestamptz tinyint to true truncate unbounded union unique update usage use using uuid values \
    varchar view when where window with wrapper";
const UTILITIES: &str = "get_ddl last_statement_id read_csv read_json read_parquet show_connections show_locks \
    show_node_info show_server_status show_version stop_statement";
/// A table's name follows these.
const BEFORE_TABLES: [&str; 9] =
    ["from", "join", "into", "update", "table", "view", "truncate", "describe", "copy"];

pub fn is_keyword(word: &str) -> bool {
    KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(word))
}

/// The database's names, read at the first Tab.
pub struct Names {
    aside: Aside,
    surroundings: [String; 2],
    tables: OnceCell<Vec<Table>>,
}

struct Table {
    oid: String,
    schema: String,
    name: String,
    is_visible: bool,
}

impl Names {
    pub fn new(session: &Session) -> Names {
        Names {
            aside: session.aside.clone(),
            surroundings: surroundings(&session.link),
            tables: OnceCell::new(),
        }
    }

    /// An error only means that there is nothing to offer.
    fn ask(&self, sql: &str) -> Vec<Vec<String>> {
        self.aside.texts(sql).unwrap_or_default()
    }

    fn tables(&self) -> &[Table] {
        self.tables.get_or_init(|| {
            self.surroundings.iter().for_each(|sql| drop(self.ask(sql)));
            let rows = self.ask(
                "SELECT c.oid, nspname, relname, pg_table_is_visible(c.oid) FROM pg_catalog.pg_class c
                 JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace WHERE relkind <> 'i'",
            );
            let table = |[oid, schema, name, is_visible]: [String; 4]| Table { oid, schema, name, is_visible: is_visible == "true" };
            rows.into_iter().filter_map(|row| row.try_into().ok().map(table)).collect()
        })
    }

    /// The columns of the tables that `words` name, or only of the one that is known as `alias`.
    fn columns(&self, words: &[String], alias: Option<&String>) -> Vec<String> {
        let is_meant = |table: &&Table| {
            (0..words.len()).filter(|at| words[*at] == table.name).any(|at| {
                let is_its_schema = words[..at].ends_with(&[table.schema.clone(), ".".to_owned()]);
                let is_bare =
                    table.is_visible && words[..at].last().is_none_or(|before| before != ".");
                let mut names = words[at..].iter().filter(|word| *word != "as").take(2);
                (is_its_schema || is_bare)
                    && alias.is_none_or(|alias| names.any(|name| name == alias))
            })
        };
        let oids =
            self.tables().iter().filter(is_meant).filter_map(|table| table.oid.parse::<u32>().ok());
        oids.flat_map(|oid| {
            self.ask(&format!("SELECT attname FROM pg_catalog.pg_attribute WHERE attrelid = {oid}"))
        })
        .flatten()
        .collect()
    }

    /// How many bytes before `at` are to be replaced, and with what.
    pub fn complete(&self, sql: &str, at: usize) -> (usize, Vec<String>) {
        let mut pieces = penstock::pieces(&sql[..at]);
        let is_begun = |(piece, span): &mut (Piece, std::ops::Range<usize>)| {
            *piece == Piece::Word
                || *piece == Piece::Unfinished && sql[span.clone()].starts_with('"')
        };
        let start = pieces.pop_if(is_begun).map_or(at, |(_, span)| span.start);
        let (begun, line) =
            (&sql[start..at], sql[..at].rsplit('\n').next().unwrap_or_default().trim_start());
        if is_command(line) && !line.contains(' ') {
            let names = commands::NAMES.iter().filter(|name| name.starts_with(line));
            return (line.len(), names.map(|name| name.to_string()).collect());
        }
        if matches!(
            pieces.last(),
            Some((Piece::Unfinished | Piece::Comment | Piece::Text | Piece::Number, _))
        ) {
            return (0, Vec::new());
        }
        let (before, all) = (words(&sql[..start]), words(sql));
        let wanted = begun.strip_prefix('"').map_or_else(|| begun.to_lowercase(), str::to_owned);
        let tables = || {
            // The catalog's would crowd out the user's.
            let shown = self
                .tables()
                .iter()
                .filter(|it| it.schema != "pg_catalog" || wanted.starts_with("pg"));
            shown.flat_map(|it| {
                it.is_visible
                    .then(|| it.name.clone())
                    .into_iter()
                    .chain((!it.is_visible).then(|| it.schema.clone()))
            })
        };
        let (names, has_keywords): (Vec<String>, _) = match before.as_slice() {
            [.., owner, dot] if dot == "." => {
                let within =
                    self.tables().iter().filter(|it| it.schema == *owner).map(|it| it.name.clone());
                (within.chain(self.columns(&all, Some(owner))).collect(), false)
            }
            [.., last] if BEFORE_TABLES.contains(&last.as_str()) || is_command(line) => {
                (tables().collect(), false)
            }
            [] => (Vec::new(), true),
            _ => (tables().chain(self.columns(&all, None)).collect(), true),
        };
        let is_offered = |name: &&String| {
            let is_begun = name.starts_with(&wanted) || name.to_lowercase().starts_with(&wanted);
            is_begun && !name.contains(char::is_control)
        };
        let mut found: BTreeSet<String> =
            names.iter().filter(is_offered).map(|name| identifier(name)).collect();
        if has_keywords && !begun.is_empty() {
            let keywords = KEYWORDS
                .split(' ')
                .chain(UTILITIES.split(' '))
                .filter(|word| word.starts_with(&begun.to_lowercase()));
            let is_lower = begun.starts_with(char::is_lowercase);
            found.extend(
                keywords.map(|word| if is_lower { word.to_owned() } else { word.to_uppercase() }),
            );
        }
        (begun.len(), found.into_iter().collect())
    }
}

/// Names as they are meant, and signs.
fn words(sql: &str) -> Vec<String> {
    let pieces = penstock::pieces(sql)
        .into_iter()
        .filter(|(piece, _)| matches!(piece, Piece::Word | Piece::Sign));
    pieces.map(|(_, span)| unquoted(&sql[span])).collect()
}
