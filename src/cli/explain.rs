//! `muster explain`.

use std::process::ExitCode;

use super::output::{self, Format, Page};
use super::source::Source;
use crate::human::{counted, duration};
use crate::inspect::Reserved;
use crate::inspect::explanation::{self, Explanation};
use crate::inspect::pod_sets::WaitingPods;

#[derive(clap::Args)]
pub struct Args {
    /// A PodGroup, workload or pod: NAME, KIND/NAME or KIND NAME
    #[arg(value_name = "NAME", required = true, num_args = 1..=2)]
    name: Vec<String>,
    /// How the answer is printed
    #[arg(long, short, value_enum, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    source: Source,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let loaded = args.source.load().await?;
    let name = args.name.join("/");
    let answer = explanation::explain(&loaded.snapshot, loaded.reader.as_ref(), &loaded.namespace, &name).await?;
    super::print(&output::render(&answer, args.output, loaded.now, write)?)?;
    Ok(output::exit_code(answer.waiting))
}

fn write(page: &mut Page, answer: &Explanation) {
    let Explanation { kind, namespace, name, reason, .. } = answer;
    let verb = if answer.waiting { "waits" } else { "is not waiting" };
    let state = answer.outcome.unwrap_or(reason);
    page.verdict(answer.waiting, &format!("{kind} {namespace}/{name} {verb}: {state}"));
    page.line(&if state == reason { answer.message.clone() } else { format!("{reason}: {}", answer.message) });
    if let Some((run, ended)) = answer.last_run.as_ref().and_then(|run| Some((run, run.end_time?))) {
        let cause = run.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
        page.line(&format!("Its last run ended {} ago, {}{cause}", duration::compact(page.now - ended), run.outcome));
    }
    if let Some(gang) = &answer.gang {
        let turn = gang.queue_position.map(|position| format!(", turn {position}")).unwrap_or_default();
        page.line(&format!("PodGroup {} is {}, in Queue {}{turn}", gang.name, gang.phase, gang.queue));
        match (gang.start.estimated_start_time, &answer.no_estimate) {
            _ if !gang.nodes.is_empty() => page.line(&format!("Nodes: {}", page.names(&gang.nodes))),
            (Some(_), _) => page.start(gang.start),
            (None, Some(why)) => page.line(&format!("No estimated start: {why}")),
            (None, None) => {}
        }
    }
    page.derived_from(answer.derived_from.as_ref());
    match (&answer.waiting_pods, &answer.queue) {
        (Some(waiting), _) => write_waiting_pods(page, waiting, answer.waiting),
        (None, Some(queue)) if answer.gang.is_none() => page.line(&format!("It is in Queue {queue}, and in no gang")),
        _ => {}
    }
    page.flavors(&answer.flavors);
    if !answer.parts.is_empty() {
        page.heading("Parts");
        super::parts::write(page, &answer.parts);
    }
    if !answer.not_running.is_empty() {
        page.heading("Bound, but not running");
        let rows = answer.not_running.iter().take(page.most()).map(|it| {
            [
                ("PODS", Some(page.names(&it.pods))),
                ("REASON", Some(it.reason.clone())),
                ("WHY", Some(it.message.clone())),
            ]
        });
        page.table(rows.collect::<Vec<_>>());
        page.rest(answer.not_running.len());
    }
    if !answer.nodes.is_empty() {
        page.heading("Why no node takes the next pod");
        for it in &answer.nodes {
            page.line(&format!("{} {}", counted(it.count, "node"), it.cause));
        }
    }
    if !answer.holders.is_empty() || answer.reservation.is_some() {
        page.heading(&match &answer.limit {
            Some(limit) => format!("Who has the quota ({} of Queue {})", limit.field, limit.queue),
            None => "Who has the room".to_owned(),
        });
    }
    let holders = answer.holders.iter().take(page.most()).map(|holder| {
        [
            ("KIND", Some(holder.kind.clone())),
            ("NAME", Some(format!("{}/{}", holder.namespace, holder.name))),
            ("STATE", Some(holder.state.to_owned())),
            ("HOLDS", Some(format!("{}={}", holder.resource, holder.amount))),
            ("END", Some(page.when(holder.expected_end_time))),
            ("NODES", Some(page.names(&holder.nodes))),
        ]
    });
    let holders: Vec<_> = holders.collect();
    if !holders.is_empty() {
        page.table(holders);
        page.rest(answer.holders.len());
    }
    if let Some(Reserved { namespace, name, nodes, .. }) = &answer.reservation {
        page.line(&format!("Room that comes free on {} is reserved for {namespace}/{name}.", page.names(nodes)));
    }
    page.bookings(&answer.bookings);
    if !answer.remedies.is_empty() {
        let next = answer.waiting_pods.as_ref().filter(|_| *kind != "Pod").map(|it| format!("pod {}", it.next_pod));
        page.heading(&format!("Any one of these would start {} now", next.as_deref().unwrap_or("it")));
        page.remedies(&answer.remedies);
    }
    page.ignored_settings(&answer.ignored_settings);
    page.notes(&answer.notes);
}

/// With `is_told`, the verdict has given their reason.
fn write_waiting_pods(page: &mut Page, waiting: &WaitingPods, is_told: bool) {
    let WaitingPods { set, reason, message, .. } = waiting;
    let who = match &*set.kind {
        "PodGroup" => format!("{} above the quorum", counted(set.pods, "member")),
        _ => format!("{} in no gang", counted(set.pods, "pod")),
    };
    let turn = waiting.queue_position.map(|position| format!(", turn {position}")).unwrap_or_default();
    page.line(&format!("Waiting: {who}, in Queue {}{turn}", set.queue));
    if !is_told {
        page.line(&format!("{reason}: {message}"));
    }
    page.start(waiting.start);
}
