//! What queries have taken on each device of this machine, against what the cost model said.
//!
//! A query that has not run is expected to be off by the machine's usual factor, and one that has
//! by its own. Where the other device may well be faster, it is tried.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::optimize::place::Cost;
use crate::plan::Device;

/// The device that has not run a query is tried if it is expected to be at most this much slower.
const WORTH_TRYING: f64 = 3.0;
/// After this many runs the slower device is tried again, since it may have met a busy machine.
const RETRY_RUNS: u32 = 100;
/// How far one slow run raises what is expected of a query. A fast run is believed at once.
const MAX_RISE: f64 = 1.1;
/// The weight of one run in the machine's factors.
const WEIGHT: f64 = 0.2;
const MAX_QUERIES: usize = 4096;

/// A fingerprint's digest.
pub type Digest = Arc<str>;

#[derive(Default)]
pub struct Experience {
    /// For each [`Device`], and for warming the GPU up: the mean logarithm of the factors.
    machine: [f64; 2],
    warm_up: f64,
    queries: HashMap<Digest, Query>,
}

#[derive(Clone, Copy, Default)]
struct Query {
    factors: [Option<f64>; 2],
    has_run: [bool; 2],
    runs: u32,
}

/// A run that ended well.
pub struct Run {
    pub device: Device,
    pub cost: Cost,
    pub seconds: f64,
    /// It read the disk, uploaded or compiled.
    pub is_cold: bool,
}

impl Experience {
    fn query(&self, digest: &str) -> Query {
        self.queries.get(digest).copied().unwrap_or_default()
    }

    pub fn hot_seconds(&self, digest: &str, device: Device, cost: Cost) -> f64 {
        let own = self.query(digest).factors[device as usize];
        cost.hot * own.unwrap_or(self.machine[device as usize].exp())
    }

    /// What the GPU would first have to spend. Kernels are compiled once for a fingerprint.
    pub fn warm_up_seconds(&self, digest: &str, cost: Cost) -> f64 {
        let has_compiled = self.query(digest).has_run[Device::Gpu as usize];
        (cost.uploading + if has_compiled { 0.0 } else { cost.compiling }) * self.warm_up.exp()
    }

    /// What a run on a warm GPU should save, if it is the one to run on. That is a guess for a trial.
    pub fn gain_seconds(&self, digest: &str, on_cpu: Cost, on_gpu: Cost) -> Option<f64> {
        let cpu = self.hot_seconds(digest, Device::Cpu, on_cpu);
        let gpu = self.hot_seconds(digest, Device::Gpu, on_gpu);
        match self.query(digest).factors {
            [None, Some(_)] if cpu < WORTH_TRYING * gpu => None,
            [Some(_), None] if gpu < WORTH_TRYING * cpu => {
                Some((cpu - gpu).max(cpu / WORTH_TRYING))
            }
            _ => (gpu < cpu).then_some(cpu - gpu),
        }
    }

    pub fn learn(&mut self, digest: &Digest, Run { device, cost, seconds, is_cold }: Run) {
        let (expected, warm_up) =
            (self.hot_seconds(digest, device, cost), self.warm_up_seconds(digest, cost));
        if self.queries.len() >= MAX_QUERIES {
            self.queries.retain(|known, _| known == digest);
        }
        let (query, own) = (self.queries.entry(digest.clone()).or_default(), device as usize);
        // A query that is still cold at its second run does not fit the caches, and will stay so.
        if !std::mem::replace(&mut query.has_run[own], true) && is_cold {
            if warm_up > 0.0 && seconds > expected {
                self.warm_up += WEIGHT * ((seconds - expected) / warm_up).ln();
            }
            return;
        }
        let factor = seconds / cost.hot;
        if query.factors[own].is_none() {
            self.machine[own] += WEIGHT * (factor.ln() - self.machine[own]);
        }
        query.factors[own] =
            Some(query.factors[own].map_or(factor, |old| factor.min(old * MAX_RISE)));
        query.runs = (query.runs + 1) % RETRY_RUNS;
        if query.runs == 0 {
            query.factors[1 - own] = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Device::{Cpu, Gpu};

    fn cost(hot: f64) -> Cost {
        Cost { hot, ..Cost::default() }
    }

    /// The device of each run of a query. Both pairs are of the CPU and the GPU.
    fn choices(
        experience: &mut Experience,
        name: &str,
        model: [f64; 2],
        truth: [f64; 2],
        runs: usize,
    ) -> Vec<Device> {
        let run = |_| {
            let gain = experience.gain_seconds(name, cost(model[0]), cost(model[1]));
            let device = if gain.is_some() { Gpu } else { Cpu };
            let (cost, seconds) = (cost(model[device as usize]), truth[device as usize]);
            experience.learn(&name.into(), Run { device, cost, seconds, is_cold: false });
            device
        };
        (0..runs).map(run).collect()
    }

    #[test]
    fn a_query_settles_on_the_device_that_is_truly_faster() {
        let settled = |model, truth| choices(&mut Experience::default(), "q", model, truth, 4);
        assert_eq!(settled([10.0, 5.0], [10.0, 12.0]), [Gpu, Cpu, Cpu, Cpu]);
        assert_eq!(settled([10.0, 20.0], [10.0, 8.0]), [Cpu, Gpu, Gpu, Gpu]);
        assert_eq!(settled([10.0, 20.0], [10.0, 11.0]), [Cpu, Gpu, Cpu, Cpu]);
        assert_eq!(settled([10.0, 40.0], [10.0, 40.0]), [Cpu; 4]);
    }

    #[test]
    fn new_queries_are_placed_by_what_the_machine_has_shown() {
        let mut experience = Experience::default();
        let mut first = |name: usize| {
            choices(&mut experience, &name.to_string(), [10.0, 2.0], [10.0, 60.0], 1)[0]
        };
        assert_eq!((0..6).map(&mut first).collect::<Vec<_>>(), [Gpu, Gpu, Gpu, Cpu, Cpu, Cpu]);
    }

    #[test]
    fn a_device_that_met_a_busy_machine_gets_another_try() {
        let mut experience = Experience::default();
        assert_eq!(choices(&mut experience, "q", [10.0, 11.0], [90.0, 12.0], 3), [Cpu, Gpu, Gpu]);
        let later = choices(&mut experience, "q", [10.0, 11.0], [9.0, 12.0], RETRY_RUNS as usize);
        assert_eq!(later.last(), Some(&Cpu));
    }

    #[test]
    fn a_first_cold_run_calibrates_only_the_warming_up() {
        let (mut experience, cost) =
            (Experience::default(), Cost { hot: 1.0, uploading: 2.0, compiling: 3.0 });
        experience.learn(&"q".into(), Run { device: Gpu, cost, seconds: 51.0, is_cold: true });
        assert_eq!(experience.hot_seconds("q", Gpu, cost), 1.0);
        assert!(experience.warm_up_seconds("other", cost) > 5.0);
        assert!(experience.warm_up_seconds("q", cost) < 5.0);
    }
}
