//! `muster queue`.

mod sweeps;
mod tables;

use std::io::Write;
use std::time::Duration;

use chrono::Utc;
use tables::write;

use super::filters::Filters;
use super::output::{self, Format};
use super::source::Source;
use super::terminal::Printable;
use crate::inspect::listing::{self, Listing};
use crate::k8s::Resource;
use crate::snapshot::Reader;

/// While watching, the cluster is read at most this often, and at least this often so that ages move on.
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filters: Filters,
    /// Print again whenever something changes, until Ctrl-C
    #[arg(long, short, conflicts_with = "snapshot")]
    watch: bool,
    /// How the answer is printed
    #[arg(long, short, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    source: Source,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let selection = args.filters.selection();
    if args.source.snapshot.is_some() {
        let loaded = args.source.load().await?;
        let scope = args.filters.scope(&loaded.namespace);
        let listing = Listing::of(&loaded.snapshot, scope, &selection)?;
        return super::print(&output::render(&listing, args.output, loaded.now, |page, it| {
            write(page, it, scope, &selection)
        })?);
    }
    let (reader, namespace) = args.source.cluster.connect().await?;
    let (scope, mut shown) = (args.filters.scope(&namespace), None);
    loop {
        let mut snapshot = match listing::capture(&reader, scope, &namespace, &selection).await {
            Err(error) if shown.is_some() => {
                super::complain(&format!("warning: {error:#}; trying again"));
                tokio::time::sleep(5 * SHORTEST).await;
                continue;
            }
            other => other?,
        };
        args.source.cluster.tell_settings(&mut snapshot);
        let listing = Listing::of(&snapshot, scope, &selection)?;
        anyhow::ensure!(!listing.is_blind, "{}", listing.notes.join("; "));
        let text = output::render(&listing, args.output, Utc::now(), |page, it| write(page, it, scope, &selection))?;
        if !args.watch {
            return super::print(&text);
        }
        let redraws = output::is_screen() && matches!(args.output, Format::Text | Format::Wide);
        let facts = Some(serde_json::to_string(&listing)?);
        let before = match args.output {
            _ if redraws => "\x1b[H\x1b[2J",
            Format::Yaml => "---\n",
            Format::Text | Format::Wide if shown.is_some() => "\n",
            _ => "",
        };
        if (redraws || facts != shown) && write!(std::io::stdout(), "{before}{}", text.harmless()).is_err() {
            return Ok(());
        }
        shown = facts;
        await_change(&reader, &snapshot).await;
    }
}

async fn await_change(reader: &Reader, snapshot: &crate::snapshot::Snapshot) {
    let watched = |kind: Resource| matches!(kind.kind, "PodGroup" | "PodGang" | "Queue");
    tokio::join!(reader.await_change(snapshot, watched, LONGEST), tokio::time::sleep(SHORTEST));
}
