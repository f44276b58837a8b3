//! A profile as a page: saved by the terminal and by psql, and read in a browser.

use std::process::Command;

use crate::{PENSTOCK, output, serve};

const MARKUP: &str = r#"</script></style><img src=x>' onclick='a" onclick="b&lt;"#;

#[test]
fn pages_work_in_a_browser_and_keep_text_as_text() {
    let (served, folder) = (serve(&[]), tempfile::tempdir().unwrap());
    let [plan, on_gpu, large] =
        ["a plan.html", "gpu.html", "large.html"].map(|it| folder.path().join(it));
    let (table, literal) = (MARKUP.replace('"', "\"\""), MARKUP.replace('\'', "''"));
    let create = format!(
        "CREATE TABLE \"{table}\" AS SELECT n, 'row ' || n AS word FROM generate_series(1, 5000) s(n);"
    );
    let count = |least| {
        format!("SELECT count(*) FROM \"{table}\" WHERE n > {least} AND word <> '{literal}'")
    };

    let script = format!(
        "{create}\n\\save \"{}\" EXPLAIN HTML {one};\nSET device = gpu; PROFILE {one};\n\\save \"{}\"",
        plan.display(),
        on_gpu.display(),
        one = count(1),
    );
    output(Command::new(PENSTOCK).args(["sql", "--device", "cpu", "-c", &script]));
    let joined = |least| format!("SELECT * FROM ({}) a, ({}) b", count(least), count(least + 1000));
    let many = (0..25).map(joined).collect::<Vec<_>>().join(" UNION ALL ");
    let explain = format!("EXPLAIN (ANALYZE, FORMAT HTML) {many}");
    output(served.tool("psql").args(["-XAtq", "-c", &create, "-c", &explain, "-o"]).arg(&large));

    let reader = "tests/server/page.py";
    let counts = output(Command::new("python3").args([reader, MARKUP]).args([plan, on_gpu, large]));
    let counts: Vec<usize> = counts.split_whitespace().map(|it| it.parse().unwrap()).collect();
    assert!(
        matches!(counts[..], [5..=9, 0, _, (1..), (200..), 0]),
        "nodes, and those on the GPU: {counts:?}"
    );
}

#[test]
fn a_failed_save_leaves_the_file_alone() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kept"), "as it was").unwrap();
    for (command, reason) in [
        (r"\save kept", "there is no such profile"),
        (r"\save kept SELECT 1 / 0", "by zero"),
        (r"\save missing/page SELECT 1", "cannot write missing/page"),
    ] {
        let mut terminal = Command::new(PENSTOCK);
        let ran = terminal
            .current_dir(&folder)
            .args(["sql", "--device", "cpu", "-c", command])
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&ran.stderr);
        assert!(!ran.status.success() && said.contains(reason), "{command}: {said}");
    }
    assert_eq!(std::fs::read_to_string(folder.path().join("kept")).unwrap(), "as it was");
}
