//! `muster sandbox`: a local cluster with Muster installed, which stays up until it is stopped.

use std::path::Path;
use std::time::Duration;

use crate::api::quantity::Quantity;
use crate::sandbox::binaries::Choice;
use crate::sandbox::{
    Binaries, Cluster, Load, Muster, Objects, Options, dra, node, plain_scheduler_config, until_interrupted,
};

const EXAMPLE: &str = include_str!("../sandbox/example.yaml");
const DRA_EXAMPLE: &str = include_str!("../../manifests/examples/dra-gang.yaml");

#[derive(clap::Args)]
pub struct Args {
    /// Keep three teams' Jobs coming, with queues, racks, run times and priorities, to watch on the dashboard
    #[arg(long)]
    sample_load: bool,

    /// How many simulated nodes to create; 16 with --sample-load
    #[arg(long, default_value_t = 4, default_value_if("sample_load", "true", "16"), value_name = "N")]
    nodes: usize,

    /// GPUs (nvidia.com/gpu) on each node
    #[arg(long, default_value_t = 8, value_name = "N")]
    gpus: u32,

    /// Publish the GPUs through DRA, as ResourceSlices of the DeviceClass gpu.nvidia.com; needs Kubernetes 1.34
    #[arg(long)]
    dra: bool,

    /// CPUs on each node
    #[arg(long, default_value = "64", value_name = "QUANTITY")]
    cpu: Quantity,

    /// Memory on each node
    #[arg(long, default_value = "512Gi", value_name = "QUANTITY")]
    memory: Quantity,

    #[command(flatten)]
    programs: Choice,

    /// More arguments for `muster serve`
    #[arg(last = true, value_name = "SERVE_ARGS")]
    serve_args: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    until_interrupted(stay_up(args)).await?;
    eprintln!("\nThe sandbox is stopped and its files are removed.");
    Ok(())
}

async fn stay_up(args: Args) -> anyhow::Result<()> {
    let Args { sample_load, nodes, gpus, dra, cpu, memory, programs, serve_args } = args;
    anyhow::ensure!(!sample_load || nodes > 0 && gpus > 0, "--sample-load needs --nodes and --gpus of at least 1");
    let load = sample_load.then_some(Load { nodes, gpus });
    let mut options = Options::new(Binaries::find(programs).await?);
    if dra {
        dra::enable(&mut options).await?;
    }
    eprintln!("Starting etcd, Kubernetes and Muster on loopback");
    let mut cluster = Cluster::start(options).await?;
    let shape = if dra { node() } else { node().gpus(gpus) }.cpu(cpu).memory(memory);
    match &load {
        Some(load) => load.add_nodes(&cluster, &shape).await?,
        None => {
            cluster.add_nodes("node", nodes, &shape).await?;
        }
    }
    if dra {
        dra::publish_gpus(cluster.objects(), gpus).await?;
    }
    let program = std::env::current_exe()?;
    let mut muster = Muster::start(&cluster, &program, cluster.kubeconfig(), &serve_args).await?;
    let (mut plain, mut extended) = tokio::try_join!(
        cluster.start_scheduler(plain_scheduler_config("default-scheduler")),
        cluster.start_scheduler(muster.scheduler_config().await?),
    )?;
    let example = cluster.dir().join("example.yaml");
    std::fs::write(&example, if dra { DRA_EXAMPLE } else { EXAMPLE })?;

    super::print(&format!(
        "
Kubernetes {version} is up, with {nodes} simulated nodes of {gpus} {kind}, {cpu} CPUs and {memory} each.
Pods with `schedulerName: muster` go through Muster; others go to the default scheduler.

In another terminal:

  export KUBECONFIG={kubeconfig}
  alias kubectl={kubectl}
  alias muster={program}

  kubectl apply -f {example}    # {about}
  kubectl get podgroups -o wide --watch
  kubectl get pods -o wide

Dashboard: {dashboard}/
Metrics:   {operations}/metrics
Logs:      {logs}

Ctrl-C stops the sandbox and removes its files.
",
        kind = if dra { "DRA GPUs" } else { "GPUs" },
        about = match dra {
            true => "a Job that is a gang of five pods, each with a claim for 4 GPUs",
            false => "two Jobs, each a gang of five 4-GPU pods",
        },
        version = cluster.client().apiserver_version().await?.git_version,
        kubeconfig = quoted(cluster.kubeconfig()),
        kubectl = quoted(Path::new(&quoted(&cluster.kubectl()))),
        program = quoted(Path::new(&quoted(&program))),
        example = quoted(&example),
        dashboard = dashboard_address(&serve_args).map_or_else(|| muster.operations_url(), |it| format!("http://{it}")),
        operations = muster.operations_url(),
        logs = cluster.dir().join("*.log").display(),
    ))?;

    let objects = Objects::new(cluster.client());
    let watch_over = async {
        loop {
            for process in cluster.processes().chain([&mut muster.process, &mut plain, &mut extended]) {
                process.check()?;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::select! {
        stopped = watch_over => stopped,
        Some(Err(error)) = async { Some(load?.keep_up(objects).await) } => Err(error.context("the sample load stopped")),
    }
}

/// Where the user has told `muster serve` to put the dashboard.
fn dashboard_address(serve_args: &[String]) -> Option<&str> {
    serve_args.iter().flat_map(|arg| arg.split('=')).skip_while(|word| *word != "--dashboard-listen").nth(1)
}

/// The path as one word of a shell command.
fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    let plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
