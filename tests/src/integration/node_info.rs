//! `SHOW_NODE_INFO`: its columns, the shape of its tree, and exact row counts.

use penstock::Connection;
use penstock_tests::{Assignments, CPU, GPU, connect, query};

fn shop(device: Assignments) -> Connection {
    let mut connection = connect(&[device, &[("chunkRows", "5000")]].concat());
    for sql in [
        "CREATE TABLE sales AS SELECT i AS id, i % 100 AS shop, i % 10 AS amount, 'note ' || i AS note
         FROM generate_series(1, 20000) AS g(i)",
        "CREATE TABLE shops AS SELECT i AS shop FROM generate_series(0, 49) AS g(i)",
    ] {
        connection.execute(sql).unwrap();
    }
    connection
}

/// Runs `sql`, and gives each of its nodes as `type rows`, indented by its depth.
fn tree(connection: &mut Connection, sql: &str) -> Vec<String> {
    connection.execute(sql).unwrap();
    let mut depths = Vec::new();
    let line = |(index, node): (usize, Vec<String>)| {
        assert_eq!(node[1], (index + 1).to_string());
        depths.push(node[7].parse::<usize>().map_or(0, |parent| depths[parent - 1] + 1));
        format!("{}{} {}", " ".repeat(depths[index]), node[2], node[3])
    };
    query(connection, "SELECT SHOW_NODE_INFO(LAST_STATEMENT_ID())")
        .into_iter()
        .enumerate()
        .map(line)
        .collect()
}

const JOIN: &str = "SELECT sum(amount) FROM sales JOIN shops USING (shop) WHERE amount < 3";

#[test]
fn a_filtered_join_with_a_sum_on_the_gpu() {
    assert_eq!(
        tree(&mut shop(GPU), JOIN),
        [
            "PushToNetworkQueue 1",
            " GpuToCpu 1",
            "  Reduce 1",
            "   Join 3000",
            "    GpuDecompress 50",
            "     CpuToGpu 50",
            "      CpuDecompress 50",
            "       ReadTable 50",
            "    Filter 6000",
            "     GpuTransform 20000",
            "      GpuDecompress 20000",
            "       CpuToGpu 20000",
            "        CpuDecompress 20000",
            "         ReadTable 20000",
        ]
    );
}

#[test]
fn a_filtered_join_with_a_sum_on_the_cpu() {
    assert_eq!(
        tree(&mut shop(CPU), JOIN),
        [
            "PushToNetworkQueue 1",
            " CpuReduce 1",
            "  CpuJoin 3000",
            "   CpuDecompress 50",
            "    ReadTable 50",
            "   CpuFilter 6000",
            "    CpuDecompress 20000",
            "     ReadTable 20000",
        ]
    );
}

#[test]
fn returned_text_is_gathered_after_the_filter_and_skipped_chunks_are_not_read() {
    assert_eq!(
        tree(&mut shop(GPU), "SELECT note FROM sales WHERE id > 15000 AND shop = 7"),
        [
            "PushToNetworkQueue 50",
            " DeferredGather 50",
            "  GpuToCpu 50",
            "   Filter 50",
            "    GpuTransform 5000",
            "     GpuDecompress 5000",
            "      CpuToGpu 5000",
            "       CpuDecompress 5000",
            "        ReadTable 5000",
        ]
    );
}

#[test]
fn a_top_k_gathers_only_the_rows_that_it_keeps() {
    let nodes = tree(&mut shop(CPU), "SELECT note FROM sales ORDER BY id DESC LIMIT 3");
    assert_eq!(
        nodes[..4],
        ["PushToNetworkQueue 3", " DeferredGather 3", "  Top 3", "   CpuSort 3"]
    );
}

#[test]
fn the_columns_are_sqreams_and_an_unknown_id_has_no_rows() {
    let rows = connect(CPU).query("select show_node_info(987654321)").unwrap();
    let names: Vec<&str> =
        rows.schema().unwrap().fields().iter().map(|field| field.name().as_str()).collect();
    let expected = "stmt_id node_id node_type rows chunks avg_rows_in_chunk time parent_node_id read write comment timeSum";
    assert_eq!(names.join(" "), expected);
    assert_eq!(rows.count(), 0);
}

#[test]
fn a_comment_holds_no_comma_or_line_break_and_says_why_a_node_fell_back() {
    let mut connection = connect(GPU);
    connection.execute("CREATE TABLE \"a,\nb\" AS SELECT 1 AS n").unwrap();
    connection.execute("SELECT median(n) FROM \"a,\nb\"").unwrap();
    let comments = query(
        &mut connection,
        "SELECT comment FROM show_node_info(LAST_STATEMENT_ID()) WHERE comment IS NOT NULL",
    )
    .concat();
    assert!(comments.iter().any(|comment| comment.starts_with("public.a  b")), "{comments:?}");
    assert!(
        comments
            .iter()
            .any(|comment| comment.contains("not on the GPU") && comment.contains("median")),
        "{comments:?}"
    );
}

#[test]
fn the_last_thousand_finished_statements_are_kept() {
    let mut connection = connect(CPU);
    for _ in 0..1005 {
        connection.execute("SELECT 1").unwrap();
    }
    let kept = "SELECT count(DISTINCT stmt_id), min(stmt_id) FROM information_schema.node_info";
    assert_eq!(query(&mut connection, kept), [["1000", "6"]]);
}
