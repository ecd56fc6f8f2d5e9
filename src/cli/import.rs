//! `muster import`.

use std::path::PathBuf;

use anyhow::ensure;

use crate::files;
use crate::import::{Import, Project, read_cluster};
use crate::k8s::Connection;

#[derive(clap::Args)]
pub struct Args {
    /// A YAML or JSON file, a directory of them, or - for standard input. May be repeated [default: the cluster]
    #[arg(long, short, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Only this project's objects
    #[arg(long, value_enum, value_name = "PROJECT")]
    from: Option<Project>,
    /// How the answer is printed
    #[arg(long, short, value_enum, default_value = "yaml", value_name = "FORMAT")]
    output: Format,
    #[command(flatten, next_help_heading = "Cluster")]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// The objects. Notes go to standard error
    Yaml,
    /// A List of the objects, with the notes in it
    Json,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut documents = Vec::new();
    for path in &args.filename {
        let found = files::read_all(path)?;
        ensure!(!found.is_empty(), "{} has no objects", files::name_of(path));
        documents.extend(found);
    }
    if args.filename.is_empty() {
        documents = read_cluster(args.connection.config().await?, args.from).await?;
    }
    let import = Import::of(documents, args.from)?;
    match args.output {
        Format::Json => super::print(&(serde_json::to_string_pretty(&import)? + "\n")),
        Format::Yaml => {
            let objects = import.items.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?;
            super::print(&objects.join("---\n"))?;
            import.notes.iter().for_each(|note| super::complain(&format!("note: {note}")));
            Ok(())
        }
    }
}
