//! `muster history`.

use chrono::TimeDelta;

use super::output::{Page, requests};
use super::period::{Period, stamp};
use super::report::{Loaded, Report};
use super::spreadsheet::{Cell, Sheet};
use crate::api::resources::GANG_RUN;
use crate::human::duration;
use crate::inspect::history::{Entry, History};

#[derive(clap::Args)]
pub struct Args {
    /// A PodGroup or workload: NAME, KIND/NAME or KIND NAME [default: all]
    #[arg(value_name = "NAME", num_args = 0..=2)]
    name: Vec<String>,
    #[command(flatten)]
    question: Question,
}

/// The flags that `usage` has too.
#[derive(clap::Args)]
pub(super) struct Question {
    /// Every namespace
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
    #[command(flatten)]
    pub period: Period,
    #[command(flatten)]
    pub report: Report,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Question { all_namespaces, period, report } = args.question;
    let Loaded { snapshot, filter, note } = report.load(&[GANG_RUN], all_namespaces).await?;
    let period = period.at(snapshot.taken)?;
    let name = (!args.name.is_empty()).then(|| args.name.join("/"));
    let mut history = History::of(&snapshot, name.as_deref(), &filter, &period)?;
    history.notes.extend(note);
    let write = |page: &mut Page, it: &History| write(page, it, filter.namespace.as_deref(), name.is_some());
    report.print(&history, &history.notes, snapshot.taken, write, sheet)
}

fn write(page: &mut Page, history: &History, scope: Option<&str>, is_named: bool) {
    match scope {
        _ if !history.runs.is_empty() => page.heading("Runs"),
        Some(namespace) => return page.heading(&format!("No run was found in namespace {namespace}.")),
        None => return page.heading("No run was found."),
    }
    let wide = page.wide;
    let any = |has: fn(&Entry) -> bool| history.runs.iter().any(has);
    let (any_evicted, any_cause) = (any(|run| run.evicted_by.is_some()), any(|run| run.cause.is_some()));
    let length = |seconds: f64| duration::compact(TimeDelta::seconds(seconds as i64));
    page.table(history.runs.iter().map(|run| {
        [
            ("NAMESPACE", scope.is_none().then(|| run.namespace.clone())),
            ("NAME", Some(run.pod_group.clone())),
            ("WORKLOAD", wide.then(|| workload(run))),
            ("USER", Some(run.user.clone())),
            ("QUEUE", Some(run.queue.clone())),
            ("SIZE", Some(run.members.to_string())),
            ("REQUESTS", Some(requests(&run.resources, wide))),
            ("STARTED", Some(stamp(run.start_time))),
            ("WAITED", Some(length(run.wait_seconds))),
            ("RAN", Some(length(run.run_seconds) + if run.end_time_estimated { "+" } else { "" })),
            ("OUTCOME", Some(run.outcome.clone())),
            ("EVICTED-BY", any_evicted.then(|| run.evicted_by.clone().unwrap_or_default())),
            ("NODES", wide.then(|| run.nodes.join(","))),
            ("CAUSE", (any_cause && (wide || is_named)).then(|| run.cause.clone().unwrap_or_default())),
        ]
    }));
}

fn workload(run: &Entry) -> String {
    run.workload.as_ref().map(|it| format!("{}/{}", it.kind, it.name)).unwrap_or_default()
}

type Column = (&'static str, fn(&Entry) -> Cell);

fn sheet(history: &History) -> Sheet {
    fn optional(text: &Option<String>) -> Cell {
        Cell::Text(text.clone().unwrap_or_default())
    }
    let columns: [Column; 20] = [
        ("namespace", |run| Cell::Text(run.namespace.clone())),
        ("podGroup", |run| Cell::Text(run.pod_group.clone())),
        ("workload", |run| Cell::Text(workload(run))),
        ("user", |run| Cell::Text(run.user.clone())),
        ("queue", |run| Cell::Text(run.queue.clone())),
        ("priority", |run| Cell::Number(Some(run.priority.into()))),
        ("minMember", |run| Cell::Number(Some(run.min_member.into()))),
        ("members", |run| Cell::Number(Some(run.members.into()))),
        ("resources", |run| Cell::Text(requests(&run.resources, true))),
        ("nodes", |run| Cell::Text(run.nodes.join(","))),
        ("submitTime", |run| Cell::Text(stamp(run.submit_time))),
        ("startTime", |run| Cell::Text(stamp(run.start_time))),
        ("endTime", |run| optional(&run.end_time.map(stamp))),
        ("endTimeEstimated", |run| Cell::Text(run.end_time_estimated.to_string())),
        ("waitSeconds", |run| Cell::Number(Some(run.wait_seconds))),
        ("runSeconds", |run| Cell::Number(Some(run.run_seconds))),
        ("maxRuntime", |run| optional(&run.max_runtime)),
        ("outcome", |run| Cell::Text(run.outcome.clone())),
        ("cause", |run| optional(&run.cause)),
        ("evictedBy", |run| optional(&run.evicted_by)),
    ];
    Sheet {
        columns: columns.iter().map(|(name, _)| (*name).to_owned()).collect(),
        rows: history.runs.iter().map(|run| columns.iter().map(|(_, cell)| cell(run)).collect()).collect(),
    }
}
