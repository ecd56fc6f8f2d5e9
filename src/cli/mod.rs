//! The command line: one file per command, and one place where errors become a line and an exit code.

mod cleanup;
mod crds;
mod demo;
mod doctor;
mod sandbox;
mod scheduler_config;
mod serve;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// All-or-nothing gang scheduling for the stock Kubernetes scheduler
#[derive(Parser)]
#[command(name = "muster", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the scheduler extender and the reconcilers
    Serve(Box<serve::Args>),
    /// Print a complete KubeSchedulerConfiguration for a kube-scheduler that calls Muster
    SchedulerConfig(scheduler_config::Args),
    /// Print the CRDs, for `kubectl apply --server-side -f -`
    Crds(crds::Args),
    /// Take Muster's finalizers and scheduling gates off pods, after it has been stopped for good
    Cleanup(cleanup::Args),
    /// Check an install, and say how to mend what is wrong
    Doctor(doctor::Args),
    /// Show two jobs deadlock without Muster and take turns with it, on a local cluster
    Demo(demo::Args),
    /// Run a local cluster with simulated nodes and Muster, until Ctrl-C
    Sandbox(sandbox::Args),
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve(args) => serve::run(*args).await,
        Command::SchedulerConfig(args) => scheduler_config::run(&args),
        Command::Crds(args) => crds::run(&args),
        Command::Cleanup(args) => cleanup::run(args).await,
        Command::Doctor(args) => doctor::run(args).await,
        Command::Demo(args) => demo::run(args).await,
        Command::Sandbox(args) => sandbox::run(args).await,
    }
}

/// Writes a command's result. A reader that has had enough, such as `head`, is not an error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
