//! Which of a file's columns each of a table's comes from.

use hashbrown::{HashMap, HashSet};

use crate::plan::files::{FileColumn, FileOptions, MatchBy};

/// A name without its letter case, spaces and punctuation: `Unit Price` and `unit_price` are one.
pub fn folded(name: &str) -> String {
    let is_kept = |own: &char| !own.is_whitespace() && !"_-.".contains(*own);
    name.chars().filter(is_kept).flat_map(char::to_lowercase).collect()
}

pub fn is_same_name(first: &str, second: &str) -> bool {
    folded(first) == folded(second)
}

/// For each column, the place of its name among `names`. An exact match comes before a loose one,
/// and no place is taken twice.
pub fn by_name(columns: &[FileColumn], names: &[impl AsRef<str>]) -> Vec<Option<usize>> {
    let (mut places, mut taken) = (vec![None; columns.len()], HashSet::new());
    for key in [str::to_owned, folded] {
        let mut free = HashMap::<String, Vec<usize>>::new();
        for (at, name) in names.iter().enumerate().rev().filter(|(at, _)| !taken.contains(at)) {
            free.entry(key(name.as_ref())).or_default().push(at);
        }
        for (place, column) in places.iter_mut().zip(columns).filter(|(place, _)| place.is_none()) {
            *place = free.get_mut(&key(&column.name)).and_then(Vec::pop);
            taken.extend(*place);
        }
    }
    places
}

/// For each declared column, its place in a file whose columns have `names`: by name if all are
/// there, and otherwise by position. The error says why neither is safe.
pub fn places(
    columns: &[FileColumn],
    names: &[impl AsRef<str>],
    options: &FileOptions,
) -> Result<Vec<usize>, String> {
    let found = by_name(columns, names);
    let moved = (0..columns.len()).find_map(|own| Some((own, found[own].filter(|at| *at != own)?)));
    let missing = found.iter().position(Option::is_none).map(|own| &columns[own].name);
    let is_as_wide = names.len() == columns.len();
    let ambiguous = |(own, at): (usize, usize)| {
        Err(format!(
            "\"{}\" is its column {}, and number {} of those to load; \
             set MATCH_BY to 'name' or 'position'",
            columns[own].name,
            at + 1,
            own + 1
        ))
    };
    match (options.match_by, missing, moved) {
        (Some(MatchBy::Position), ..) if names.len() < columns.len() => {
            Err(format!("it has {} columns, and {} are to be loaded", names.len(), columns.len()))
        }
        (Some(MatchBy::Position), ..) => Ok((0..columns.len()).collect()),
        (None, None, Some(moved)) if is_as_wide && options.has_column_list => ambiguous(moved),
        (_, None, _) => Ok(found.into_iter().flatten().collect()),
        (None, _, None) if is_as_wide => Ok((0..columns.len()).collect()),
        (None, _, Some(moved)) if is_as_wide => ambiguous(moved),
        (_, Some(name), _) => Err(format!(
            "it has no column \"{name}\"; list the columns that it has, or set HIVE_PARTITIONING = true if a folder's name holds it"
        )),
    }
}
