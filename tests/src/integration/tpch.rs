//! TPC-H at scale 1, against the answers that its specification publishes.

use penstock::{Connection, Database};
use penstock_tests::{
    Assignments, BASELINE_GPU, CPU, GPU, fallbacks, messages, query, settings, tpch,
};

fn on(database: &Database, assignments: Assignments) -> Connection {
    let mut connection = database.connect();
    for (name, value) in assignments {
        connection.execute(&format!("SET {name} = '{value}'")).unwrap();
    }
    connection
}

/// One test, since loading is most of its cost.
#[test]
fn scale_1() {
    let database = Database::temporary(settings(&[])).unwrap();
    penstock_cli::tpch::load(&mut database.connect(), 1.0).unwrap();
    let mut devices = [CPU, GPU, BASELINE_GPU].map(|assignments| on(&database, assignments));
    for number in tpch::QUERIES {
        let sql = tpch::query(number, 1.0);
        let [cpu, gpus @ ..] = &mut devices;
        let mut exact = query(cpu, &sql);
        check_published_answer(number, &exact);
        exact.sort();
        for gpu in gpus {
            let mut rows = query(gpu, &sql);
            let id = gpu.last_statement_id().unwrap();
            check_published_answer(number, &rows);
            rows.sort();
            assert!(rows == exact, "query {number} differs between the devices");
            assert_eq!(fallbacks(gpu, id), [[""; 0]; 0], "query {number}");
            assert_eq!(gpu.gpu().unwrap().1.other_bytes_uploaded, 0, "query {number}");
        }
    }
    for gpu in &mut devices[1..] {
        other_literals_compile_and_upload_nothing(gpu);
        for (name, source) in gpu.kernel_sources() {
            penstock_shaders::validate(&source)
                .unwrap_or_else(|error| panic!("kernel {name}: {error}"));
        }
    }
    assert_eq!(messages::logged(), [""; 0]);
}

fn other_literals_compile_and_upload_nothing(gpu: &mut Connection) {
    let counts = |gpu: &Connection| {
        gpu.gpu().map(|(_, done)| (done.kernels_compiled, done.column_bytes_uploaded))
    };
    for number in [1, 3, 5, 6, 12, 14, 19] {
        let before = counts(gpu);
        assert!(!query(gpu, &tpch::other_query(number, 1.0)).is_empty());
        assert_eq!(counts(gpu), before, "query {number}");
    }
}

/// The published numbers are rounded to two places, and their text is padded.
fn check_published_answer(number: usize, rows: &[Vec<String>]) {
    let answer = tpchgen::q_and_a::answers_sf1::answer(number as i32).unwrap();
    let mut published: Vec<Vec<&str>> = answer
        .trim()
        .lines()
        .skip(1)
        .map(|line| line.split('|').map(str::trim).collect())
        .collect();
    let mut rows: Vec<Vec<&str>> =
        rows.iter().map(|row| row.iter().map(|value| value.trim()).collect()).collect();
    // tpchgen's copy of query 11's answer has its part keys cut short.
    if number == 11 {
        rows.iter_mut().chain(&mut published).for_each(|row| row[0] = "");
    }
    // Its answer to query 17 is 348406.02, where the exact quotient is 348406.054...
    let tolerance = if number == 17 { 0.04 } else { 0.00501 };
    assert_eq!(rows.len(), published.len(), "query {number}");
    for (ours, theirs) in rows.iter().zip(&published) {
        let is_same =
            |(ours, theirs): (&&str, &&str)| match (ours.parse::<f64>(), theirs.parse::<f64>()) {
                (Ok(ours), Ok(theirs)) => (ours - theirs).abs() <= tolerance,
                _ => ours == theirs,
            };
        assert!(
            ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_same),
            "query {number}: {ours:?} against {theirs:?}"
        );
    }
}
