//! Casts, shifts and ILIKE in kernels, against the CPU's.

use std::sync::Arc;

use penstock::arrow::array::{
    ArrayRef, Decimal128Array, Float32Array, Float64Array, Int32Array, Int64Array, StringArray,
};

use super::{Dice, Pair, SMALL_DEVICE, rows};

const STEPPED_BACK: &str = "a cast met a value that only the CPU reads";
const ROWS: usize = 6000;

fn load(pair: &mut Pair, table: &str, values: ArrayRef) {
    let numbers = Arc::new(Int32Array::from_iter_values(0..values.len() as i32));
    pair.load(table, vec![("n", numbers), ("v", values)]);
}

/// Spaces around them leave too many different texts for a dictionary.
fn load_texts(pair: &mut Pair, table: &str, mut text: impl FnMut(&mut Dice) -> String) {
    let mut dice = Dice::new(11);
    let padded = |row: usize| {
        let [before, after] = [(); 2].map(|()| {
            (0..dice.word() % 5)
                .map(|_| dice.pick(&[' ', '\t', '\n', '\x0b', '\r']))
                .collect::<String>()
        });
        (!row.is_multiple_of(50)).then(|| format!("{before}{}{after}", text(&mut dice)))
    };
    load(pair, table, Arc::new((0..ROWS).map(padded).collect::<StringArray>()));
}

#[test]
fn values_are_printed_and_read_back() {
    let (mut pair, mut dice) = (Pair::open(&[]), Dice::new(1));
    let wide = (0..ROWS).map(|row| (row % 9 != 0).then(|| dice.awkward(1 + row as u32 % 126)));
    let wide = Decimal128Array::from_iter(wide).with_precision_and_scale(38, 0).unwrap();
    load(&mut pair, "w", Arc::new(wide));
    pair.run(
        "CREATE TABLE t AS SELECT n, v, (v % 9223372036854775807)::BIGINT AS big, (v % 30000)::SMALLINT AS small,
             (v % 100000 * 0.001)::NUMERIC(5,3) AS near, (v * 0.00000000000000000000000000000000000001) AS tiny,
             DATE '0001-01-01' + (abs(v) % 3652059)::INT AS day, v > 0 AS truth,
             TIMESTAMP '0001-01-01' + (abs(v) % 3652059)::INT * INTERVAL '1 day'
                 + n * INTERVAL '13 seconds' + n % 3 * INTERVAL '1200 microseconds' AS moment FROM w",
    );
    for (column, own) in [
        ("v", "NUMERIC(38,0)"),
        ("big", "BIGINT"),
        ("small", "SMALLINT"),
        ("near", "NUMERIC(4,1)"),
        ("tiny", "NUMERIC(38,37)"),
        ("day", "DATE"),
        ("moment", "TIMESTAMP"),
        ("moment", "DATE"),
        ("truth", "BOOL"),
    ] {
        pair.agree(&format!("SELECT n, {column}::TEXT, {column}::TEXT::{own} FROM t"));
    }
    pair.agree("SELECT small::TEXT, count(*) FROM t WHERE day::TEXT LIKE '%-0_-%' GROUP BY 1");
}

#[test]
fn texts_are_read_as_numbers() {
    let mut pair = Pair::open(&[]);
    load_texts(&mut pair, "t", |dice| {
        let digits = |dice: &mut Dice| -> String {
            let most = dice.pick(&[2, 4, 12, 45]);
            (0..dice.word() % most).map(|_| dice.pick(&['0', '1', '4', '5', '9', '9'])).collect()
        };
        let (sign, whole) = (dice.pick(&["", "", "-", "+", "--"]), digits(dice));
        match dice.pick(&["", "", ".", ".", "..", " ", "x"]) {
            "" => format!("{sign}{whole}"),
            middle => format!("{sign}{whole}{middle}{}", digits(dice)),
        }
    });
    for to in ["TINYINT", "INT", "BIGINT", "NUMERIC(5,2)", "NUMERIC(38,0)", "NUMERIC(38,30)"] {
        let tried = format!("TRY_CAST(v AS {to})");
        pair.agree(&format!("SELECT n, {tried}, CASE WHEN {tried} > 0 THEN v::{to} END FROM t"));
    }
}

#[test]
fn texts_are_read_as_truths_and_moments() {
    let mut pair = Pair::open(&[]);
    let words = "t TR tru True y ye YES on 1 f Fa fal fals FALSE n No of OFF 0";
    load_texts(&mut pair, "b", |dice| dice.pick(&words.split(' ').collect::<Vec<_>>()).to_owned());
    pair.agree("SELECT n, v::BOOL FROM b");
    load_texts(&mut pair, "m", |dice| {
        let day =
            dice.pick(&["0001-01-01", "1969-12-31", "2000-02-29", "2100-03-01", "9999-12-31"]);
        let time =
            dice.pick(&["", " 00:00:00", "T23:59:59.999999", " 12:34:56.7", " 01:02:03.00405"]);
        format!("{day}{time}")
    });
    pair.agree("SELECT n, v::DATE, v::TIMESTAMP FROM m");
}

#[test]
fn floats_round_from_their_shortest_digits() {
    let (mut pair, mut dice) = (Pair::open(&[]), Dice::new(2));
    let float = |row: i32| {
        let power = (dice.word() % 126) as i32 - 67;
        match row % 4 {
            0 => 2_f64.powi(power),
            1 => (dice.word() as i64) as f64 * 2_f64.powi(power - 63),
            2 => (dice.awkward(24) * 10 + 5) as f64 / 10_f64.powi(row % 13),
            _ => dice.awkward(30) as f64 / 2_f64.powi(row % 31),
        }
    };
    let mut floats: Vec<f64> = (0..40_000).map(float).collect();
    floats.extend([0.0, -0.0, 5e-324, f64::NAN, f64::INFINITY, 0.285, 1.005, 2.5]);
    load(
        &mut pair,
        "singles",
        Arc::new(floats.iter().map(|&it| it as f32).collect::<Float32Array>()),
    );
    load(&mut pair, "doubles", Arc::new(Float64Array::from(floats)));
    for table in ["singles", "doubles"] {
        for to in ["NUMERIC(38,0)", "NUMERIC(10,2)", "NUMERIC(38,7)", "NUMERIC(38,20)"] {
            pair.agree(&format!("SELECT n, v, TRY_CAST(v AS {to}) FROM {table}"));
        }
        pair.agree(&format!(
            "SELECT n, v::NUMERIC(38,37) FROM {table} WHERE abs(v) BETWEEN 1e-19 AND 9"
        ));
    }
}

/// The odd value comes last, long after the first rows could have been sent.
#[test]
fn the_cpu_reads_what_a_kernel_cannot() {
    let mut pair = Pair::open(&[SMALL_DEVICE, &[("chunkRows", "20000")]].concat());
    let number: fn(i32) -> String = |row| row.to_string();
    let day: fn(i32) -> String = |row| format!("{:04}-01-{:02}", 1 + row % 9000, 1 + row % 23);
    let cases = [
        (number, "1e3", "NUMERIC(9,1)", true),
        (number, "\u{a0}7", "INT", true),
        (day, "March 1, 2024", "DATE", true),
        (number, "seven", "INT", false),
        (number, "2147483648", "INT", false),
        (day, "2023-02-29", "DATE", false),
    ];
    for (table, (usual, odd, to, is_valid)) in cases.into_iter().enumerate() {
        let texts = (0..150_000).map(usual).chain([odd.to_owned()]);
        load(&mut pair, &format!("t{table}"), Arc::new(StringArray::from_iter_values(texts)));
        for wanted in [format!("v::{to}"), format!("max(v::{to})")] {
            let sql = format!("SELECT {wanted} FROM t{table}");
            let [found, expected] = [&mut pair.gpu, &mut pair.cpu].map(|connection| {
                let mut answer = rows(connection, &sql).map_err(|error| error.to_string());
                answer.iter_mut().for_each(|rows| rows.sort_unstable());
                answer
            });
            assert!(found == expected, "{sql}: {:?}", found.err());
            assert_eq!(found.is_ok(), is_valid, "{sql}");
            assert!(pair.says(STEPPED_BACK), "{sql}");
        }
    }
}

#[test]
fn shifts() {
    let (mut pair, mut dice) = (Pair::open(&[]), Dice::new(3));
    let values = (0..ROWS).map(|_| dice.awkward(63) as i64);
    load(&mut pair, "t", Arc::new(Int64Array::from_iter_values(values)));
    let (count, narrow) = ("(n % 150 - 10)", "(v % 2147483647)::INT");
    pair.agree(&format!("SELECT n, v << {count}, v >> {count}, n::BIGINT << 40 FROM t"));
    pair.agree(&format!("SELECT n, {narrow} << {count}, {narrow} >> {count} FROM t"));
}

#[test]
fn ilike() {
    let mut pair = Pair::open(&[]);
    load_texts(&mut pair, "t", |dice| {
        let letters = ['a', 'A', 'k', 'K', '\u{212a}', 'S', 'ſ', 'É', '€', '%', '[', '{'];
        (0..dice.word() % 7).map(|_| dice.pick(&letters)).collect()
    });
    for pattern in ["%a%", "%Ks%", "_k%", "%s_a%", "%\\%K", "%[%", "S%", "%k__", "___"] {
        pair.agree(&format!("SELECT n FROM t WHERE v ILIKE '{pattern}'"));
    }
}
