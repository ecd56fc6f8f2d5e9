//! `muster what-if`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;

use super::output::{self, Format, Page};
use super::source::Source;
use crate::api::limits::USER;
use crate::files;
use crate::human::counted;
use crate::inspect::capacity::{Drained, NewNodes};
use crate::inspect::prediction::{self, Outcome, Prediction, Question, WaitingMembers};
use crate::scheduling::model::DEFAULT_QUEUE;

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("question").required(true).multiple(true)))]
pub struct Args {
    /// Manifests to submit: a YAML or JSON file, a directory of them, or - for standard input
    #[arg(long, short, value_name = "FILE", group = "question")]
    filename: Vec<PathBuf>,
    /// Add nodes first: 2:gpu-node-0 for two like that one, or 2:cpu=64,memory=512Gi,nvidia.com/gpu=8
    #[arg(long, value_name = "COUNT[:MODEL]", group = "question")]
    add_nodes: Vec<NewNodes>,
    /// Drain nodes first: their names, joined by commas, or a label selector such as rack=r7
    #[arg(long, value_name = "NODES", group = "question")]
    drain: Vec<Drained>,
    /// Who submits the manifests, for limits and turns by user [default: you, where the cluster records users]
    #[arg(long, value_name = "NAME", requires = "filename", value_parser = user)]
    user: Option<String>,
    /// How the answer is printed
    #[arg(long, short, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    source: Source,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut question =
        Question { documents: Vec::new(), add_nodes: args.add_nodes, drain: args.drain, user: args.user };
    for path in &args.filename {
        let documents = files::read_all(path)?;
        ensure!(!documents.is_empty(), "{} has no objects", files::name_of(path));
        question.documents.extend(documents);
    }
    let loaded = args.source.load().await?;
    let answer = prediction::predict(loaded.snapshot, loaded.reader.as_ref(), &loaded.namespace, question).await?;
    super::print(&output::render(&answer, args.output, loaded.now, write)?)?;
    Ok(output::exit_code(answer.outcomes.iter().any(|outcome| !outcome.starts)))
}

fn user(name: &str) -> Result<String, String> {
    USER.check("the name", name.len())?;
    if name.is_empty() { Err("the name is empty".to_owned()) } else { Ok(name.to_owned()) }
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
        let who = if answer.others.iter().all(|it| crate::api::resources::is_group_kind(&it.kind)) {
            "gangs"
        } else {
            "gangs and pods"
        };
        page.heading(&format!("Waiting {who} whose start would change"));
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
    page.ignored_settings(&answer.ignored_settings);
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
    page.derived_from(outcome.derived_from.as_ref());
    if let Some(position) = &outcome.queue_position {
        page.line(&format!("Turn: {position}"));
    }
    page.start(outcome.start);
    if let Some(why) = &outcome.no_estimate {
        page.line(&format!("No estimated start: {why}"));
    }
    if let Some(queue) = outcome.queue.as_ref().filter(|queue| *queue != DEFAULT_QUEUE || outcome.user.is_some()) {
        let user = outcome.user.as_ref().map(|user| format!(", for {user}")).unwrap_or_default();
        page.line(&format!("Queue: {queue}{user}"));
    }
    page.flavors(&outcome.flavors);
    for (node, pods) in outcome.placement.iter().take(page.most()) {
        page.line(&format!("{node}: {}", page.names(pods)));
    }
    page.rest(outcome.placement.len());
    if !outcome.parts.is_empty() {
        super::parts::write(page, &outcome.parts);
    }
    let placed: usize = outcome.placement.values().map(Vec::len).sum();
    if placed > 0 && placed < outcome.pods {
        page.line(&format!("{} of {} would have no node yet.", outcome.pods - placed, counted(outcome.pods, "pod")));
    }
    if let Some(WaitingMembers { reason, message, .. }) = &outcome.waiting_members {
        page.line(&format!("Members above the quorum would wait: {reason}: {message}"));
    }
    if !outcome.remedies.is_empty() {
        let next = outcome.next_pod.as_ref().filter(|_| outcome.pods > 1).map(|name| format!("pod {name}"));
        page.line(&format!("Any one of these would start {} now:", next.as_deref().unwrap_or("it")));
        page.remedies(&outcome.remedies);
    }
}
