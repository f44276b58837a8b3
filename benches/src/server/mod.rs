//! The server: how soon statements stop, how fast it answers when it is busy, whether it lasts,
//! and its rows and round trips beside PostgreSQL's.

mod postgres;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use penstock_tests::server::stops::{self, ENDLESS_JOIN, PHASES, SETUP, WAYS};
use penstock_tests::server::{Served, soak};

use crate::{Result, figures};

const SOAK_CLIENTS: u64 = 64;
const IDLE_CHECK: Duration = Duration::from_millis(50);
const WATCHINGS: usize = 300;
/// The soak's memory is shown for this many equal stretches.
const STRETCHES: usize = 10;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Stops,
    Watching,
    Postgres,
    Soak,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_enum, value_delimiter = ',', default_value = "stops,watching,postgres,soak")]
    parts: Vec<Part>,
    /// For the stops and the watching
    #[arg(long, value_delimiter = ',', default_value = "cpu,gpu", value_parser = ["cpu", "gpu"])]
    devices: Vec<String>,
    /// Of each stop, of which the slowest counts, and of each fetch, of which the fastest does
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    #[arg(long, default_value_t = 600)]
    soak_seconds: u64,
    /// How many rows psycopg fetches
    #[arg(long, default_value_t = 1_000_000)]
    rows: u64,
    /// The folder of PostgreSQL's initdb, if not the newest under /usr/lib/postgresql
    #[arg(long, value_name = "DIR")]
    postgres: Option<PathBuf>,
    /// A Python that has psycopg. Without it, that is installed into a temporary folder
    #[arg(long)]
    python: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    for part in &options.parts {
        match part {
            Part::Stops => options.devices.iter().try_for_each(|it| time_stops(it, options.runs)),
            Part::Watching => options.devices.iter().try_for_each(|it| time_watching(it)),
            Part::Postgres => postgres::compare(&serve(&[])?, options),
            Part::Soak => soak(Duration::from_secs(options.soak_seconds)),
        }?;
    }
    Ok(())
}

/// In a process of its own, whose memory is then the server's alone.
fn serve(args: &[&str]) -> Result<Served> {
    Ok(Served::start(std::env::current_exe()?, args))
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// How long the server goes on computing. A stopped statement's planning may outlast it.
fn time_until_idle(served: &Served) -> Duration {
    let ticks = || -> Option<u64> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", served.process_id())).ok()?;
        stat.rsplit_once(')')?
            .1
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(|it| it.parse::<u64>().ok())
            .sum()
    };
    let started = Instant::now();
    loop {
        let (before, time) = (ticks(), started.elapsed());
        std::thread::sleep(IDLE_CHECK);
        if ticks() <= before.map(|ticks| ticks + 1) {
            return time;
        }
    }
}

fn time_stops(device: &str, runs: u32) -> Result<()> {
    let served = serve(&[])?;
    served.client().query(SETUP);
    println!(
        "\nStops on the {device}, the slowest of {runs}, in ms: until the statement and its files are gone / until the server is idle"
    );
    println!("{:10}{}", "", WAYS.map(|way| format!("{:>19}", format!("{way:?}"))).concat());
    for phase in PHASES {
        let slowest = |way| {
            let (mut gone, mut idle) = (0.0_f64, 0.0_f64);
            for _ in 0..runs {
                let time = stops::stop(&served, device, phase, way);
                gone = gone.max(milliseconds(time));
                idle = idle.max(milliseconds(time + time_until_idle(&served)));
            }
            format!("{:>19}", format!("{gone:.1} / {idle:.0}"))
        };
        println!("{:10}{}", format!("{phase:?}"), WAYS.map(slowest).concat());
    }
    Ok(())
}

fn time_watching(device: &str) -> Result<()> {
    let served = serve(&["--device", device, "--set", "maxConcurrentStatements=off"])?;
    let mut watcher = served.client();
    watcher.query(SETUP);
    let mut heavy: Vec<_> =
        (0..2 * std::thread::available_parallelism()?.get()).map(|_| served.client()).collect();
    let ids: Vec<_> =
        heavy.iter_mut().map(|it| stops::start(it, &mut watcher, ENDLESS_JOIN)).collect();
    let mut time = |id: &String| {
        std::thread::sleep(Duration::from_millis(10));
        let started = Instant::now();
        let nodes = watcher.query(&format!("SELECT SHOW_NODE_INFO({id})"));
        (!nodes.is_empty()).then(|| started.elapsed())
    };
    let mut times: Vec<_> = ids.iter().cycle().filter_map(&mut time).take(WATCHINGS).collect();
    times.sort();
    let [median, most, slowest] =
        [50, 99, 100].map(|share| milliseconds(times[(WATCHINGS - 1) * share / 100]));
    println!(
        "\nSHOW_NODE_INFO beside {} endless joins on the {device}: median {median:.1} ms, 99% {most:.1} ms, slowest {slowest:.1} ms",
        ids.len()
    );
    Ok(())
}

fn soak(time: Duration) -> Result<()> {
    let (served, mut resident) = (serve(&[])?, Vec::new());
    let sample = || {
        resident.push(figures::memory_bytes(&served.process_id().to_string(), "VmRSS:") / 1_000_000)
    };
    let counts = soak::run(&served, SOAK_CLIENTS, time, sample);
    let counts: Vec<_> = counts.iter().map(|(name, count)| format!("{count} {name}")).collect();
    println!(
        "\n{SOAK_CLIENTS} clients for {} s, every answer right: {}",
        time.as_secs(),
        counts.join(", ")
    );
    let median = |stretch: &mut [u64]| *stretch.select_nth_unstable(stretch.len() / 2).1;
    let length = resident.len().div_ceil(STRETCHES).max(1);
    let medians: Vec<u64> = resident.chunks_mut(length).map(median).collect();
    println!("Resident memory, the median of each {length} s, in MB: {medians:?}");
    Ok(())
}
