//! `muster usage`.

use chrono::TimeDelta;

use super::history::Question;
use super::output::Page;
use super::period::stamp;
use super::report::Loaded;
use super::spreadsheet::{Cell, Sheet};
use crate::human::duration;
use crate::inspect::usage::{Figures, Group, Grouping, Usage, add_records};
use crate::scheduling::model::{CPU, is_device};

/// The length of a period whose beginning is not given.
const USUAL: TimeDelta = TimeDelta::days(30);

const GIB: f64 = (1u64 << 30) as f64;

#[derive(clap::Args)]
#[command(after_help = "Without -n it counts every namespace, and without --since the period is 30 days long.")]
pub struct Args {
    /// What each row is for. Several may be given, as in queue,user
    #[arg(long, value_enum, value_name = "WHAT", value_delimiter = ',', default_value = "queue")]
    by: Vec<Grouping>,
    #[command(flatten)]
    question: Question,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let Question { all_namespaces, period, report } = args.question;
    let everywhere = all_namespaces || !report.source.cluster.names_a_namespace();
    let Loaded { mut snapshot, filter, note } = report.load(&[], everywhere).await?;
    let period = period.or_lasting(USUAL).at(snapshot.taken)?;
    // After the pods, so that a run which gets its record meanwhile is not missed.
    if report.source.snapshot.is_none() {
        let (reader, home) = report.source.cluster.connect().await?;
        add_records(&reader, &mut snapshot, &period, filter.namespace.as_deref(), &home).await?;
    }
    let mut usage = Usage::of(&snapshot, &args.by, &filter, &period)?;
    usage.notes.extend(note);
    let write = |page: &mut Page, it: &Usage| write(page, it, filter.namespace.as_deref());
    report.print(&usage, &usage.notes, snapshot.taken, write, |it| sheet(it, &args.by))
}

fn write(page: &mut Page, usage: &Usage, scope: Option<&str>) {
    let place = scope.map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
    let period = format!("{place} from {} to {}", stamp(usage.since), stamp(usage.until));
    let Some(first) = usage.rows.first() else { return page.heading(&format!("Nothing ran{period}.")) };
    page.heading(&format!("Usage{period}"));
    let all = |part: &Option<String>| part.as_ref().map(|_| "(all)".to_owned());
    let Group { queue, namespace, user } = &first.group;
    let all = Group { queue: all(queue), namespace: all(namespace), user: all(user) };
    let total = (usage.rows.len() > 1).then_some((&all, &usage.total));
    let groups = usage.rows.iter().map(|row| (&row.group, &row.figures)).chain(total);
    let rows: Vec<_> = groups.flat_map(|(group, figures)| lines(group, figures, page.wide)).collect();
    page.table(rows);
}

/// A line for each resource. What is not of one resource is on the first.
fn lines(group: &Group, figures: &Figures, wide: bool) -> Vec<[(&'static str, Option<String>); 10]> {
    let is_counted = |name: &str| name == CPU || is_device(name);
    let mut resources: Vec<&str> = figures.resource_hours.keys().map(|name| &**name).collect();
    resources.retain(|name| wide || is_counted(name));
    resources.sort_by_key(|name| !is_device(name));
    if resources.is_empty() {
        resources.push("");
    }
    let wait = |seconds: Option<f64>| seconds.map(duration::decimal).unwrap_or_default();
    let line = |(index, resource): (usize, &str)| {
        let once = |cell: String| Some(if index == 0 { cell } else { " ".to_owned() });
        let (unit, size) = if is_counted(resource) || resource.is_empty() { ("", 1.0) } else { (" (GiB)", GIB) };
        let hours = |amount: Option<&f64>| Some(amount.map(|it| format!("{:.2}", it / size)).unwrap_or_default());
        [
            ("QUEUE", group.queue.clone().and_then(once)),
            ("NAMESPACE", group.namespace.clone().and_then(once)),
            ("USER", group.user.clone().and_then(once)),
            ("RUNS", once(figures.runs.to_string())),
            ("MEAN-WAIT", once(wait(figures.mean_wait_seconds))),
            ("LONGEST-WAIT", once(wait(figures.longest_wait_seconds))),
            ("EVICTIONS", once(figures.evictions.to_string())),
            ("RESOURCE", Some(format!("{resource}{unit}"))),
            ("HOURS", hours(figures.resource_hours.get(resource))),
            ("LOST", hours(figures.lost_resource_hours.get(resource))),
        ]
    };
    resources.into_iter().enumerate().map(line).collect()
}

/// A row for each group and no total, so that every column can be summed or charted as it is.
fn sheet(usage: &Usage, by: &[Grouping]) -> Sheet {
    let parts = [(Grouping::Queue, "queue"), (Grouping::Namespace, "namespace"), (Grouping::User, "user")];
    let parts = parts.into_iter().filter(|(part, _)| by.contains(part)).map(|(_, name)| name);
    let fixed = parts.chain(["runs", "waitSeconds", "meanWaitSeconds", "longestWaitSeconds", "evictions"]);
    let resources = || usage.total.resource_hours.keys();
    let hours = resources().flat_map(|name| [format!("{name} hours"), format!("{name} lost hours")]);
    let rows = usage.rows.iter().map(|row| {
        let (Group { queue, namespace, user }, it) = (&row.group, &row.figures);
        let names = [queue, namespace, user].into_iter().flatten().cloned().map(Cell::Text);
        let (runs, evictions) = (Some(it.runs as f64), Some(it.evictions as f64));
        let counts = [runs, Some(it.wait_seconds), it.mean_wait_seconds, it.longest_wait_seconds, evictions];
        let hours = resources().flat_map(|name| {
            [&it.resource_hours, &it.lost_resource_hours].map(|all| Some(all.get(name).copied().unwrap_or(0.0)))
        });
        names.chain(counts.into_iter().chain(hours).map(Cell::Number)).collect()
    });
    Sheet { columns: fixed.map(str::to_owned).chain(hours).collect(), rows: rows.collect() }
}
