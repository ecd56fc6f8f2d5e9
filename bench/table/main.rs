//! The end-to-end benchmark: Muster, the stock kube-scheduler and bare Bindings, in turn, on a real control plane.
//!
//! ```text
//! rows       the targets, and the trial that each is read from
//! contender  who places the pods
//! arena      a control plane with nodes, and bulk writes to it
//! devices    DRA GPUs and their claims
//! volumes    CSI volumes and their claims
//! witness    the watch that takes the times and checks the result
//! audit      its check of anti-affinity, volumes and devices
//! timed      the trials that are timed
//! footprint  the trials that count memory and writes
//! report     medians, spread and ratios
//! ```

mod arena;
mod audit;
mod contender;
mod cost;
mod devices;
mod footprint;
mod realistic;
mod relay;
mod report;
mod restart;
mod rows;
#[path = "../core/scene.rs"]
mod scene;
mod site;
mod timed;
mod volumes;
mod witness;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;
use muster::sandbox::binaries::Choice;
use muster::sandbox::{Binaries, until_interrupted};

use contender::Contender;
use report::Report;
use rows::{ROWS, Row, Trial};

const PODS: usize = 4000;

/// Measures Muster against its performance targets, on a local control plane
#[derive(Parser)]
#[command(name = "cargo bench --bench table --")]
struct Args {
    /// The rows to measure [default: all]
    #[arg(value_name = "ROW", value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// How often each contender runs each trial
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Multiplies the numbers of nodes, pods and gangs. The targets are judged only at 1
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR")]
    scale: f64,
    /// The pods of the drain and live rows, before scaling. The targets are judged only at the default
    #[arg(long, default_value_t = PODS, value_name = "N")]
    pods: usize,
    /// The built-in contenders to run
    #[arg(long, value_delimiter = ',', default_values = contender::BUILT_IN, value_parser = contender::BUILT_IN)]
    contenders: Vec<String>,
    /// Another build of kube-scheduler, or a YAML file that describes a scheduler and its gangs. May be repeated
    #[arg(long, value_name = "FILE")]
    scheduler: Vec<PathBuf>,
    /// The Muster to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_muster"), hide_default_value = true, value_name = "PROGRAM")]
    muster: PathBuf,
    /// One more argument for `muster serve`. May be repeated
    #[arg(long, allow_hyphen_values = true, value_name = "ARG")]
    muster_arg: Vec<String>,
    /// A JSON Patch for the configuration that `muster scheduler-config` prints
    #[arg(long, default_value = "[]", value_name = "JSON", value_parser = patch)]
    muster_config: json_patch::Patch,
    /// How long the row `idle` counts writes
    #[arg(long, default_value_t = 30, value_name = "N")]
    idle_seconds: u64,
    /// Where results.json and results.md are written, again after each trial
    #[arg(long, default_value = "target/bench", value_name = "DIR")]
    output: PathBuf,
    #[command(flatten)]
    kubernetes: Choice,
    /// `cargo bench` passes it.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn patch(text: &str) -> serde_json::Result<json_patch::Patch> {
    serde_json::from_str(text)
}

/// What one trial measured, by name.
pub type Figures = BTreeMap<String, f64>;

/// What every trial is run with.
pub struct Setting {
    binaries: Binaries,
    scale: f64,
    pods: usize,
    idle: Duration,
}

impl Setting {
    fn is_full_size(&self) -> bool {
        self.scale == 1.0 && self.pods == PODS
    }

    /// `full` at this scale, as a whole number of `unit`s and at least one.
    fn scaled(&self, full: usize, unit: usize) -> usize {
        ((full as f64 * self.scale / unit as f64).round() as usize).max(1) * unit
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    match until_interrupted(run(Args::parse())).await {
        Ok(Some(())) => ExitCode::SUCCESS,
        Ok(None) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> anyhow::Result<()> {
    ensure!(args.scale > 0.0 && args.scale.is_finite(), "--scale must be above 0");
    ensure!(args.pods <= 7000, "--pods must be at most 7000, to fit on 1,000 nodes");
    let contenders = Contender::all(&args)?;
    let chosen = |row: &&Row| args.rows.is_empty() || args.rows.iter().any(|name| name == row.name);
    let rows: Vec<&Row> = ROWS.iter().filter(chosen).collect();
    let binaries = Binaries::find(args.kubernetes.clone()).await?;
    let setting =
        Setting { binaries, scale: args.scale, pods: args.pods, idle: Duration::from_secs(args.idle_seconds) };
    let mut report = Report::new(&setting, &rows, &contenders).await?;

    // Rows that share a baseline take turns within each run, so that a slow minute costs every contender alike.
    let baseline = |row: &Row| row.trial.baseline().unwrap_or(row.trial);
    for family in rows.chunk_by(|one, next| baseline(one) == baseline(next)) {
        let mut sites = footprint::Sites::default();
        let mut turns: Vec<(&Contender, Trial)> = Vec::new();
        for (row, contender) in family.iter().flat_map(|row| contenders.iter().map(move |it| (row, it))) {
            let known = |trial: &Trial| turns.iter().any(|turn| turn.0.name == contender.name && turn.1 == *trial);
            let trial = contender.part_in(row.trial).filter(|trial| !known(trial));
            turns.extend(trial.map(|trial| (contender, trial)));
        }
        for run in 1..=args.runs {
            for &(contender, trial) in &turns {
                let began = Instant::now();
                let result = measure(&setting, &mut sites, contender, trial).await;
                let outcome = result.as_ref().map_or_else(|error| format!("FAILED: {error:#}"), report::headline);
                let took = began.elapsed().as_secs_f64();
                eprintln!("[{took:5.1} s] run {run}, {}, {trial}: {outcome}", contender.name);
                report.record(contender, trial, result);
                report.save(&args.output).with_context(|| format!("writing to {}", args.output.display()))?;
            }
        }
    }
    println!("{}", report.markdown());
    eprintln!("This is also in {0}/results.md, and as JSON in {0}/results.json", args.output.display());
    ensure!(report.failures() == 0, "{} trials failed", report.failures());
    Ok(())
}

async fn measure(
    setting: &Setting,
    sites: &mut footprint::Sites,
    contender: &Contender,
    trial: Trial,
) -> anyhow::Result<Figures> {
    match trial {
        Trial::Drain { nodes, gang, extra } => timed::drain(setting, contender, nodes, gang, extra).await,
        Trial::Live => timed::live(setting, contender).await,
        Trial::OneGang { backlog } => timed::one_gang(setting, contender, backlog).await,
        Trial::Plan { gang } => Ok(timed::plan(setting, gang)),
        Trial::Restart => restart::lost_node(setting, contender).await,
        Trial::Memory => footprint::memory(setting, sites, contender).await,
        Trial::Idle => footprint::idle(setting, contender).await,
        Trial::Churn => footprint::churn(setting, contender).await,
    }
}

fn figures<const N: usize>(named: [(&str, f64); N]) -> Figures {
    named.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// Polls until `done`, or fails with "waiting until WHAT".
async fn until(what: &str, mut done: impl AsyncFnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    const LIMIT: Duration = Duration::from_secs(300);
    let began = Instant::now();
    while !done().await.with_context(|| format!("waiting until {what}"))? {
        ensure!(began.elapsed() < LIMIT, "not within {LIMIT:?}: {what}");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}
