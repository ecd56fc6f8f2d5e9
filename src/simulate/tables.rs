//! The tables that follow the one of policies, in text and in HTML: what added nodes change, and each queue.

use super::by_queue::QueueScore;
use super::score::Comparison;
use crate::human::{counted, duration};
use crate::scheduling::model::DEFAULT_QUEUE;

pub struct Table {
    pub title: String,
    /// The first row names the columns, and the first cell of each other row what it is about.
    pub rows: Vec<Vec<String>>,
}

/// They are of the default policy.
pub fn of(comparison: &Comparison) -> Vec<Table> {
    let without = comparison.without_added_nodes.as_deref();
    let clusters: Vec<&Comparison> = without.into_iter().chain([comparison]).collect();
    let says_more = |it: &QueueScore| it.queue != DEFAULT_QUEUE || it.recorded_mean_wait_seconds.is_some();
    let queues = comparison.default.by_queue.iter().any(says_more).then(|| queues(&clusters, &comparison.resource));
    without.map(|without| added_nodes(without, comparison)).into_iter().chain(queues).collect()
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

fn queues(clusters: &[&Comparison], resource: &str) -> Table {
    let mut scores: Vec<(&Comparison, &QueueScore)> =
        clusters.iter().flat_map(|cluster| cluster.default.by_queue.iter().map(move |it| (*cluster, it))).collect();
    scores.sort_by_key(|(_, score)| &score.queue);
    let any_recorded = scores.iter().any(|(_, score)| score.recorded_mean_wait_seconds.is_some());
    let wait = |seconds: Option<f64>| or_dash(seconds.map(duration::decimal));
    let hours = format!("Hours of {resource}");
    let cells = |(cluster, it): &(&Comparison, &QueueScore)| {
        let used = (cluster.resource == resource).then(|| format!("{:.1}", it.resource_hours));
        let cells = [
            ("Queue", Some(it.queue.clone())),
            ("Nodes", (clusters.len() > 1).then(|| cluster.nodes.to_string())),
            ("Jobs", Some(it.jobs.to_string())),
            (&*hours, Some(or_dash(used))),
            ("Mean wait", Some(wait(it.mean_wait_seconds))),
            ("As recorded", any_recorded.then(|| wait(it.recorded_mean_wait_seconds))),
            ("Longest wait", Some(wait(it.longest_wait_seconds))),
            ("Slowdown", Some(or_dash(it.bounded_slowdown.map(|mean| format!("{mean:.1}"))))),
            ("Evicted", Some(it.evictions.to_string())),
            ("Never started", Some(it.never_started.to_string())),
        ];
        cells.into_iter().filter_map(|(name, cell)| Some((name.to_owned(), cell?))).unzip()
    };
    let (heads, body): (Vec<Vec<String>>, Vec<Vec<String>>) = scores.iter().map(cells).unzip();
    Table { title: "By queue".to_owned(), rows: heads.into_iter().take(1).chain(body).collect() }
}
