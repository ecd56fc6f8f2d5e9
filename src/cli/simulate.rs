//! `muster simulate`.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use chrono::TimeDelta;
use indicatif::{ProgressBar, ProgressStyle};

use crate::api::duration;
use crate::api::limits::SIMULATED_NODES;
use crate::files;
use crate::scheduling::Policy;
use crate::scheduling::model::Order;
use crate::simulate::{self, Replay, Trace, html, resume, scenario, swf, text};
use crate::snapshot::Snapshot;

#[derive(clap::Args)]
pub struct Args {
    /// A log in the Standard Workload Format, nodes and gangs as YAML, or a file from `muster snapshot`; - is stdin
    #[arg(long, value_name = "FILE")]
    trace: PathBuf,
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

pub fn run(args: &Args) -> anyhow::Result<()> {
    let name = files::name_of(&args.trace);
    let mut trace = read(args, &name)?;
    if args.ignore_declared {
        trace.hide_declared_times();
    }
    trace.settings.learns_run_times = !args.no_learned_run_times;
    trace.settings.order = match args.order {
        OrderChoice::Age => Order::Age,
        OrderChoice::ShortestFirst => Order::ShortestFirst,
    };
    if let Some(report) = args.html.as_ref().and_then(|path| path.canonicalize().ok()) {
        ensure!(args.trace.canonicalize().ok() != Some(report), "--html would overwrite the trace {name}");
    }
    let others = [(Choice::Easy, Policy::Easy), (Choice::Greedy, Policy::Greedy), (Choice::Fifo, Policy::Fifo)];
    let others = others.into_iter().filter_map(|(choice, policy)| args.policy.contains(&choice).then_some(policy));
    let replays = replay_all(&trace, &[Policy::default()].into_iter().chain(others).collect::<Vec<_>>());
    let replays = replays.map_err(|fault| anyhow!("{name}: {fault}"))?;
    let comparison = simulate::compare(&trace, &replays);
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

fn read(args: &Args, name: &str) -> anyhow::Result<Trace> {
    let (text, nodes) = (files::text(&args.trace)?, args.nodes.map(|count| count as usize));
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

/// Each policy has a thread. Progress is drawn only on a terminal.
fn replay_all(trace: &Trace, policies: &[Policy]) -> Result<Vec<Replay>, String> {
    let style =
        ProgressStyle::with_template("replaying {bar:40} {percent}%, {eta} left").expect("the template is valid");
    let bar = ProgressBar::new((trace.jobs.len() * policies.len()) as u64).with_style(style);
    let replays = std::thread::scope(|scope| {
        let bar = &bar;
        let start = |&policy: &Policy| scope.spawn(move || simulate::replay(trace, policy, &|| bar.inc(1)));
        let threads: Vec<_> = policies.iter().map(start).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    bar.finish_and_clear();
    replays
}
