//! Text that has no dictionary, against the CPU's string code.

use std::sync::Arc;

use penstock::arrow::array::{ArrayRef, Int32Array, StringArray};

use super::{Dice, Pair, SMALL_DEVICE, UNFUSED};

/// Characters of every length, those that LIKE treats apart, and the byte that pads.
const ALPHABET: [&str; 9] = ["a", "a", "b", "é", "€", "😀", "%", "\\", "\0"];

/// Too many different texts for a dictionary; the short ones repeat.
fn load(pair: &mut Pair, table: &str, rows: i32, seed: u64) {
    let mut random = Dice::new(seed);
    let mut column = |most: u64| -> ArrayRef {
        let text = |_| {
            let length = random.word() % (most + 2);
            let text = (0..length).map(|_| ALPHABET[random.word() as usize % ALPHABET.len()]);
            (length <= most).then(|| text.collect::<String>())
        };
        Arc::new((0..rows).map(text).collect::<StringArray>())
    };
    let number = Arc::new(Int32Array::from_iter_values(0..rows));
    pair.load(table, vec![("n", number), ("s", column(16)), ("t", column(24))]);
}

fn texts(settings: &[(&str, &str)]) -> Pair {
    let mut pair = Pair::open(settings);
    load(&mut pair, "a", 6000, 1);
    load(&mut pair, "b", 4000, 2);
    pair
}

#[test]
fn like() {
    let mut pair = texts(&[]);
    for pattern in [
        "a%",
        "%a",
        "%ab%",
        "%a%b%a",
        "_",
        "__%",
        "%_é_",
        "_€%😀_%",
        "%aab%aa%",
        "%\\%%",
        "%\\\\_",
        "a_%_b",
        "%%b%%_",
        "_______________%",
    ] {
        pair.agree(&format!("SELECT n FROM a WHERE s LIKE '{pattern}'"));
    }
    pair.agree("SELECT n, t NOT LIKE '%a_b%' FROM a");
}

#[test]
fn comparisons_lists_and_functions() {
    let mut pair = texts(&[]);
    pair.agree("SELECT n, s < t, s = t, s >= 'aé', t <> '', 'b' > t, s IS NULL FROM a");
    pair.agree("SELECT n FROM a WHERE s IN ('', 'a', 'ab', 'é', 'aa€', 'b%', '😀😀', 'absent')");
    pair.agree("SELECT n, length(s), octet_length(t), left(t, 5), substr(s, 4) FROM a");
    for (first, count) in [(1, 2), (3, 0), (0, 3), (-2, 5), (6, 9), (30, 1)] {
        let part = format!("substr(t, {first}, {count})");
        pair.agree(&format!("SELECT n, {part}, {part} LIKE '%b' FROM a"));
    }
}

#[test]
fn choices_between_texts() {
    let mut pair = texts(&[]);
    pair.run("CREATE TABLE c AS SELECT n, s, CASE WHEN n % 3 = 0 THEN 'three' WHEN n % 3 = 1 THEN '' END AS coded FROM a");
    pair.agree("SELECT n, coalesce(s, t, 'none'), nullif(s, t), greatest(s, t) FROM a");
    pair.agree("SELECT n, CASE WHEN n % 2 = 0 THEN s ELSE left(s, 1) END LIKE '%a' FROM a");
    pair.agree(
        "SELECT coalesce(coded, s), count(*) FROM c WHERE coded < s OR n % 3 = 2 GROUP BY 1",
    );
}

#[test]
fn keys_and_payloads() {
    for settings in [&[], SMALL_DEVICE, UNFUSED] {
        let mut pair = texts(settings);
        pair.agree("SELECT s, count(*), count(t) FROM a GROUP BY s");
        pair.agree("SELECT left(s, 1), n % 2, count(DISTINCT t), count(t) FROM a GROUP BY 1, 2");
        pair.agree("SELECT a.n, b.n FROM a JOIN b ON a.t = b.s WHERE length(a.t) > 2");
        pair.agree("SELECT a.n, length(b.t) FROM a LEFT JOIN b ON a.n = b.n * 2 AND a.s < b.t");
        pair.agree("SELECT n, t IN (SELECT s FROM b WHERE n < 900) FROM a");
    }
}

#[test]
fn slabs_of_text_are_cut_apart_and_grow() {
    for chunk_rows in ["9000", "1048576"] {
        let mut pair = Pair::open(&[SMALL_DEVICE, &[("chunkRows", chunk_rows)]].concat());
        load(&mut pair, "a", 140_000, 3);
        let sql = "SELECT n, left(s, 99), left(t, 99) FROM a WHERE n NOT BETWEEN 9000 AND 39999";
        for more in ["(-1, 'aa', NULL)", "(-2, '', 'é')"] {
            pair.agree(sql);
            pair.run(&format!("INSERT INTO a VALUES {more}"));
        }
    }
}

#[test]
fn sort_keys() {
    let mut pair = texts(&[]);
    pair.agree_in_order("SELECT n, s FROM a ORDER BY s, n LIMIT 1000");
    pair.agree_in_order("SELECT n FROM a ORDER BY left(s, 2) DESC, t DESC NULLS LAST, n LIMIT 500");
}
