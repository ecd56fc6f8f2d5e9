//! `muster what-if`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::output::{self, Format, Page};
use super::source::Source;
use crate::files::{self, Document};
use crate::human::counted;
use crate::inspect::capacity::NewNodes;
use crate::inspect::prediction::{self, Outcome, Prediction, Question};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("question").required(true).multiple(true)))]
pub struct Args {
    /// Manifests to submit: a YAML or JSON file, a directory of them, or - for standard input
    #[arg(long, short, value_name = "FILE", group = "question")]
    filename: Vec<PathBuf>,
    /// Add nodes first: 2:gpu-node-0 for two like that one, or 2:cpu=64,memory=512Gi,nvidia.com/gpu=8
    #[arg(long, value_name = "COUNT[:MODEL]", group = "question")]
    add_nodes: Vec<NewNodes>,
    /// Drain these nodes first
    #[arg(long, value_name = "NODE", value_delimiter = ',', group = "question")]
    drain: Vec<String>,
    /// How the answer is printed
    #[arg(long, short, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    source: Source,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut question = Question { documents: Vec::new(), add_nodes: args.add_nodes, drain: args.drain };
    for path in &args.filename {
        let documents = read(path)?;
        ensure!(!documents.is_empty(), "{} has no objects", files::name_of(path));
        question.documents.extend(documents);
    }
    let loaded = args.source.load().await?;
    let answer = prediction::predict(loaded.snapshot, loaded.reader.as_ref(), &loaded.namespace, question).await?;
    super::print(&output::render(&answer, args.output, loaded.now, write)?)?;
    Ok(output::exit_code(answer.outcomes.iter().any(|outcome| !outcome.starts)))
}

fn read(path: &Path) -> anyhow::Result<Vec<Document>> {
    if !path.is_dir() {
        return files::read(path);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
    paths.retain(|path| path.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json"));
    paths.sort();
    Ok(paths.iter().map(|path| files::read(path)).collect::<anyhow::Result<Vec<_>>>()?.concat())
}

fn write(page: &mut Page, answer: &Prediction) {
    for outcome in &answer.outcomes {
        write_outcome(page, outcome);
    }
    if !answer.evictions.is_empty() {
        page.heading(&format!("{} would be evicted", counted(answer.evictions.len(), "pod")));
        page.table(answer.evictions.iter().take(page.most()).map(|it| {
            [
                ("POD", Some(format!("{}/{}", it.namespace, it.pod))),
                ("PODGROUP", Some(it.pod_group.clone().unwrap_or_default())),
                ("NODE", Some(it.node.clone())),
                ("WHY", Some(it.message.clone())),
            ]
        }));
        page.rest(answer.evictions.len());
    }
    if !answer.others.is_empty() {
        page.heading("Waiting gangs whose start would change");
        let rows = answer.others.iter().take(page.most()).map(|it| {
            let start = if it.starts { "now".to_owned() } else { page.when(it.start.estimated_start_time) };
            let nodes: Vec<String> = it.placement.keys().cloned().collect();
            let name = format!("{}/{}", it.namespace, it.name);
            [("NAME", Some(name)), ("START", Some(start)), ("NODES", Some(page.names(&nodes)))]
        });
        let rows: Vec<_> = rows.collect();
        page.table(rows);
        page.rest(answer.others.len());
    }
    if answer.outcomes.is_empty() && answer.evictions.is_empty() && answer.others.is_empty() {
        page.heading("No gang would start, stop or move.");
    }
    page.bookings(&answer.bookings);
    page.notes(&answer.notes);
}

fn write_outcome(page: &mut Page, outcome: &Outcome) {
    let Outcome { kind, namespace, name, .. } = outcome;
    let verdict = match (outcome.starts, outcome.evicts) {
        (true, 0) => "start now".to_owned(),
        (true, evicts) => format!("start after evicting {}", counted(evicts, "pod")),
        (false, _) => format!("wait{}", outcome.reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default()),
    };
    page.verdict(!outcome.starts, &format!("{kind} {namespace}/{name} would {verdict}"));
    if let Some(message) = &outcome.message {
        page.line(message);
    }
    if let Some(position) = &outcome.queue_position {
        page.line(&format!("Turn: {position}"));
    }
    page.start(outcome.start);
    if let Some(why) = &outcome.no_estimate {
        page.line(&format!("No estimated start: {why}"));
    }
    for (node, pods) in outcome.placement.iter().take(page.most()) {
        page.line(&format!("{node}: {}", page.names(pods)));
    }
    page.rest(outcome.placement.len());
    let placed: usize = outcome.placement.values().map(Vec::len).sum();
    if placed > 0 && placed < outcome.pods {
        page.line(&format!("{} of {} would have no node yet.", outcome.pods - placed, counted(outcome.pods, "pod")));
    }
    if !outcome.remedies.is_empty() {
        page.line("Any one of these would start it now:");
        page.remedies(&outcome.remedies);
    }
}
