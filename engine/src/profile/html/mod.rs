//! A profile as one page, which loads nothing and has no script: a node is a link, and its details
//! show while they are the link's target.
//!
//! Invariant: whatever a user may have written reaches the page through [`Text`].

mod timeline;
mod tree;

use std::fmt::{self, Display, Formatter, Write};

use super::advice::{self, Finding};
use super::{Node, Profile, State, grouped, size};

const HEAD: &str = r#"<!DOCTYPE html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">"#;
const STYLE: &str = include_str!("style.css");

pub struct Page<'a> {
    profile: &'a Profile,
    findings: Vec<Finding>,
    /// Of all the nodes together, and of the slowest.
    all_ms: f64,
    most_ms: f64,
}

/// Prints as itself, in an element or in a quoted attribute.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(character)),
            _ if character.is_control() && !character.is_ascii_whitespace() => {
                f.write_char('\u{fffd}')
            }
            _ => f.write_char(character),
        })
    }
}

fn time_ms(node: &Node) -> f64 {
    node.work.map_or(0.0, |work| work.time_ms)
}

fn duration(ms: f64) -> String {
    match ms {
        ..10.0 => format!("{ms:.2} ms"),
        ..1000.0 => format!("{ms:.1} ms"),
        _ => format!("{:.2} s", ms / 1e3),
    }
}

impl Page<'_> {
    pub fn of(profile: &Profile) -> Page<'_> {
        let times = profile.nodes.iter().map(time_ms);
        let (all_ms, most_ms) = (times.clone().sum(), times.fold(0.0, f64::max));
        Page { profile, findings: advice::findings(profile), all_ms, most_ms }
    }

    /// From 0 to 1, for the colour of what took this long.
    fn heat(&self, ms: f64) -> f64 {
        (ms / self.most_ms.max(1e-9)).min(1.0).powf(0.7)
    }

    fn time_and_share(&self, ms: f64) -> String {
        format!("{} · {:.0}%", duration(ms), 100.0 * ms / self.all_ms.max(1e-9))
    }

    fn findings_at(&self, index: usize) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(move |finding| finding.node_id == Some(index + 1))
    }

    fn header(&self, f: &mut Formatter) -> fmt::Result {
        let Profile { statement_id, state, times, nodes, query_text, .. } = self.profile;
        let title = if *state == State::Planned { "Plan" } else { "Profile" };
        let state = format!("{state:?}").to_lowercase();
        write!(f, "<title>{title} of statement {statement_id}</title><style>{STYLE}</style>")?;
        write!(
            f,
            "<header><h1>{title} of statement {statement_id} <span class='chip {state}'>{state}</span></h1><dl>"
        )?;
        let mut figure = |name, value: String| write!(f, "<div><dt>{name}<dd>{value}</div>");
        if let Some(it) = times {
            let parts = [
                ("Total", it.total_ms),
                ("Planning", it.planning_ms),
                ("Compiling", it.compiling_ms),
                ("Queued", it.queued_ms),
                ("Running", it.running_ms),
            ];
            parts.iter().filter(|it| it.1 > 0.0).try_for_each(|it| figure(it.0, duration(it.1)))?;
        }
        let on_gpu = nodes.iter().filter(|node| node.is_on_gpu).count();
        figure("Nodes on the GPU", format!("{on_gpu} of {}", nodes.len()))?;
        let sql = Text(query_text.trim());
        write!(
            f,
            "</dl></header><main><details><summary><code>{sql}</code></summary><pre>{sql}</pre></details>"
        )
    }

    fn overview(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "<div class='overview'>")?;
        if self.profile.times.is_none() {
            return write!(
                f,
                "<p class='note'>Click a node for its details. EXPLAIN ANALYZE HTML adds times and advice.</div>"
            );
        }
        write!(f, "<h2>Advice</h2>")?;
        if self.findings.is_empty() {
            write!(f, "<p class='note'>Nothing stands out.")?;
        }
        self.findings.iter().try_for_each(|it| finding(f, it))?;
        let mut slowest: Vec<_> =
            (1..).zip(&self.profile.nodes).filter(|it| time_ms(it.1) > 0.0).collect();
        slowest.sort_by(|a, b| time_ms(b.1).total_cmp(&time_ms(a.1)));
        write!(f, "<h2>Slowest nodes</h2>")?;
        for (id, node) in slowest.into_iter().take(8) {
            let (ms, width) = (time_ms(node), 100.0 * time_ms(node) / self.most_ms);
            write!(
                f,
                "<a class='slow' href='#at-{id}' style='--heat:{:.2};--width:{width:.1}%'>",
                self.heat(ms)
            )?;
            write!(
                f,
                "<span><i>{id}</i> {}</span>{}</a>",
                Text(&node.executor),
                self.time_and_share(ms)
            )?;
        }
        write!(
            f,
            "<p class='note'>A node's time is added up over threads. Click one for its details.</div>"
        )
    }

    fn details(&self, f: &mut Formatter, index: usize) -> fmt::Result {
        let (node, id) = (&self.profile.nodes[index], index + 1);
        // A link may lead to the details alone, or also bring the node into view.
        let chosen = format!("body:has(#node-{id}:target, #at-{id}:target)");
        write!(
            f,
            "<style>{chosen} {{ #node-{id} {{ display: block }} #at-{id} {{ --ring: 3px }} }}</style>"
        )?;
        write!(
            f,
            "<article id='node-{id}'><a class='close' href='#none' aria-label='Close'>×</a>"
        )?;
        let device = node.device();
        write!(
            f,
            "<h3><i>{id}</i> {} <span class='chip {device}'>{device}</span></h3>",
            Text(&node.executor)
        )?;
        write!(f, "<p class='note'>{}<table>", Text(&node.comment))?;
        let mut figures = vec![("Estimated rows", grouped(node.est_rows))];
        figures.extend(node.actual_rows.map(|rows| ("Actual rows", grouped(rows))));
        if let Some(work) = node.work {
            figures.extend([
                ("Time", self.time_and_share(work.time_ms)),
                ("Chunks", grouped(work.chunks)),
            ]);
            let sizes = [
                ("Memory", work.memory_bytes),
                ("Read", work.read_bytes),
                ("Moved", work.moved_bytes),
                ("Spooled", work.spooled_bytes),
            ];
            figures.extend(sizes.iter().filter(|it| it.1 > 0).map(|it| (it.0, size(it.1))));
        }
        if let Some(scan) = &node.about.scan {
            figures.push(("Chunks scanned", grouped(scan.chunks_scanned)));
            figures.push(("Chunks skipped", grouped(scan.chunks_skipped)));
        }
        figures.push(("Pipeline", node.pipeline.to_string()));
        figures.iter().try_for_each(|(name, value)| write!(f, "<tr><th>{name}<td>{value}"))?;
        write!(f, "</table>")?;
        let texts = node.about.details.iter().map(|(label, text)| (&**label, text));
        let texts = texts.chain(node.fallback.iter().map(|reason| ("not on the GPU", reason)));
        for (label, text) in texts.chain(node.kernels.iter().map(|name| ("kernel", name))) {
            write!(f, "<h2>{}</h2><pre>{}</pre>", Text(label), Text(text))?;
        }
        self.findings_at(index).try_for_each(|it| finding(f, it))?;
        writeln!(f, "</article>")
    }
}

fn finding(f: &mut Formatter, it: &Finding) -> fmt::Result {
    write!(f, "<div class='finding'><h4>{}", Text(it.kind))?;
    it.node_id.iter().try_for_each(|id| write!(f, " <a href='#at-{id}'>node {id}</a>"))?;
    write!(f, "<span>{}</span></h4>", duration(it.time_at_stake_ms))?;
    write!(f, "<p class='note'>{}<p>{}</p>", Text(&it.evidence), Text(&it.advice))?;
    it.statement.iter().try_for_each(|sql| write!(f, "<pre>{}</pre>", Text(sql)))?;
    write!(f, "</div>")
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(HEAD)?;
        self.header(f)?;
        self.timeline(f)?;
        self.tree(f)?;
        write!(f, "</main><aside>")?;
        self.overview(f)?;
        (0..self.profile.nodes.len()).try_for_each(|index| self.details(f, index))?;
        write!(f, "</aside></html>")
    }
}
