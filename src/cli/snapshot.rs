//! `muster snapshot`.

use super::source::Cluster;
use crate::snapshot::kinds;

#[derive(clap::Args)]
pub struct Args {
    /// How the snapshot is printed
    #[arg(long, short, value_enum, default_value = "json", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
    Yaml,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let snapshot = args.cluster.load(kinds::all()).await?.snapshot;
    for gap in snapshot.unread() {
        super::complain(&format!("warning: {gap}"));
    }
    if !snapshot.is_replayable() {
        eprintln!("warning: this snapshot serves queue and explain, but not what-if or simulate");
    }
    super::print(&match args.output {
        Format::Json => snapshot.to_json(),
        Format::Yaml => serde_saphyr::to_string(&serde_json::from_str::<serde_json::Value>(&snapshot.to_json())?)?,
    })
}
