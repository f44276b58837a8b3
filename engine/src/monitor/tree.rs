//! The tree of chunk producers that users see, laid out from a placed plan.
//!
//! One plan node shows as one or more producers, each a [`Stage`] of it. Executors look their
//! counters up by node and stage, and never name or number a producer themselves.

use std::sync::Arc;

use hashbrown::HashMap;

use super::Counters;
use crate::plan::files::{ClientFormat, FileFormat};
use crate::plan::{About, Class, Device, Expr, JoinKind, Node, NodeId, Op};

#[derive(Debug, Default)]
pub struct NodeTree {
    /// In pre-order, the sink first. A producer's `node_id` is its index plus one.
    producers: Vec<ChunkProducer>,
    stages: HashMap<(NodeId, Stage), usize>,
    pub created_at_unix_seconds: i64,
    pub is_plan_reused: bool,
    /// The setting that bounds the statement's memory, and that bound.
    pub memory_limit: (&'static str, u64),
    pipelines: u32,
    /// Of a trial: the tree that it stands in for, and the counters that it has instead.
    base: Option<Arc<NodeTree>>,
    trials: HashMap<(NodeId, Stage), Arc<Counters>>,
}

#[derive(Debug)]
pub struct ChunkProducer {
    pub node_type: &'static str,
    pub parent: Option<usize>,
    pub device: Device,
    pub comment: String,
    pub estimated_rows: f64,
    pub fallback: Option<String>,
    pub pipeline: u32,
    pub about: Option<Arc<About>>,
    pub columns: usize,
    /// Its keys that are compared as text.
    pub text_keys: Vec<String>,
    pub counters: Arc<Counters>,
}

/// The producers of one plan node, from its input to its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// `LocateFiles` of files.
    Locate,
    /// `ReadTable` of a scan; `ReadFiles` of text files.
    Read,
    /// `CpuDecompress` of a scan on the GPU. On the CPU that is the scan's `Main`.
    Decompress,
    /// `CpuToGpu` of a scan on the GPU.
    UploadColumns,
    /// The `GpuTransform` that computes the conditions of a filter on the GPU.
    Predicate,
    /// The node's own work, and its output. Of a scan: `GpuDecompress` or `CpuDecompress`.
    Main,
    /// `CpuToGpu` above a host node whose consumer is on the GPU.
    Upload,
    /// `GpuToCpu` above a GPU node whose consumer is on the host.
    Download,
    /// `SortMerge` above the `GpuToCpu` of a sort that has no limit.
    Merge,
}

impl Stage {
    const ALL: [Stage; 9] = {
        use Stage::*;
        [Locate, Read, Decompress, UploadColumns, Predicate, Main, Upload, Download, Merge]
    };
}

/// Where a statement's rows end up.
#[derive(Clone, Debug)]
pub enum Sink {
    Client,
    Table(String),
    Files(String),
}

impl NodeTree {
    /// Placed nodes count from 1.
    pub const SINK: NodeId = NodeId(0);

    pub fn new(root: &Node, sink: Sink, columns: usize) -> NodeTree {
        let (node_type, comment) = match sink {
            Sink::Client => ("PushToNetworkQueue", String::new()),
            Sink::Table(name) => ("WriteTable", name),
            Sink::Files(location) => ("WriteFiles", location),
        };
        let created_at_unix_seconds = chrono::Utc::now().timestamp();
        let mut tree = NodeTree { created_at_unix_seconds, pipelines: 1, ..NodeTree::default() };
        tree.producers.push(ChunkProducer {
            node_type,
            parent: None,
            device: Device::Cpu,
            comment,
            estimated_rows: root.estimated_rows,
            fallback: None,
            pipeline: 1,
            about: None,
            columns,
            text_keys: Vec::new(),
            counters: Arc::default(),
        });
        tree.stages.insert((NodeTree::SINK, Stage::Main), 0);
        tree.add(root, 0, Device::Cpu, 1, None);
        tree
    }

    /// The counters of one stage of a node. A node that spools may go through a stage that is not
    /// shown, whose costs are then the node's own.
    ///
    /// # Panics
    /// If the node is not in the tree.
    pub fn counters(&self, node: NodeId, stage: Stage) -> Arc<Counters> {
        self.find(node, stage).cloned().unwrap_or_else(|| {
            let costs = self.find(node, Stage::Main).expect("every node is in the tree").trial();
            costs.revoke();
            costs
        })
    }

    fn find(&self, node: NodeId, stage: Stage) -> Option<&Arc<Counters>> {
        match &self.base {
            Some(base) => self.trials.get(&(node, stage)).or_else(|| base.find(node, stage)),
            None => Some(&self.producers[*self.stages.get(&(node, stage))?].counters),
        }
    }

    /// A tree for executors alone, through which the rows of `nodes` can be taken back.
    pub fn trial(self: &Arc<Self>, nodes: impl Iterator<Item = NodeId>) -> NodeTree {
        let stages = nodes.flat_map(|node| Stage::ALL.map(|stage| (node, stage)));
        let trials = stages.filter_map(|key| Some((key, self.find(key.0, key.1)?.trial())));
        NodeTree { base: Some(self.clone()), trials: trials.collect(), ..NodeTree::default() }
    }

    pub fn revoke(&self) {
        self.trials.values().for_each(|counters| counters.revoke());
    }

    pub fn sink(&self) -> &Arc<Counters> {
        self.find(NodeTree::SINK, Stage::Main).expect("every tree has a sink")
    }

    pub fn producers(&self) -> &[ChunkProducer] {
        &self.producers
    }

    /// How many rows its sources have emitted, and how many they are expected to.
    pub fn source_rows(&self) -> (f64, f64) {
        const SOURCES: [&str; 5] =
            ["ReadTable", "ReadParquet", "ParseCsv", "ParseJson", "GenerateSeries"];
        let sources = self.producers.iter().filter(|it| SOURCES.contains(&it.node_type));
        sources.fold((0.0, 0.0), |(done, all), source| {
            let rows = source.counters.read().rows as f64;
            (done + rows, all + source.estimated_rows.max(rows))
        })
    }

    fn new_pipeline(&mut self) -> u32 {
        self.pipelines += 1;
        self.pipelines
    }

    /// `order` names the clustering key that a node above relies on.
    fn add(
        &mut self,
        node: &Node,
        mut parent: usize,
        consumer: Device,
        mut pipeline: u32,
        order: Option<&str>,
    ) {
        let stretches =
            if node.is_presorted() { node.stretches.as_deref() } else { node.in_stretches() };
        let order = order.or(stretches.map(|it| &*it.key_name));
        let crossing = match (node.device, consumer) {
            (Device::Gpu, Device::Cpu) => Some((Stage::Download, "GpuToCpu", Device::Gpu)),
            (Device::Cpu, Device::Gpu) => Some((Stage::Upload, "CpuToGpu", Device::Gpu)),
            _ => None,
        };
        let is_sorted_runs = matches!(
            (&node.op, crossing),
            (Op::Sort { limit: None, .. }, Some((Stage::Download, ..)))
        );
        let merge = is_sorted_runs.then_some((Stage::Merge, "SortMerge", Device::Cpu));
        let subject = match node.op {
            Op::Scan(_) => Stage::Read,
            Op::Files(ref files) if files.options.client.is_none() => Stage::Locate,
            _ => Stage::Main,
        };
        for (stage, node_type, device) in merge.into_iter().chain(crossing).chain(stages(node)) {
            // A node that must have all its rows ends a pipeline, and so does leaving a device.
            let takes_all = matches!(node.op, Op::Reduce(_) | Op::Sort { .. } | Op::Window(_))
                && order.is_none();
            let has_crossed = self.producers[parent].node_type == "CpuToGpu" && crossing.is_some();
            let is_first = self.producers[parent].pipeline != pipeline;
            let is_last_on_gpu = self.producers[parent].node_type == "GpuToCpu";
            if !is_first
                && (stage == Stage::Download
                    || stage == Stage::Main && takes_all && !is_last_on_gpu
                    || has_crossed)
            {
                pipeline = self.new_pipeline();
            }
            let is_described =
                stage == if matches!(node.op, Op::Scan(_)) { subject } else { Stage::Main };
            let rows_of = if stage == Stage::Predicate { &node.inputs[0] } else { node };
            self.stages.insert((node.id, stage), self.producers.len());
            self.producers.push(ChunkProducer {
                node_type,
                parent: Some(parent),
                device,
                comment: if stage == subject {
                    comment(node, order.is_some())
                } else {
                    String::new()
                },
                estimated_rows: rows_of.estimated_rows,
                fallback: node.fallback.clone().filter(|_| stage == Stage::Main),
                pipeline,
                about: is_described.then(|| about(node, order)).flatten(),
                columns: node.output.len(),
                text_keys: if is_described { text_keys(node) } else { Vec::new() },
                counters: Arc::default(),
            });
            parent = self.producers.len() - 1;
        }
        // SQream numbers a join's right-hand input first.
        let mut inputs: Vec<&Node> = node.inputs.iter().collect();
        if matches!(node.op, Op::Join(_)) {
            inputs.reverse();
        }
        let last = inputs.len();
        for (place, input) in (1..).zip(inputs) {
            let streams = place == last
                && !matches!(node.op, Op::UnionAll(_) | Op::Shared { .. } | Op::Recursive { .. });
            let own = if streams { pipeline } else { self.new_pipeline() };
            self.add(input, parent, node.device, own, order);
        }
    }
}

fn about(node: &Node, order: Option<&str>) -> Option<Arc<About>> {
    let mut about = node.about.clone()?;
    if about.scan.is_some() {
        // A scan is described before the columns that no one reads are dropped.
        Arc::make_mut(&mut about).details.splice(..0, node.described(&Default::default()).details);
    }
    if let Some((way, key)) = use_of_order(node).zip(order) {
        let text = if about.scan.is_some() { way.to_owned() } else { format!("{way} on {key}") };
        Arc::make_mut(&mut about).add("order used", text);
    }
    Some(about)
}

fn use_of_order(node: &Node) -> Option<&'static str> {
    match node.op {
        Op::Scan(_) => Some("in clustering order"),
        Op::Join(_) => Some("merge"),
        Op::Reduce(_) => Some("streaming"),
        Op::Sort { .. } => Some("partial sort"),
        _ => None,
    }
}

fn text_keys(node: &Node) -> Vec<String> {
    let keys: Vec<&Expr> = match &node.op {
        Op::Join(join) => join.keys.iter().map(|key| &key.probe).collect(),
        Op::Reduce(reduce) => reduce.keys.iter().map(|(_, key)| key).collect(),
        _ => Vec::new(),
    };
    keys.into_iter().filter(|key| key.class() == Class::Text).map(|key| node.printed(key)).collect()
}

/// The producers of `node`, from its output down.
fn stages(node: &Node) -> Vec<(Stage, &'static str, Device)> {
    use Device::{Cpu, Gpu};
    let on_gpu = node.device == Gpu;
    let either = |gpu, cpu| if on_gpu { gpu } else { cpu };
    let main = match &node.op {
        Op::Scan(_) if on_gpu => {
            return vec![
                (Stage::Main, "GpuDecompress", Gpu),
                (Stage::UploadColumns, "CpuToGpu", Gpu),
                (Stage::Decompress, "CpuDecompress", Cpu),
                (Stage::Read, "ReadTable", Cpu),
            ];
        }
        Op::Scan(_) => {
            return vec![(Stage::Main, "CpuDecompress", Cpu), (Stage::Read, "ReadTable", Cpu)];
        }
        Op::Files(files) => {
            let (read, locate) =
                ((Stage::Read, "ReadFiles", Cpu), (Stage::Locate, "LocateFiles", Cpu));
            return match files.options.format {
                _ if files.options.client == Some(ClientFormat::Binary) => {
                    vec![(Stage::Main, "PopNetworkQueue", Cpu)]
                }
                _ if files.options.client.is_some() => {
                    vec![(Stage::Main, "ParseCsv", Cpu), (Stage::Read, "PopNetworkQueue", Cpu)]
                }
                FileFormat::Parquet => vec![(Stage::Main, "ReadParquet", Cpu), locate],
                FileFormat::Csv => vec![(Stage::Main, "ParseCsv", Cpu), read, locate],
                FileFormat::Json => vec![(Stage::Main, "ParseJson", Cpu), read, locate],
            };
        }
        Op::Filter(_) if on_gpu => {
            return vec![(Stage::Main, "Filter", Gpu), (Stage::Predicate, "GpuTransform", Gpu)];
        }
        Op::Filter(_) => "CpuFilter",
        Op::Values(_) => "LiteralValues",
        Op::Statistics { .. } => "ReadTableMetadata",
        Op::Series { .. } => "GenerateSeries",
        Op::Transform(_) => either("GpuTransform", "CpuTransform"),
        Op::Join(join) if join.keys.is_empty() => either("LoopJoin", "CpuLoopJoin"),
        Op::Join(_) => either("Join", "CpuJoin"),
        Op::Reduce(reduce) if reduce.aggregates.is_empty() => either("Distinct", "CpuDistinct"),
        Op::Reduce(_) => either("Reduce", "CpuReduce"),
        Op::Gather(_) => "DeferredGather",
        Op::Sort { .. } if node.is_presorted() => return Vec::new(),
        Op::Sort { .. } => either("Sort", "CpuSort"),
        Op::Top { .. } => "Top",
        Op::Window(window) if window.calls.iter().all(|call| call.is_ranking()) => {
            either("WindowRanking", "CpuWindowRanking")
        }
        Op::Window(_) => either("Window", "CpuWindow"),
        Op::Rechunk => "Rechunk",
        Op::UnionAll(_) => "UnionAll",
        Op::Shared { .. } | Op::Supplied(_) => "SharedResult",
        Op::Unnest(_) => "Unnest",
        Op::Recursive { .. } => "RecursiveUnion",
        Op::LastRound { .. } => "WorkTable",
    };
    vec![(Stage::Main, main, node.device)]
}

fn comment(node: &Node, uses_order: bool) -> String {
    let (subject, way) = (subject(node), use_of_order(node).filter(|_| uses_order));
    let parts = [Some(&*subject).filter(|it| !it.is_empty()), way];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn subject(node: &Node) -> String {
    match &node.op {
        Op::Scan(scan) => scan.table.to_string(),
        Op::Gather(gather) => gather.table.to_string(),
        Op::Statistics { table, .. } => table.to_string(),
        Op::Shared { id, .. } => format!("result {}", id + 1),
        Op::Files(files) => files.options.location.clone(),
        Op::Join(join) => match join.kind {
            JoinKind::Inner if join.keys.is_empty() && join.residual.is_none() => "cross",
            JoinKind::Inner => "inner",
            JoinKind::Left => "left",
            JoinKind::Right => "right",
            JoinKind::Full => "full",
            JoinKind::Semi | JoinKind::BuildSemi => "semi",
            JoinKind::Anti | JoinKind::BuildAnti => "anti",
            JoinKind::Mark { .. } => "mark",
        }
        .to_owned(),
        _ => String::new(),
    }
}
