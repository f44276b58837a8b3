//! A shop's log of events: one wide table in the order of time, with skewed texts of many values.
//!
//! Each value is a function of its row's number, so the parts can be made at once.

use std::sync::Arc;

use penstock::BatchSource;
use penstock::arrow::array::*;
use penstock::arrow::error::ArrowError;
use penstock_tests::random::Dice;

const ROWS_AT_SCALE_1: f64 = 5e6;
const BATCH_ROWS: u64 = 8192;
const SESSION_ROWS: u64 = 8;
const METRICS: u64 = 20;
/// 2025-03-01.
const FIRST_DAY: i64 = 20_148;
const DAYS: i64 = 30;
const DAY_MICROS: i64 = 86_400_000_000;

const EVENT_TYPES: [&str; 8] =
    ["view", "scroll", "click", "search", "cart", "login", "order", "refund"];
const DEVICES: [&str; 4] = ["phone", "desktop", "tablet", "television"];
const STATUSES: [i16; 8] = [200, 200, 200, 304, 302, 404, 403, 500];
const WORDS: [&str; 24] = [
    "red", "winter", "boots", "garden", "lamp", "cheap", "kitchen", "wool", "table", "Größe",
    "child", "cable", "travel", "bag", "steel", "summer", "phone", "case", "café", "chair", "book",
    "paint", "Outdoor", "tent",
];

pub fn queries() -> Vec<(usize, String)> {
    let statements = include_str!("../events.sql").split(';').map(str::trim);
    (1..).zip(statements.filter(|sql| !sql.is_empty()).map(str::to_owned)).collect()
}

pub fn generate(scale: f64) -> Result<Vec<BatchSource>, ArrowError> {
    let rows = (scale * ROWS_AT_SCALE_1) as u64;
    let parts = std::thread::available_parallelism()?.get() as u64;
    let schema = batch(0..0, rows)?.schema();
    let part = |part: u64| -> BatchSource {
        let end = rows * (part + 1) / parts;
        let starts = (rows * part / parts..end).step_by(BATCH_ROWS as usize);
        let batches = starts.map(move |start| batch(start..end.min(start + BATCH_ROWS), rows));
        Box::new(RecordBatchIterator::new(batches, schema.clone()))
    };
    Ok((0..parts).map(part).collect())
}

/// A random word that depends only on these two.
fn word(of: u64, purpose: u64) -> u64 {
    Dice::new(Dice::new(of).word() ^ purpose).word()
}

/// Below `count`, where the value `n` is about `n` times as rare as the first.
fn skewed(word: u64, count: u64) -> u64 {
    ((count + 1) as f64).powf((word >> 11) as f64 / (1u64 << 53) as f64) as u64 - 1
}

fn pick<T: Copy>(word: u64, choices: &[T]) -> T {
    choices[skewed(word, choices.len() as u64) as usize]
}

fn phrase(of: u64, words: u64, between: &str) -> String {
    let words = (0..words).map(|at| WORDS[(word(of, at) % WORDS.len() as u64) as usize]);
    words.collect::<Vec<_>>().join(between)
}

fn batch(ids: std::ops::Range<u64>, rows: u64) -> Result<RecordBatch, ArrowError> {
    macro_rules! column {
        ($array:ty, $value:expr) => {
            Arc::new(ids.clone().map($value).collect::<$array>()) as ArrayRef
        };
    }
    // Sessions overlap, as those of people who visit at the same time do.
    let session = |id| (id + word(id, 1) % 4096) / SESSION_ROWS;
    let user = |id| match word(session(id), 2) {
        regular if regular % 4 == 0 => skewed(regular, rows / 10 + 1),
        other => other % (rows / 10 + 1),
    };
    let page = |id| skewed(word(id, 3), rows * 4);
    let micros = |id| {
        let evenly = (id as f64 / rows as f64 * (DAYS * DAY_MICROS) as f64) as i64;
        FIRST_DAY * DAY_MICROS + (evenly / 1_000_000 + (word(id, 4) % 5) as i64) * 1_000_000
    };
    let event_type = |id| pick(word(id, 5), &EVENT_TYPES);
    let of_user = |id, purpose, count| skewed(word(user(id), purpose), count);
    let url = |id| {
        let (page, shop) = (page(id), skewed(word(page(id), 6), 3000));
        format!(
            "https://shop{shop}.example.com/{}/{page}?ref={:x}",
            phrase(page, 3, "/"),
            word(page, 7) >> 40
        )
    };
    let referrer = |id| {
        let from = skewed(word(id, 8), rows);
        let kind = pick(word(from, 9), &["search", "social", "news", "mail"]);
        let site = skewed(word(from, 10), 20_000);
        format!("https://www.{kind}.site{site}.example.org/{}/{from}", phrase(from, 2, "-"))
    };
    let user_agent = |id| {
        let version = of_user(id, 11, 5000);
        format!(
            "Browser/{version}.0 ({}; build {:x}) Engine/537",
            phrase(version, 3, "; "),
            word(version, 12)
        )
    };
    let when = |id, wanted| (event_type(id) == wanted).then_some(id);
    let mut columns = vec![
        ("event_id", column!(Int64Array, |id| id as i64)),
        ("event_time", column!(TimestampMicrosecondArray, |id| Some(micros(id)))),
        ("event_date", column!(Date32Array, |id| Some((micros(id) / DAY_MICROS) as i32))),
        ("user_id", column!(Int64Array, |id| (word(user(id), 13) >> 1) as i64)),
        ("session_id", column!(Int64Array, |id| (word(session(id), 14) >> 1) as i64)),
        ("event_type", column!(StringArray, |id| Some(event_type(id)))),
        ("url", column!(StringArray, |id| Some(url(id)))),
        ("title", column!(StringArray, |id| Some(phrase(page(id), 4 + page(id) % 5, " ")))),
        ("referrer", column!(StringArray, |id| (word(id, 15) % 5 < 3).then(|| referrer(id)))),
        (
            "search_phrase",
            column!(StringArray, |id| when(id, "search").map(|id| phrase(
                skewed(word(id, 16), rows),
                4,
                " "
            ))),
        ),
        ("country", column!(StringArray, |id| Some(format!("country {}", of_user(id, 17, 200))))),
        ("city", column!(StringArray, |id| Some(format!("city {}", of_user(id, 17, 30_000))))),
        ("device", column!(StringArray, |id| Some(pick(word(user(id), 18), &DEVICES)))),
        ("browser", column!(StringArray, |id| Some(format!("browser {}", of_user(id, 11, 40))))),
        ("user_agent", column!(StringArray, |id| Some(user_agent(id)))),
        ("ip", column!(Int64Array, |id| (word(user(id) + word(id, 19) % 2, 20) >> 32) as i64)),
        ("status", column!(Int16Array, |id| pick(word(id, 21), &STATUSES))),
        ("duration_ms", column!(Int32Array, |id| skewed(word(id, 22), 600_000) as i32)),
        ("bytes", column!(Int64Array, |id| skewed(word(id, 23), 1 << 33) as i64)),
        ("score", column!(Float64Array, |id| (word(id, 24) >> 11) as f64 / 1e15)),
        ("is_bot", column!(BooleanArray, |id| Some(word(user(id), 25).is_multiple_of(16)))),
    ];
    let prices =
        ids.clone().map(|id| when(id, "order").map(|id| skewed(word(id, 26), 500_000) as i128));
    columns.push((
        "price",
        Arc::new(prices.collect::<Decimal128Array>().with_precision_and_scale(12, 2)?),
    ));
    let metrics = (1..=METRICS).map(|metric| {
        let value = |id| skewed(word(id, 100 + metric), 1 << metric) as i32;
        (format!("m{metric}"), column!(Int32Array, value))
    });
    let named = columns.into_iter().map(|(name, column)| (name.to_owned(), column)).chain(metrics);
    RecordBatch::try_from_iter_with_nullable(named.map(|(name, column)| (name, column, true)))
}
