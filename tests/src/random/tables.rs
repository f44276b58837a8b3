//! Random tables: NULLs, extremes, skew, and sometimes no rows or thousands.

use super::dice::Dice;

/// The families of types whose values can meet in one expression.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Integer,
    Numeric,
    Float,
    Text,
    Date,
    Bool,
}

pub const KINDS: [Kind; 6] =
    [Kind::Integer, Kind::Numeric, Kind::Float, Kind::Text, Kind::Date, Kind::Bool];

pub struct Table {
    pub name: String,
    pub columns: Vec<(String, Kind)>,
    /// Too large to join without a key.
    pub is_large: bool,
}

/// Each with its least and greatest value.
const TYPES: [(&str, Kind, [&str; 2]); 11] = [
    ("INT", Kind::Integer, ["-2147483647", "2147483647"]),
    ("INT", Kind::Integer, ["-100000", "3000000"]),
    ("SMALLINT", Kind::Integer, ["-32767", "32767"]),
    ("BIGINT", Kind::Integer, ["-9223372036854775807", "9223372036854775807"]),
    ("NUMERIC(7,2)", Kind::Numeric, ["-99999.99", "99999.99"]),
    ("NUMERIC(18,4)", Kind::Numeric, ["-99999999999999.9999", "12345678901234.5678"]),
    (
        "NUMERIC(30,1)",
        Kind::Numeric,
        ["-99999999999999999999999999999.9", "10000000000000000000000.5"],
    ),
    ("DOUBLE PRECISION", Kind::Float, ["'-0'", "'NaN'"]),
    ("TEXT", Kind::Text, ["''", "'a text that is longer than any prefix'"]),
    ("DATE", Kind::Date, ["'0001-01-02'", "'9999-12-30'"]),
    ("BOOLEAN", Kind::Bool, ["false", "true"]),
];

/// A value from a small set, so that equalities and joins find some.
pub fn literal(values: &mut Dice, kind: Kind) -> String {
    // The lesser of two rolls favours the first values.
    let skewed = values.roll(12).min(values.roll(12));
    match kind {
        Kind::Integer => [1, 2, 0, 3, -1, 4, 5, 7, -3, 10, 100, 1000][skewed].to_string(),
        Kind::Numeric => [
            "1.000", "2.500", "0.000", "-0.500", "3.000", "0.250", "7.100", "-2.500", "10.050",
            "0.005", "99.990", "4.000",
        ][skewed]
            .to_owned(),
        Kind::Float => format!("CAST({} AS DOUBLE PRECISION)", skewed as f64 * 0.75 - 1.5),
        Kind::Text => format!(
            "'{}'",
            ["a", "b", "ab", "", "ba", "é", "A", "a b", "abc", "z", "a%", "éa"][skewed]
        ),
        Kind::Date => format!("DATE '{}-{:02}-28'", 1969 + skewed / 3, 1 + skewed % 3),
        Kind::Bool => skewed.is_multiple_of(2).to_string(),
    }
}

/// The tables, and the statements that make them. `dice` decides all but their `values`.
pub fn generate(dice: &mut Dice, values: &mut Dice) -> (Vec<Table>, Vec<String>) {
    let mut setup = Vec::new();
    let tables = (0..4).map(|index| table(dice, values, index, &mut setup)).collect();
    (tables, setup)
}

fn table(dice: &mut Dice, values: &mut Dice, index: usize, setup: &mut Vec<String>) -> Table {
    let name = format!("t{index}");
    let mut types: Vec<_> = KINDS
        .iter()
        .map(|kind| dice.pick(&TYPES.iter().filter(|known| known.1 == *kind).collect::<Vec<_>>()))
        .collect();
    types.extend((0..3).map(|_| &TYPES[dice.roll(TYPES.len())]));
    let definitions: Vec<String> =
        types.iter().enumerate().map(|(at, (sql, ..))| format!("c{at} {sql}")).collect();
    setup.push(format!("DROP TABLE IF EXISTS {name}"));
    setup.push(format!("CREATE TABLE {name} (id INT, {})", definitions.join(", ")));

    // For each column: how rare NULLs are, and extremes, and whether most values are its own.
    let habits: Vec<_> = types
        .iter()
        .map(|_| {
            (
                dice.pick(&[3, 10, usize::MAX]),
                dice.pick(&[10, usize::MAX, usize::MAX]),
                dice.one_in(3),
            )
        })
        .collect();
    let rows = if index == 0 {
        dice.pick(&[40, 300, 2500])
    } else {
        dice.pick(&[0, 1, 5, 12, 12, 12, 12, 30, 30, 30, 30, 30])
    };
    let mut row = |id: usize| {
        let cells =
            types.iter().zip(&habits).map(|((_, kind, extremes), (nulls, extreme, is_varied))| {
                match kind {
                    // The first rows settle a column's range and NULLs, on which kernels depend.
                    _ if id < 2 && *extreme < usize::MAX => extremes[id].to_owned(),
                    _ if id == 2 && *nulls < usize::MAX || values.one_in(*nulls) => {
                        "NULL".to_owned()
                    }
                    _ if values.one_in(*extreme) => values.pick(extremes).to_owned(),
                    Kind::Text if *is_varied => format!("'{}{id}'", values.pick(&["a", "b", "é"])),
                    Kind::Integer | Kind::Numeric if *is_varied => {
                        values.roll(2 * rows).to_string()
                    }
                    _ => literal(values, *kind),
                }
            });
        format!("({id}, {})", cells.collect::<Vec<_>>().join(", "))
    };
    if rows > 0 {
        setup.push(format!(
            "INSERT INTO {name} VALUES {}",
            (0..rows).map(&mut row).collect::<Vec<_>>().join(", ")
        ));
    }
    let columns = types.iter().enumerate().map(|(at, (_, kind, _))| (format!("c{at}"), *kind));
    Table {
        name,
        columns: columns.chain([("id".to_owned(), Kind::Integer)]).collect(),
        is_large: rows > 40,
    }
}
