//! The tables that follow the one of policies, in text and in HTML: what added nodes change, and each queue, flavor
//! and user.

use super::breakdown::{Figures, QueueScore, UserScore};
use super::score::Comparison;
use crate::human::{counted, duration};
use crate::scheduling::model::DEFAULT_QUEUE;

/// The most users that get a row.
const USERS: usize = 10;

pub struct Table {
    pub title: String,
    /// The first row names the columns, and the first cell of each other row what it is about.
    pub rows: Vec<Vec<String>>,
}

/// They are of the default policy.
pub fn of(comparison: &Comparison) -> Vec<Table> {
    let without = comparison.without_added_nodes.as_deref();
    let clusters: Vec<&Comparison> = without.into_iter().chain([comparison]).collect();
    let says_more = |it: &QueueScore| it.queue != DEFAULT_QUEUE || it.figures.recorded_mean_wait_seconds.is_some();
    let queues = comparison.default.by_queue.iter().any(says_more).then(|| queues(&clusters, &comparison.resource));
    let added = without.map(|without| added_nodes(without, comparison));
    [added, queues, flavors(comparison), users(comparison)].into_iter().flatten().collect()
}

fn or_dash(cell: Option<String>) -> String {
    cell.unwrap_or_else(|| "-".to_owned())
}

fn added_nodes(without: &Comparison, with: &Comparison) -> Table {
    let row = |title: &str, cell: &dyn Fn(&Comparison) -> Option<String>| {
        vec![title.to_owned(), or_dash(cell(without)), or_dash(cell(with))]
    };
    let utilization = |it: &Comparison| it.default.utilization.filter(|_| it.resource == with.resource);
    let rows = vec![
        row("Nodes", &|it| Some(it.nodes.to_string())),
        row("Bounded slowdown", &|it| it.default.bounded_slowdown.map(|mean| format!("{mean:.1}"))),
        row("Longest wait", &|it| it.default.longest_wait_seconds.map(duration::decimal)),
        row("Mean wait", &|it| it.default.mean_wait_seconds.map(duration::decimal)),
        row(&format!("Utilisation of {}", with.resource), &|it| Some(format!("{:.1}%", utilization(it)? * 100.0))),
        row("Time to finish", &|it| Some(duration::decimal(it.default.makespan_seconds))),
        row("Gangs evicted", &|it| Some(it.default.evictions.to_string())),
        row("Never started", &|it| Some(it.default.never_started.len().to_string())),
    ];
    Table { title: format!("Without and with the {}", counted(with.nodes - without.nodes, "added node")), rows }
}

fn wait(seconds: Option<f64>) -> String {
    or_dash(seconds.map(duration::decimal))
}

/// A row's cells under the names of their columns. `None` leaves a column out.
type Cells = Vec<(String, Option<String>)>;

fn table(title: String, rows: impl Iterator<Item = Cells>) -> Table {
    let split = |cells: Cells| cells.into_iter().filter_map(|(name, cell)| Some((name, cell?))).unzip();
    let (heads, body): (Vec<Vec<String>>, Vec<Vec<String>>) = rows.map(split).unzip();
    Table { title, rows: heads.into_iter().take(1).chain(body).collect() }
}

fn named<const N: usize>(cells: [(&str, Option<String>); N]) -> Cells {
    cells.into_iter().map(|(name, cell)| (name.to_owned(), cell)).collect()
}

/// `hours` are absent where they are of another resource.
fn figures(it: &Figures, resource: &str, hours: Option<f64>, any_recorded: bool) -> Cells {
    named([
        ("Jobs", Some(it.jobs.to_string())),
        (&format!("Hours of {resource}"), Some(or_dash(hours.map(|hours| format!("{hours:.1}"))))),
        ("Mean wait", Some(wait(it.mean_wait_seconds))),
        ("As recorded", any_recorded.then(|| wait(it.recorded_mean_wait_seconds))),
        ("Longest wait", Some(wait(it.longest_wait_seconds))),
        ("Slowdown", Some(or_dash(it.bounded_slowdown.map(|mean| format!("{mean:.1}"))))),
        ("Evicted", Some(it.evictions.to_string())),
        ("Never started", Some(it.never_started.to_string())),
    ])
}

fn queues(clusters: &[&Comparison], resource: &str) -> Table {
    let mut scores: Vec<(&Comparison, &QueueScore)> =
        clusters.iter().flat_map(|cluster| cluster.default.by_queue.iter().map(move |it| (*cluster, it))).collect();
    scores.sort_by_key(|(_, score)| &score.queue);
    let any_recorded = scores.iter().any(|(_, score)| score.figures.recorded_mean_wait_seconds.is_some());
    let rows = scores.iter().map(|(cluster, it)| {
        let nodes = (clusters.len() > 1).then(|| cluster.nodes.to_string());
        let hours = (cluster.resource == resource).then_some(it.figures.resource_hours);
        [
            named([("Queue", Some(it.queue.clone())), ("Nodes", nodes)]),
            figures(&it.figures, resource, hours, any_recorded),
        ]
        .concat()
    });
    table("By queue".to_owned(), rows)
}

fn flavors(comparison: &Comparison) -> Option<Table> {
    let (scores, resource) = (&comparison.default.by_flavor, &comparison.resource);
    let rows = scores.iter().map(|it| {
        named([
            ("Flavor", Some(it.flavor.clone())),
            ("Nodes", Some(it.nodes.to_string())),
            ("Jobs", Some(it.jobs.to_string())),
            (&format!("Hours of {resource}"), Some(format!("{:.1}", it.resource_hours))),
            ("Utilisation", Some(or_dash(it.utilization.map(|share| format!("{:.1}%", share * 100.0))))),
            ("Mean wait", Some(wait(it.mean_wait_seconds))),
            ("Longest wait", Some(wait(it.longest_wait_seconds))),
        ])
    });
    (!scores.is_empty()).then(|| table("By flavor".to_owned(), rows))
}

fn users(comparison: &Comparison) -> Option<Table> {
    let mut scores: Vec<&UserScore> = comparison.default.by_user.iter().collect();
    scores.sort_by(|one, other| other.figures.resource_hours.total_cmp(&one.figures.resource_hours));
    let any_recorded = scores.iter().any(|it| it.figures.recorded_mean_wait_seconds.is_some());
    let rows = scores.iter().take(USERS).map(|it| {
        let rest = figures(&it.figures, &comparison.resource, Some(it.figures.resource_hours), any_recorded);
        [named([("User", Some(it.user.clone()))]), rest].concat()
    });
    let some = (scores.len() > USERS).then(|| format!(": the {USERS} of {} who used most", scores.len()));
    (scores.len() > 1).then(|| table(format!("By user{}", some.unwrap_or_default()), rows))
}
