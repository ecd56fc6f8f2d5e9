//! `muster queue`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::time::Duration;

use chrono::Utc;

use super::output::{self, Format, Page, is_main, requests};
use super::source::Source;
use super::terminal::Printable;
use crate::human::duration;
use crate::inspect::GangStatus;
use crate::inspect::listing::{self, Listing};
use crate::k8s::Resource;
use crate::snapshot::Reader;

/// While watching, the cluster is read at most this often, and at least this often so that ages move on.
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The gangs of every namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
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
    if args.source.snapshot.is_some() {
        let loaded = args.source.load().await?;
        let scope = args.scope(&loaded.namespace);
        let listing = Listing::of(&loaded.snapshot, scope)?;
        return super::print(&output::render(&listing, args.output, loaded.now, |page, it| write(page, it, scope))?);
    }
    let (reader, namespace) = args.source.cluster.connect().await?;
    let (scope, mut shown) = (args.scope(&namespace), None);
    loop {
        let mut snapshot = match listing::capture(&reader, scope, &namespace).await {
            Err(error) if shown.is_some() => {
                super::complain(&format!("warning: {error:#}; trying again"));
                tokio::time::sleep(5 * SHORTEST).await;
                continue;
            }
            other => other?,
        };
        args.source.cluster.tell_settings(&mut snapshot);
        let listing = Listing::of(&snapshot, scope)?;
        anyhow::ensure!(!listing.is_blind, "{}", listing.notes.join("; "));
        let text = output::render(&listing, args.output, Utc::now(), |page, it| write(page, it, scope))?;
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
    let watched = |kind: Resource| matches!(kind.kind, "PodGroup" | "Queue");
    tokio::join!(reader.await_change(snapshot, watched, LONGEST), tokio::time::sleep(SHORTEST));
}

impl Args {
    fn scope<'a>(&self, namespace: &'a str) -> Option<&'a str> {
        (!self.all_namespaces).then_some(namespace)
    }
}

fn write(page: &mut Page, listing: &Listing, scope: Option<&str>) {
    let (wide, now) = (page.wide, page.now);
    let namespace = |gang: &GangStatus| ("NAMESPACE", scope.is_none().then(|| gang.namespace.clone()));
    let age = |gang: &GangStatus| gang.creation_timestamp.map(|at| duration::compact(now - at)).unwrap_or_default();
    match scope {
        _ if !listing.waiting.is_empty() => page.heading("Waiting"),
        Some(namespace) => page.heading(&format!("No gang waits in namespace {namespace}.")),
        None => page.heading("No gang waits."),
    }
    let waiting = listing.waiting.iter().map(|gang| {
        [
            ("TURN", Some(gang.queue_position.map(|position| position.to_string()).unwrap_or_default())),
            namespace(gang),
            ("NAME", Some(gang.name.clone())),
            ("QUEUE", Some(gang.queue.clone())),
            ("SIZE", Some(gang.min_member.to_string())),
            ("REQUESTS", Some(requests(&gang.requests, wide))),
            ("AGE", Some(age(gang))),
            ("REASON", Some(gang.reason.clone())),
            (
                "START",
                Some(format!(
                    "{}{}",
                    if is_learned(gang) { "~" } else { "" },
                    page.when(gang.start.estimated_start_time)
                )),
            ),
            (
                "CAUTIOUS",
                (wide && listing.waiting.iter().any(is_learned)).then(|| page.when(gang.start.cautious_start_time)),
            ),
            ("MESSAGE", wide.then(|| gang.message.clone())),
        ]
    });
    section(page, None, waiting.collect());
    let running = listing.running.iter().map(|gang| {
        [
            namespace(gang),
            ("NAME", Some(gang.name.clone())),
            ("QUEUE", Some(gang.queue.clone())),
            ("BOUND", Some(format!("{}/{}", gang.bound, gang.min_member))),
            ("REQUESTS", Some(requests(&gang.requests, wide))),
            ("AGE", Some(age(gang))),
            ("PHASE", Some(gang.phase.clone())),
            ("END", Some(page.when(gang.expected_end_time))),
            ("NODES", wide.then(|| gang.nodes.join(","))),
        ]
    });
    section(page, Some("Running"), running.collect());
    let mut rows = Vec::new();
    let any_cap = listing.queues.iter().any(|queue| queue.max_priority.is_some());
    for queue in &listing.queues {
        let mut resources: BTreeSet<&str> = queue.guaranteed.keys().chain(queue.limit.keys()).map(|it| &**it).collect();
        let any = resources.is_empty();
        resources.extend(queue.used.keys().map(|it| &**it).filter(|name| wide || any && is_main(name, &queue.used)));
        // A queue with no quota and no use still gets a row.
        if resources.is_empty() {
            resources.insert("");
        }
        rows.extend(resources.into_iter().map(|resource| {
            let cell = |amounts: &BTreeMap<String, String>| amounts.get(resource).cloned().unwrap_or_default();
            [
                ("QUEUE", Some(queue.name.clone())),
                ("PARENT", Some(queue.parent.clone().unwrap_or_default())),
                ("RESOURCE", Some(resource.to_owned())),
                ("USED", Some(queue.used.get(resource).map_or("0", |amount| amount).to_owned())),
                ("GUARANTEED", Some(cell(&queue.guaranteed))),
                ("LIMIT", Some(cell(&queue.limit))),
                ("MAX-PRIORITY", any_cap.then(|| queue.max_priority.map(|cap| cap.to_string()).unwrap_or_default())),
            ]
        }));
    }
    section(page, Some("Queues"), rows);
    page.notes(&listing.notes);
}

fn section<const N: usize>(page: &mut Page, heading: Option<&str>, rows: Vec<[(&'static str, Option<String>); N]>) {
    if !rows.is_empty() {
        if let Some(heading) = heading {
            page.heading(heading);
        }
        page.table(rows);
    }
}

fn is_learned(gang: &GangStatus) -> bool {
    gang.start.estimate_basis == Some(crate::scheduling::model::Start::LEARNED)
}
