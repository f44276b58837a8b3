//! EXPLAIN, as a statement: another is planned, and perhaps run, and its profile is the result.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use penstock_storage::Snapshot;

use super::job::{Job, Outcome};
use super::run::Request;
use super::session::Work;
use crate::monitor::Sink;
use crate::plan::TableRef;
use crate::profile::{Profile, State};
use crate::settings::{DeviceChoice, ProfileKind};
use crate::sql::Command;
use crate::sql::statements::{Explain, Way};
use crate::{Error, Result};

impl Job {
    pub async fn explain(
        &self,
        explain: Explain,
        request: &Request,
        work: &mut Work,
    ) -> Result<Outcome> {
        let (Explain { command, way, format }, view) = (explain, work.transaction.view().clone());
        let profiles = match way {
            Way::Plan => self.planned(&command, &view)?,
            _ => vec![self.run_through(command, way, request, work).await?],
        };
        let rows = match way {
            Way::Kernels => self.kernels(&profiles[0]),
            _ => profiles.iter().flat_map(|it| it.printed(format)).map(|line| vec![line]).collect(),
        };
        // Quietly, so that the nodes that are shown stay those of the statement explained.
        let rows = Some(self.quietly().query(Explain::answer(way, rows), &view)?);
        Ok(Outcome { rows, ..Outcome::default() })
    }

    /// A statement such as MERGE has several plans.
    fn planned(&self, command: &Command, view: &Arc<Snapshot>) -> Result<Vec<Profile>> {
        let table = |shape| Sink::Table(TableRef::of(shape).to_string());
        let sink = match command {
            Command::CreateTable(new) => table(&new.shape),
            Command::Write(write) | Command::Consume(write, _) => table(&write.table),
            Command::Staged(staged) => {
                view.table_by_id(staged.target).map_or(Sink::Client, |it| table(it))
            }
            Command::Export(export) => Sink::Files(export.options.location.clone()),
            _ => Sink::Client,
        };
        let profile = |plan: &crate::plan::Plan| {
            let (_, statement) = self.prepare(plan.clone(), view, sink.clone())?;
            Ok(Profile::of_tree(
                &self.activity,
                &statement.nodes,
                State::Planned,
                ProfileKind::Full,
            ))
        };
        command.plans().into_iter().map(profile).collect()
    }

    async fn run_through(
        &self,
        command: Command,
        way: Way,
        request: &Request,
        work: &mut Work,
    ) -> Result<Profile> {
        let mut job = self.clone();
        if way == Way::Kernels {
            job.settings.device = DeviceChoice::Gpu;
        }
        if let Some((_, rows)) = Box::pin(job.execute(command, request, work)).await?.rows {
            // On the pool, as it would run for a reader.
            let mut draining = tokio::task::JoinSet::new();
            draining.spawn(rows.try_for_each(|_| async { Ok(()) }));
            draining.join_next().await.transpose()?.transpose()?;
        }
        let nodes =
            self.activity.nodes().ok_or_else(|| Error::internal("the statement had no nodes"))?;
        Ok(Profile::of_tree(&self.activity, &nodes, State::Succeeded, ProfileKind::Full))
    }

    /// The name, the nodes and the WGSL of each.
    fn kernels(&self, profile: &Profile) -> Vec<Vec<String>> {
        let gpu = self.shared.devices.opened(&self.settings.gpu);
        let sources: BTreeMap<_, _> = gpu.iter().flat_map(|gpu| gpu.kernel_sources()).collect();
        let mut names: Vec<&String> =
            profile.nodes.iter().rev().flat_map(|node| &node.kernels).collect();
        let mut seen = hashbrown::HashSet::new();
        names.retain(|name| seen.insert(*name));
        let row = |name: &String| {
            let nodes = (1..).zip(&profile.nodes).filter(|(_, node)| node.kernels.contains(name));
            let nodes: Vec<String> =
                nodes.map(|(id, node)| format!("{id} {}", node.executor)).collect();
            Some(vec![name.clone(), nodes.join(", "), sources.get(name)?.to_string()])
        };
        names.into_iter().filter_map(row).collect()
    }
}
