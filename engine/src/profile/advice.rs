//! Reads a profile for the signs of a slow query. `docs/tuning.md` has each threshold.

use serde::Serialize;

use super::{Node, Profile, State, Work, grouped, size};
use crate::gpu::IN_PARTS;
use crate::plan::ScanAbout;
use crate::settings::show_names;
use crate::sql::statements::{quoted, schemas};

/// Fewer rows take too little time to matter.
const MANY_ROWS: u64 = 1_000_000;
const WIDE_RESULT_VALUES: u64 = 10_000_000;
const UNSKIPPED_SHARE: f64 = 0.05;
/// A table of fewer chunks has too few for any clustering to skip.
const MIN_CLUSTERED_CHUNKS: u64 = 8;
const SPARSE_SHARE: f64 = 0.001;
const MISESTIMATE_FACTOR: u64 = 100;
const NOTABLE_ROWS: u64 = 100_000;
const EXPLOSION_FACTOR: u64 = 10;
const LARGE_UPLOAD_BYTES: u64 = 64 << 20;
/// A cost that is told by the clock must be this long, and half of the statement's time.
const LONG_MS: f64 = 500.0;

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub node_id: Option<usize>,
    pub kernel: Option<String>,
    /// The time of the nodes that it concerns, of which some could be saved.
    pub time_at_stake_ms: f64,
    pub evidence: String,
    pub advice: String,
    pub statement: Option<String>,
}

/// One node of a profile that has all its figures.
#[derive(Clone, Copy)]
struct At<'a> {
    profile: &'a Profile,
    index: usize,
}

/// The most time first.
pub fn findings(profile: &Profile) -> Vec<Finding> {
    if profile.times.is_none() {
        return Vec::new();
    }
    let of_node = [
        spooling,
        wide_result,
        no_skipping,
        text_keys,
        sparse_chunks,
        misestimate,
        explosion,
        fallback,
        upload,
        fusion,
    ];
    let nodes = (0..profile.nodes.len()).map(|index| At { profile, index });
    let of_nodes = nodes.flat_map(|at| of_node.iter().filter_map(move |sign| sign(at)));
    let mut findings: Vec<Finding> = of_nodes.chain(compiling(profile)).collect();
    findings.sort_by(|a, b| b.time_at_stake_ms.total_cmp(&a.time_at_stake_ms));
    findings
}

impl<'a> At<'a> {
    fn node(self) -> &'a Node {
        &self.profile.nodes[self.index]
    }

    fn work(self) -> Work {
        self.node().work.unwrap_or_default()
    }

    fn rows(self) -> u64 {
        self.node().actual_rows.unwrap_or(0)
    }

    fn is(self, operations: &[&str]) -> bool {
        operations.contains(&self.node().operation())
    }

    fn inputs(self) -> impl Iterator<Item = At<'a>> {
        self.profile.inputs(self.index).map(move |index| At { index, ..self })
    }

    fn rows_in(self) -> u64 {
        self.inputs().map(At::rows).max().unwrap_or(0)
    }

    /// Its consumer, and so on up.
    fn above(self) -> impl Iterator<Item = At<'a>> {
        let parent = |at: &At<'a>| {
            at.node().parent.filter(|parent| *parent < at.index).map(|index| At { index, ..*at })
        };
        std::iter::successors(parent(&self), parent)
    }

    /// Itself, and all that it draws on.
    fn below(self) -> impl Iterator<Item = At<'a>> {
        let rest =
            (self.index + 1..self.profile.nodes.len()).map(move |index| At { index, ..self });
        [self].into_iter().chain(rest.take_while(move |at| at.node().parent >= Some(self.index)))
    }

    /// The scan that this node filters, if it stands right over one.
    fn filtered_scan(self) -> Option<(At<'a>, &'a ScanAbout)> {
        const READING: [&str; 4] = ["Transform", "GpuDecompress", "CpuToGpu", "CpuDecompress"];
        let scan =
            self.below().skip(1).find(|at| !at.is(&READING)).filter(|_| self.is(&["Filter"]))?;
        Some((scan, scan.node().about.scan.as_ref()?))
    }

    /// The kernel that computes its rows, whose time is booked on the last node in it.
    fn kernel(self) -> Option<&'a String> {
        self.node().kernels.last()
    }

    fn fused(self) -> impl Iterator<Item = At<'a>> {
        let all = (0..self.profile.nodes.len()).map(move |index| At { index, ..self });
        all.filter(move |at| {
            at.index == self.index || self.kernel().is_some_and(|it| at.node().kernels.contains(it))
        })
    }

    fn finding(self, kind: &'static str, evidence: String, advice: impl Into<String>) -> Finding {
        Finding {
            kind,
            node_id: Some(self.index + 1),
            kernel: self.kernel().cloned(),
            time_at_stake_ms: time_of(self.fused()),
            evidence,
            advice: advice.into(),
            statement: None,
        }
    }
}

fn time_of<'a>(nodes: impl Iterator<Item = At<'a>>) -> f64 {
    (nodes.map(|at| at.work().time_ms).sum::<f64>() * 1e3).round() / 1e3
}

fn table_name(scan: &ScanAbout) -> String {
    [schemas::split(&scan.table.schema).1, &scan.table.name]
        .map(|name| show_names(&[name.to_owned()]))
        .join(".")
}

fn spooling(at: At) -> Option<Finding> {
    let (Work { spooled_bytes, memory_bytes, .. }, (setting, limit_bytes)) =
        (at.work(), &at.profile.memory_limit);
    if spooled_bytes == 0 {
        let evidence = || {
            format!(
                "{} rows did not fit the GPU, and went through it in parts",
                grouped(at.rows_in())
            )
        };
        let advice = "Raise gpuMemoryGB if the card has more, or filter the node's input earlier";
        return at
            .node()
            .comment
            .contains(IN_PARTS)
            .then(|| at.finding("spooling", evidence(), advice));
    }
    // Spool files are narrowed and compressed, and tables have room to spare.
    let all_spooled: u64 =
        at.profile.nodes.iter().flat_map(|node| node.work).map(|work| work.spooled_bytes).sum();
    let wanted_gb =
        (16 * all_spooled + 2 * memory_bytes).max(2 * limit_bytes) as f64 / f64::from(1 << 30);
    let evidence = format!(
        "It wrote {} to disk, with {setting} allowing {}",
        size(spooled_bytes),
        size(*limit_bytes)
    );
    Some(Finding {
        statement: Some(format!("SET {setting} = {}", (wanted_gb * 10.0).ceil() / 10.0)),
        ..at.finding(
            "spooling",
            evidence,
            "Give it more memory if the machine has it, or filter and narrow its input",
        )
    })
}

fn wide_result(at: At) -> Option<Finding> {
    let columns = at.node().columns as u64;
    (at.is(&["PushToNetworkQueue"]) && at.rows().saturating_mul(columns) >= WIDE_RESULT_VALUES)
        .then(|| {
            let evidence = format!("It returned {} rows of {columns} columns", grouped(at.rows()));
            let moving = at.below().filter(|it| {
                it.is(&["PushToNetworkQueue", "DeferredGather", "GpuToCpu", "CpuDecompress"])
            });
            let finding = at.finding(
                "wide result",
                evidence,
                "Select fewer columns or rows, or write them with COPY TO",
            );
            Finding { time_at_stake_ms: time_of(moving), ..finding }
        })
}

fn no_skipping(at: At) -> Option<Finding> {
    let (scan, about) = at.filtered_scan()?;
    let share = at.rows() as f64 / scan.rows() as f64;
    if scan.rows() < MANY_ROWS || share >= UNSKIPPED_SHARE || about.chunks_skipped > 0 {
        return None;
    }
    let (table, column) = (table_name(about), show_names(&[about.best_clustering.clone()?]));
    let [schema, name] =
        [schemas::split(&about.table.schema).1, &about.table.name].map(|it| quoted(it, '\''));
    let smaller = match about.chunks_scanned < MIN_CLUSTERED_CHUNKS {
        true => format!(
            "SET chunkRows = {}; ",
            (scan.rows() / MIN_CLUSTERED_CHUNKS / 2).next_power_of_two()
        ),
        false => String::new(),
    };
    let evidence = format!(
        "It kept {} of {} rows ({:.2}%), and skipped none of {} chunks",
        grouped(at.rows()),
        grouped(scan.rows()),
        100.0 * share,
        grouped(about.chunks_scanned)
    );
    let advice = match about.can_skip {
        true => format!("Cluster {table} by {column}"),
        false => format!(
            "As written, no clustering helps it: chunks are skipped by IS NULL, by LIKE with a fixed start, and by comparing \
             one column itself with constants. Test {column} in such a way, and cluster {table} by it"
        ),
    };
    Some(Finding {
        statement: Some(format!(
            "{smaller}ALTER TABLE {table} CLUSTER BY {column}; SELECT RECHUNK({schema}, {name})"
        )),
        time_at_stake_ms: time_of(
            at.below().skip(1).filter(|it| it.kernel().is_none()).chain(at.fused()),
        ),
        ..at.finding("no chunks skipped", evidence, advice)
    })
}

fn text_keys(at: At) -> Option<Finding> {
    let keys = &at.node().text_keys;
    (!keys.is_empty() && at.rows_in() >= MANY_ROWS).then(|| {
        let evidence = format!(
            "{} rows were keyed by text that has no dictionary: {}",
            grouped(at.rows_in()),
            keys.join(", ")
        );
        at.finding(
            "text keys",
            evidence,
            "Key by an integer column, or store one such as CRC64 of the text",
        )
    })
}

fn sparse_chunks(at: At) -> Option<Finding> {
    let join =
        at.above().find(|it| !it.is(&["Transform"])).filter(|it| it.is(&["Join", "LoopJoin"]))?;
    let (is_probe, chunks) = (join.node().pipeline == at.node().pipeline, at.work().chunks);
    let is_sparse =
        at.rows_in() >= MANY_ROWS && (at.rows() as f64) < SPARSE_SHARE * at.rows_in() as f64;
    (at.is(&["Filter"]) && is_probe && is_sparse && chunks > 1).then(|| {
        let evidence = format!(
            "Its {} chunks went on to a join with {} rows each",
            grouped(chunks),
            grouped(at.rows() / chunks)
        );
        let finding = at.finding(
            "sparse chunks",
            evidence,
            "Put HIGH_SELECTIVITY( ) around the condition, which packs its rows",
        );
        Finding { time_at_stake_ms: time_of(join.fused()), ..finding }
    })
}

fn misestimate(at: At) -> Option<Finding> {
    let is_off = |at: At| {
        let (low, high) = (at.rows().min(at.node().est_rows), at.rows().max(at.node().est_rows));
        high >= NOTABLE_ROWS && high / low.max(1) >= MISESTIMATE_FACTOR
    };
    if !is_off(at) {
        return None;
    }
    // A LIMIT stops what streams into it early, and the rounds of a recursion add up.
    let streaming = at.above().take_while(|it| !it.is(&["Sort", "Reduce", "Distinct"]));
    let is_whole =
        at.profile.state == State::Succeeded && !streaming.into_iter().any(|it| it.is(&["Top"]));
    let joins = || at.above().filter(|it| it.is(&["Join", "LoopJoin"]));
    // A join with nothing to match does not start its other side.
    let is_unread = at.rows() == 0 && at.inputs().next().is_none();
    if !is_whole
        || is_unread
        || joins().next().is_none()
        || at.inputs().any(is_off)
        || at.above().any(|it| it.is(&["RecursiveUnion"]))
    {
        return None;
    }
    let evidence = format!(
        "It emitted {} rows, and {} were expected",
        grouped(at.rows()),
        grouped(at.node().est_rows)
    );
    let tables = at
        .below()
        .filter_map(|it| it.node().about.scan.as_ref())
        .map(|it| format!("ANALYZE TABLE {}", table_name(it)));
    let tables = tables
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect::<Vec<_>>()
        .join("; ");
    let advice = "The joins above it were ordered by that guess. Refresh the statistics, or write WITH (selectivity = x) after the table";
    Some(Finding {
        statement: (!tables.is_empty()).then_some(tables),
        time_at_stake_ms: time_of(joins()),
        ..at.finding("estimate far off", evidence, advice)
    })
}

fn explosion(at: At) -> Option<Finding> {
    let explodes = at.rows() >= MANY_ROWS && at.rows() / at.rows_in().max(1) >= EXPLOSION_FACTOR;
    (at.is(&["Join", "LoopJoin"]) && explodes).then(|| {
        let inputs: Vec<String> = at.inputs().map(|input| grouped(input.rows())).collect();
        let evidence = format!("It made {} rows of {}", grouped(at.rows()), inputs.join(" and "));
        let finding = at.finding(
            "exploding join",
            evidence,
            "Check that no join key is missing, or group one side by the key first",
        );
        let later = at
            .above()
            .filter(|it| it.node().pipeline == at.node().pipeline && it.kernel().is_none());
        Finding { time_at_stake_ms: time_of(at.fused().chain(later)), ..finding }
    })
}

fn fallback(at: At) -> Option<Finding> {
    // A scan only follows its consumer.
    let reason = at
        .node()
        .fallback
        .as_ref()
        .filter(|_| at.rows_in() >= NOTABLE_ROWS && !at.is(&["CpuDecompress"]))?;
    let evidence = format!("{} rows went through it on the CPU: {reason}", grouped(at.rows_in()));
    Some(Finding {
        statement: Some("SET device = cpu".to_owned()),
        ..at.finding(
            "fallback to the CPU",
            evidence,
            "Write it without what the GPU lacks, or keep the whole statement on the CPU",
        )
    })
}

fn upload(at: At) -> Option<Finding> {
    (at.is(&["CpuToGpu"]) && at.work().moved_bytes >= LARGE_UPLOAD_BYTES).then(|| {
        let is_stored = at.above().next().is_some_and(|it| it.is(&["GpuDecompress"]));
        let (advice, preparing) = match is_stored {
            true => ("Columns stay on the GPU, so the next run is spared this. If it is not, raise gpuMemoryGB", 3),
            false => ("Rows from the host are uploaded at every run. Store them in a table", 1),
        };
        let finding = at.finding("upload", format!("It uploaded {}", size(at.work().moved_bytes)), advice);
        Finding { time_at_stake_ms: time_of(at.below().take(preparing)), ..finding }
    })
}

fn is_long(time_ms: f64, profile: &Profile) -> bool {
    profile.times.is_some_and(|times| time_ms >= LONG_MS.max(times.total_ms / 2.0))
}

fn fusion(at: At) -> Option<Finding> {
    let working =
        || at.fused().filter(|it| it.is(&["Filter", "Join", "LoopJoin", "Reduce", "Distinct"]));
    // A kernel's first run may include the wait for its compiler.
    let time_ms = at.work().time_ms.min(at.profile.times?.running_ms);
    (is_long(time_ms, at.profile) && working().count() > 1).then(|| {
        let nodes: Vec<String> =
            working().map(|it| format!("{} {}", it.index + 1, it.node().executor)).collect();
        let evidence =
            format!("One kernel took {time_ms:.0} ms for the nodes {}", nodes.join(", "));
        Finding {
            statement: Some("SET gpuFusion = off".to_owned()),
            ..at.finding(
                "fused kernel",
                evidence,
                "Run it once unfused, to see which of them takes the time",
            )
        }
    })
}

fn compiling(profile: &Profile) -> Option<Finding> {
    let times = profile.times.filter(|times| is_long(times.compiling_ms, profile))?;
    Some(Finding {
        kind: "compiling",
        node_id: None,
        kernel: None,
        time_at_stake_ms: times.compiling_ms,
        evidence: format!("It waited {:.0} of its {:.0} ms for kernels to compile", times.compiling_ms, times.total_ms),
        advice: "Kernels are kept, so the next run is spared this. A query that runs only once may be quicker on the CPU".to_owned(),
        statement: Some("SET device = cpu".to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use super::super::Times;
    use super::*;

    /// A join and a filter in one kernel. No test can make a clock say this.
    fn kinds(kernel_ms: f64, compiling_ms: f64) -> Vec<(&'static str, Option<String>)> {
        let node = |executor: &str, parent, time_ms| Node {
            executor: executor.to_owned(),
            parent,
            kernels: vec!["abc123".to_owned()],
            work: Some(Work { time_ms, ..Work::default() }),
            ..Node::default()
        };
        let running_ms = 100.0 + kernel_ms;
        let times = Times {
            total_ms: running_ms + compiling_ms,
            compiling_ms,
            running_ms,
            ..Times::default()
        };
        let nodes =
            vec![node("Join", None, kernel_ms + compiling_ms), node("Filter", Some(0), 0.0)];
        let found = findings(&Profile { times: Some(times), nodes, ..Profile::default() });
        found.into_iter().map(|finding| (finding.kind, finding.statement)).collect()
    }

    #[test]
    fn what_takes_half_a_second_and_half_the_time_is_named() {
        assert_eq!(kinds(600.0, 0.0), [("fused kernel", Some("SET gpuFusion = off".to_owned()))]);
        assert_eq!(kinds(0.0, 600.0), [("compiling", Some("SET device = cpu".to_owned()))]);
        assert_eq!([kinds(300.0, 0.0), kinds(350.0, 450.0)], [[], []]);
        assert_eq!(kinds(1000.0, 600.0), kinds(600.0, 0.0));
    }
}
