//! Windows of every kind and frame, against the CPU.

use super::{Pair, SMALL_DEVICE, UNFUSED, sorts};

fn table(settings: &[(&str, &str)], rows: i32) -> Pair {
    let mut pair = Pair::open(settings);
    sorts::load(&mut pair, rows);
    pair
}

fn over(calls: &[&str], window: &str) -> String {
    let calls: Vec<String> = calls.iter().map(|call| format!("{call} OVER w")).collect();
    format!("SELECT n, {} FROM t WINDOW w AS ({window})", calls.join(", "))
}

#[test]
fn ranks() {
    for (settings, rows) in [(&[][..], 5000), (SMALL_DEVICE, 30_000), (UNFUSED, 1)] {
        let mut pair = table(settings, rows);
        for window in [
            "",
            "ORDER BY few DESC",
            "PARTITION BY flag, coded ORDER BY d",
            "PARTITION BY small ORDER BY flag",
        ] {
            pair.agree(&over(&["rank()", "dense_rank()", "percent_rank()", "cume_dist()"], window));
            pair.node("WindowRanking");
        }
        pair.agree(&over(&["row_number()", "ntile(7)"], "PARTITION BY few ORDER BY n DESC"));
    }
}

#[test]
fn frames() {
    let mut pair = table(&[], 5000);
    for frame in [
        "",
        "ORDER BY small",
        "ORDER BY n ROWS BETWEEN 3 FOLLOWING AND 700 FOLLOWING",
        "ORDER BY n ROWS BETWEEN 9223372036854775807 PRECEDING AND 1 PRECEDING",
        "ORDER BY few GROUPS BETWEEN 2 PRECEDING AND 1 FOLLOWING EXCLUDE TIES",
        "ORDER BY few DESC GROUPS BETWEEN CURRENT ROW AND 1 FOLLOWING EXCLUDE GROUP",
        "ORDER BY small DESC RANGE BETWEEN 1000 PRECEDING AND 5 FOLLOWING EXCLUDE CURRENT ROW",
        "ORDER BY big NULLS FIRST RANGE BETWEEN 9 FOLLOWING AND 99999999999 FOLLOWING",
        "ORDER BY d RANGE 2.5 PRECEDING",
    ] {
        let calls = ["count(*)", "count(few)", "sum(big)", "min(small)", "max(wide)"];
        pair.agree(&over(&calls, &format!("PARTITION BY flag {frame}")));
    }
}

#[test]
fn picks() {
    for settings in [&[], SMALL_DEVICE] {
        let mut pair = table(settings, 5000);
        let order = "PARTITION BY coded ORDER BY few, n";
        pair.agree(&over(
            &["lag(plain)", "lead(wide, 3, 7)", "lag(coded, few)", "lead(d) IGNORE NULLS"],
            order,
        ));
        for frame in
            ["ROWS BETWEEN 2 PRECEDING AND 2 FOLLOWING EXCLUDE CURRENT ROW", "ROWS 4 PRECEDING"]
        {
            let calls = [
                "first_value(flag)",
                "last_value(big) IGNORE NULLS",
                "nth_value(r, 3) IGNORE NULLS",
            ];
            pair.agree(&over(&calls, &format!("{order} {frame}")));
        }
    }
}

#[test]
fn wide_and_float_totals() {
    let mut pair = table(&[], 5000);
    let window = "ORDER BY n ROWS 40 PRECEDING";
    pair.agree(&over(
        &[
            "sum(wide % 1000000000000000000000000000000000000)",
            "avg(wide / 10000000000000)",
            "bool_or(few > 2)",
        ],
        window,
    ));
    pair.agree_nearly(
        &(over(&["sum(abs(d)) FILTER (WHERE d > -1e300)", "avg(r)", "max(d)"], window)
            + " ORDER BY n"),
    );
    let too_large = super::rows(&mut pair.gpu, &over(&["sum(abs(wide))"], ""));
    assert!(matches!(too_large, Err(penstock::Error::Overflow { .. })), "{too_large:?}");
    pair.agree("SELECT n, sum(few) OVER () FROM t WHERE n * few > 99999");
}
