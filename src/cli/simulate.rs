//! `muster simulate`.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use chrono::TimeDelta;
use indicatif::{ProgressBar, ProgressStyle};

use super::period::Period;
use crate::api::duration;
use crate::api::limits::SIMULATED_NODES;
use crate::api::resources::GANG_RUN;
use crate::files;
use crate::inspect::capacity::NewNodes;
use crate::inspect::records::{self, Filter, Records};
use crate::k8s::Connection;
use crate::scheduling::Policy;
use crate::scheduling::model::Order;
use crate::simulate::{self, Replay, Trace, history, html, resume, scenario, swf, text};
use crate::snapshot::{Reader, Snapshot, kinds};

#[derive(clap::Args)]
pub struct Args {
    /// A log in the Standard Workload Format, nodes and gangs as YAML, or a file from `muster snapshot`; - is stdin
    #[arg(long, alias = "snapshot", value_name = "FILE", required_unless_present = "history")]
    trace: Option<PathBuf>,
    /// Replay the recorded jobs of the snapshot, or without --trace of the cluster: all, 30d, or 2026-01-01..2026-02-01
    #[arg(long, value_name = "PERIOD", num_args = 0..=1, default_missing_value = "all")]
    #[arg(conflicts_with_all = ["nodes", "assume_runtime"])]
    history: Option<Period>,
    /// Compare with more nodes: 2:gpu-node-0 for two like that one, or 2:cpu=64,memory=512Gi,nvidia.com/gpu=8
    #[arg(long, value_name = "COUNT[:MODEL]")]
    add_nodes: Vec<NewNodes>,
    /// How many nodes there are [default: as the file says]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=SIMULATED_NODES.most as i64))]
    nodes: Option<u32>,
    /// The policies to compare with the default one, which is always replayed
    #[arg(long, value_enum, value_name = "POLICY", value_delimiter = ',', default_value = "easy,greedy,fifo")]
    policy: Vec<Choice>,
    /// Hide declared run times from the scheduler, and keep the rows of a log that have none
    #[arg(long)]
    ignore_declared: bool,
    /// Learn no run times from the runs that have ended, as `muster serve` with the same flag
    #[arg(long)]
    no_learned_run_times: bool,
    /// The order of the queues that name none
    #[arg(long, value_enum, default_value = "age")]
    order: OrderChoice,
    /// For a snapshot: how long work with no muster.dev/max-runtime goes on
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration::parse_delta)]
    assume_runtime: TimeDelta,
    /// Also write a report with timelines to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// How the figures are printed
    #[arg(long, short, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten, next_help_heading = "Cluster, for --history without --trace")]
    connection: Connection,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Choice {
    /// Reserve for the first blocked gang, and backfill the shortest first, as the server does
    Default,
    /// Reserve for the first blocked gang, and backfill the oldest first
    Easy,
    /// Start whatever fits, and reserve nothing
    Greedy,
    /// Start nothing behind a blocked gang
    Fifo,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OrderChoice {
    /// The oldest first
    Age,
    /// The least expected work first, and by age once a gang has waited a day
    ShortestFirst,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

pub async fn run(args: &Args) -> anyhow::Result<()> {
    let name = args.trace.as_deref().map_or_else(|| "the cluster's history".to_owned(), files::name_of);
    let (mut trace, notes) = match (&args.trace, args.history) {
        (Some(path), None) => (read(args, path, &name)?, Vec::new()),
        (Some(path), Some(period)) => recorded(&Snapshot::read(path)?, period).context(name.clone())?,
        (None, period) => recorded(&capture(&args.connection).await?, period.unwrap_or_default())?,
    };
    if args.ignore_declared {
        trace.hide_declared_times();
    }
    trace.settings.learns_run_times &= !args.no_learned_run_times;
    trace.settings.order = match args.order {
        OrderChoice::Age => Order::Age,
        OrderChoice::ShortestFirst => Order::ShortestFirst,
    };
    if let Some(report) = args.html.as_ref().and_then(|path| path.canonicalize().ok()) {
        let source = args.trace.as_ref().and_then(|path| path.canonicalize().ok());
        ensure!(source != Some(report), "--html would overwrite the trace {name}");
    }
    let others = [(Choice::Easy, Policy::Easy), (Choice::Greedy, Policy::Greedy), (Choice::Fifo, Policy::Fifo)];
    let others = others.into_iter().filter_map(|(choice, policy)| args.policy.contains(&choice).then_some(policy));
    let as_it_is = (!args.add_nodes.is_empty()).then(|| trace.clone());
    if let Some(before) = &as_it_is {
        trace.extend(NewNodes::all(&args.add_nodes, &before.core())?);
    }
    let runs = [Policy::default()].into_iter().chain(others).map(|policy| (&trace, policy));
    let runs: Vec<_> = runs.chain(as_it_is.iter().map(|before| (before, Policy::default()))).collect();
    let mut replays = replay_all(&runs).map_err(|fault| anyhow!("{name}: {fault}"))?;
    let without = as_it_is.and_then(|before| Some(Box::new(simulate::compare(&before, &[replays.pop()?]))));
    let mut comparison = simulate::compare(&trace, &replays);
    (comparison.without_added_nodes, comparison.notes) = (without, notes);
    super::print(&match args.output {
        Format::Text => text::render(&comparison),
        Format::Json => serde_json::to_string_pretty(&comparison)? + "\n",
    })?;
    if let Some(path) = &args.html {
        let page = html::render(&name, &trace, &replays, &comparison);
        std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

async fn capture(connection: &Connection) -> anyhow::Result<Snapshot> {
    let config = connection.config().await?;
    let home = config.default_namespace.clone();
    let reader = Reader::connect(config).await?;
    records::ensure_installed(&reader, &[GANG_RUN]).await?;
    reader.capture(kinds::for_the_core(), None, &home).await
}

fn recorded(snapshot: &Snapshot, period: Period) -> anyhow::Result<(Trace, Vec<String>)> {
    ensure!(
        snapshot.is_replayable() && snapshot.gaps.iter().all(|gap| gap.resource != GANG_RUN.full_name()),
        "--history needs the whole cluster, but {}. Someone who has those rights can give you a `muster snapshot`",
        snapshot.unread().join("; ")
    );
    let Records { runs, notes } = Records::of(snapshot, &Filter::default())?;
    let runs: Vec<_> = runs.iter().map(|run| (&*run.namespace, &run.spec)).collect();
    let (trace, supposed) =
        history::trace(snapshot.events()?, snapshot.settings(), &runs, &period.at(snapshot.taken)?)?;
    Ok((trace, notes.iter().map(|note| format!("Note: {note}.")).chain(supposed).collect()))
}

fn read(args: &Args, path: &Path, name: &str) -> anyhow::Result<Trace> {
    let (text, nodes) = (files::text(path)?, args.nodes.map(|count| count as usize));
    ensure!(!text.trim().is_empty(), "{name} is empty");
    if swf::is_like(&text) || name.to_lowercase().ends_with(".swf") {
        return swf::parse(name, &text, nodes, args.ignore_declared);
    }
    let is_object = |document: &files::Document| document.value["kind"].is_string();
    if !(text.contains("kind") && files::parse(name, &text)?.iter().any(is_object)) {
        return scenario::parse(name, &text, nodes);
    }
    let snapshot = Snapshot::parse(name, &text)?;
    ensure!(nodes.is_none(), "{name} is a snapshot, which has nodes of its own; leave out --nodes");
    ensure!(snapshot.is_replayable(), "{name} cannot be replayed: its maker {}", snapshot.unread().join("; "));
    Ok(resume::trace(snapshot.events()?, snapshot.settings(), snapshot.taken, args.assume_runtime))
}

/// Each replay has a thread. Progress is drawn only on a terminal.
fn replay_all(runs: &[(&Trace, Policy)]) -> Result<Vec<Replay>, String> {
    let style =
        ProgressStyle::with_template("replaying {bar:40} {percent}%, {eta} left").expect("the template is valid");
    let bar = ProgressBar::new(runs.iter().map(|(trace, _)| trace.jobs.len() as u64).sum()).with_style(style);
    let replays = std::thread::scope(|scope| {
        let bar = &bar;
        let threads =
            runs.iter().map(|&(trace, policy)| scope.spawn(move || simulate::replay(trace, policy, &|| bar.inc(1))));
        let threads: Vec<_> = threads.collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    bar.finish_and_clear();
    replays
}
