//! A profile as lines. The nodes of one pipeline stand under each other, and a pipeline that feeds
//! a node is indented below it.

use super::{Node, Profile, State, grouped, size};

/// Deeper pipelines are indented no further.
const MAX_DEPTH: usize = 40;

pub fn lines(profile: &Profile) -> Vec<String> {
    let (mut lines, mut depths) = (Vec::new(), Vec::<usize>::new());
    let id_width = profile.nodes.len().to_string().len();
    for (index, node) in profile.nodes.iter().enumerate() {
        let parent = node.parent.filter(|parent| *parent < index);
        let is_new = parent.is_none_or(|parent| profile.nodes[parent].pipeline != node.pipeline);
        depths.push(parent.map_or(0, |parent| depths[parent] + usize::from(is_new)));
        let margin = "│ ".repeat(depths[index].min(MAX_DEPTH));
        if is_new {
            lines.push(format!("{margin}┌ pipeline {}", node.pipeline));
        }
        let title = [&*node.executor, &node.comment].join(" ");
        lines.push(format!(
            "{margin}│ {:id_width$} {} [{}]  {}",
            index + 1,
            title.trim_end(),
            node.device(),
            figures(node)
        ));
        let fallback = node.fallback.iter().map(|reason| ("not on the GPU", reason));
        for (label, text) in
            node.about.details.iter().map(|(label, text)| (&**label, text)).chain(fallback)
        {
            lines.push(format!(
                "{margin}│ {:id_width$}   {label}: {}",
                "",
                text.replace(char::is_control, " ")
            ));
        }
    }
    if profile.state != State::Planned {
        let plan = profile.plan_id.map(|id| format!(", plan {id}")).unwrap_or_default();
        let (state, reused) =
            (format!("{:?}", profile.state), if profile.is_plan_reused { " (reused)" } else { "" });
        lines.push(format!(
            "Statement {}{plan}{reused}: {}",
            profile.statement_id,
            state.to_lowercase()
        ));
    }
    lines.extend(profile.times.map(|it| {
        format!(
            "Time: {:.3} ms (planning {:.3}, compiling {:.3}, queued {:.3}, running {:.3})",
            it.total_ms, it.planning_ms, it.compiling_ms, it.queued_ms, it.running_ms
        )
    }));
    lines
}

fn figures(node: &Node) -> String {
    let mut figures = vec![format!("est_rows: {}", grouped(node.est_rows))];
    figures.extend(node.actual_rows.map(|rows| format!("actual_rows: {}", grouped(rows))));
    if let Some(work) = node.work {
        figures.push(format!("time: {:.3} ms", work.time_ms));
        let sizes = [
            ("memory", work.memory_bytes),
            ("read", work.read_bytes),
            ("moved", work.moved_bytes),
            ("spooled", work.spooled_bytes),
        ];
        figures.extend(
            sizes
                .iter()
                .filter(|it| it.1 > 0)
                .map(|(label, bytes)| format!("{label}: {}", size(*bytes))),
        );
    }
    figures.extend(node.about.scan.iter().map(|it| {
        format!("chunks_scanned: {}  chunks_skipped: {}", it.chunks_scanned, it.chunks_skipped)
    }));
    figures
        .extend((!node.kernels.is_empty()).then(|| format!("kernel: {}", node.kernels.join(" "))));
    figures.join("  ")
}
