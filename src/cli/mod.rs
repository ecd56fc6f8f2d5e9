//! The command line: one file per command, and one place where errors become a line and an exit code.

mod cleanup;
mod completion;
mod control;
mod crds;
mod demo;
mod doctor;
mod explain;
mod filters;
mod history;
mod import;
mod kubectl;
mod output;
mod parts;
mod period;
mod queue;
mod report;
mod sandbox;
mod scheduler_config;
mod serve;
mod simulate;
mod snapshot;
mod source;
mod spreadsheet;
mod terminal;
mod usage;
mod what_if;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::terminal::{complain, print};
use crate::inspect::control::Verb;

/// All-or-nothing gang scheduling for the stock Kubernetes scheduler
#[derive(Parser)]
#[command(name = "muster", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the gangs that wait and run, and what each queue uses
    Queue(queue::Args),
    /// Say why a PodGroup, workload or pod waits, and what would start it. Exits with 3 if it waits
    Explain(explain::Args),
    /// Predict what manifests, new nodes or a drain would do, and change nothing. Exits with 3 if something would wait
    WhatIf(what_if::Args),
    /// Keep gangs from starting. They keep their age, and reserve nothing
    Hold(control::Args),
    /// Let gangs that are held start
    Release(control::Args),
    /// Give gangs another PriorityClass
    #[command(override_usage = "muster priority [OPTIONS] [NAME]... <CLASS>")]
    Priority(control::Args),
    /// Delete gangs with their workloads, whether they wait or run
    Cancel(control::CancelArgs),
    /// Show what happened to a job, or to all: each run, its wait, and how it ended
    History(history::Args),
    /// Show resource-hours, waits and hours lost to eviction over a period, by queue, namespace or user
    Usage(usage::Args),
    /// Print the cluster's scheduling state, without environment values or secrets, to replay offline
    Snapshot(snapshot::Args),
    /// Print Queues, Flavors and Namespace labels for the queues of Kueue, Volcano or KAI, and change nothing
    Import(import::Args),
    /// Run the scheduler extender and the reconcilers
    Serve(Box<serve::Args>),
    /// Print a complete KubeSchedulerConfiguration for a kube-scheduler that calls Muster
    SchedulerConfig(scheduler_config::Args),
    /// Print the CRDs, for `kubectl apply --server-side -f -`
    Crds(crds::Args),
    /// Take Muster's finalizers and scheduling gates off pods, after it has been stopped for good
    Cleanup(cleanup::Args),
    /// Check an install, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Replay a job log, a scenario, a snapshot or the cluster's history in virtual time, and compare scheduling policies
    Simulate(simulate::Args),
    /// Show two jobs deadlock without Muster and take turns with it, on a local cluster
    Demo(demo::Args),
    /// Run a local cluster with simulated nodes and Muster, until Ctrl-C
    Sandbox(sandbox::Args),
    /// Print a completion script for a shell
    Completion(completion::Args),
}

pub fn main() -> ExitCode {
    if let Some(candidates) = kubectl::completions(Cli::command()) {
        return print(&candidates).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let matches = Cli::command().bin_name(kubectl::program()).get_matches_from(kubectl::arguments());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match run(cli.command) {
        Ok(code) => code,
        Err(error) => {
            complain(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let serves = matches!(command, Command::Serve(_));
    let result = runtime.block_on(dispatch(command));
    if serves {
        // A server's exit must not wait for a thread that is stuck in the core.
        runtime.shutdown_background();
    }
    result
}

async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    let done = match command {
        Command::Queue(args) => queue::run(args).await,
        Command::Explain(args) => return explain::run(args).await,
        Command::WhatIf(args) => return what_if::run(args).await,
        Command::Hold(args) => return control::run(args, Verb::Hold, false).await,
        Command::Release(args) => return control::run(args, Verb::Release, false).await,
        Command::Priority(args) => return control::priority(args).await,
        Command::Cancel(args) => return control::cancel(args).await,
        Command::History(args) => history::run(args).await,
        Command::Usage(args) => usage::run(args).await,
        Command::Snapshot(args) => snapshot::run(args).await,
        Command::Import(args) => import::run(args).await,
        Command::Completion(args) => completion::run(&args),
        Command::Serve(args) => serve::run(*args).await,
        Command::SchedulerConfig(args) => scheduler_config::run(&args),
        Command::Crds(args) => crds::run(&args),
        Command::Cleanup(args) => cleanup::run(args).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Simulate(args) => simulate::run(&args).await,
        Command::Demo(args) => demo::run(args).await,
        Command::Sandbox(args) => sandbox::run(args).await,
    };
    done.map(|()| ExitCode::SUCCESS)
}
