//! `\watch ID`: a statement's nodes, drawn again and again while it runs.

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

use console::Term;

use super::session::Session;
use crate::error::{Error, Result};
use crate::output::{self, Table, harmless};

const TICK: Duration = Duration::from_millis(50);
const TICKS_BETWEEN_FRAMES: u32 = 10;

/// Each with whether it holds numbers.
const COLUMNS: [(&str, bool); 8] = [
    ("node_id", true),
    ("node_type", false),
    ("rows", true),
    ("chunks", true),
    ("read", true),
    ("write", true),
    ("timeSum", true),
    ("comment", false),
];

pub fn watch(session: &Session, id: u64) -> Result<()> {
    let mut drawn_lines = 0;
    loop {
        let (frame, is_running) = frame(session, id)?;
        let mut lines: Vec<String> = frame.lines().map(str::to_owned).collect();
        if let Some((height, width)) = output::screen() {
            // What has scrolled or wrapped cannot be drawn over. The last frame is whole.
            if is_running {
                lines.truncate(height.saturating_sub(1));
                lines
                    .iter_mut()
                    .for_each(|line| *line = console::truncate_str(line, width, "").into());
            }
            Term::stdout().clear_last_lines(drawn_lines)?;
        }
        writeln!(io::stdout(), "{}", lines.join("\n"))?;
        drawn_lines = lines.len();
        for _ in 0..TICKS_BETWEEN_FRAMES {
            if !is_running || session.signals.is_interrupted() {
                return Ok(());
            }
            std::thread::sleep(TICK);
        }
    }
}

/// Also returns whether the statement is still running.
fn frame(session: &Session, id: u64) -> Result<(String, bool)> {
    let process = session.aside.texts(&format!(
        "SELECT state, \"time\", CAST(progress * 100 AS INT), left(info, 200)
         FROM information_schema.processlist WHERE stmt_id = {id}"
    ))?;
    let columns = COLUMNS.map(|(name, _)| format!("\"{name}\"")).join(", ");
    let nodes = session
        .aside
        .texts(&format!("SELECT {columns}, parent_node_id FROM SHOW_NODE_INFO({id}) ORDER BY 1"))?;
    let title = match process.first().map(Vec::as_slice) {
        Some([state, seconds, percent, text]) => {
            let share = if percent.is_empty() { String::new() } else { format!(", {percent}%") };
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            format!("Statement {id}: {state}, {seconds} s{share}: {text}")
        }
        _ if nodes.is_empty() => {
            let message = format!("statement {id} is not running, and its nodes are not kept");
            return Err(Error::refusal(message));
        }
        _ => format!("Statement {id} has ended."),
    };
    let mut frame = format!("{}\n", harmless(&title)).into_bytes();
    let (mut table, mut depths) = (Table::new(COLUMNS, None), HashMap::new());
    for mut node in nodes {
        let depth = node.pop().and_then(|parent| depths.get(&parent)).map_or(0, |above| above + 1);
        if let [id, node_type, ..] = node.as_mut_slice() {
            depths.insert(id.clone(), depth);
            node_type.insert_str(0, &" ".repeat(depth));
        }
        table.row(&node, &mut frame)?;
    }
    table.finish(&mut frame)?;
    Ok((String::from_utf8_lossy(&frame).into_owned(), !process.is_empty()))
}
