//! A comparison in words and a table, with a column for each policy.

use comfy_table::{CellAlignment, Table, presets};

use super::replay::ESTIMATES;
use super::score::{AboveQuorum, Comparison, Score};
use super::tables;
use crate::human::{counted, duration};

/// The most gangs that are listed as never having started.
const LISTED: usize = 10;

pub fn render(comparison: &Comparison) -> String {
    let more = tables::of(comparison).into_iter().map(|it| format!("{}\n\n{}\n\n", it.title, table(it.rows)));
    let (policies, more) = (table(rows(comparison)), more.collect::<String>());
    format!("{}\n\n{policies}\n\n{more}{}\n", heading(comparison), notes(comparison).join("\n"))
}

fn table(rows: Vec<Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).add_rows(rows);
    for column in table.column_iter_mut().skip(1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.trim_fmt()
}

pub fn heading(comparison: &Comparison) -> String {
    let Comparison { default, nodes, .. } = comparison;
    format!("{} on {}", counted(default.jobs + default.never_started.len(), "job"), counted(*nodes, "node"))
}

/// The first row names the policies, and the first cell of each other row its figure.
pub fn rows(comparison: &Comparison) -> Vec<Vec<String>> {
    let row = |title: &str, cell: &dyn Fn(&Score) -> Option<String>| -> Vec<String> {
        let cells = comparison.policies.iter().map(|score| cell(score).unwrap_or_else(|| "-".to_owned()));
        [title.to_owned()].into_iter().chain(cells).collect()
    };
    let percent = |share: f64| format!("{:.1}%", share * 100.0);
    let mut rows = vec![
        row("Policy", &|it| Some(it.policy.to_owned())),
        row("Bounded slowdown", &|it| it.bounded_slowdown.map(|mean| format!("{mean:.1}"))),
        row("Longest wait", &|it| it.longest_wait_seconds.map(duration::decimal)),
        row("Mean wait", &|it| it.mean_wait_seconds.map(duration::decimal)),
    ];
    for (index, class) in comparison.default.by_size.iter().enumerate() {
        rows.push(row(&format!("  of {} gangs", class.size), &|it| {
            it.by_size[index].mean_wait_seconds.map(duration::decimal)
        }));
    }
    if comparison.policies.iter().any(|it| it.above_quorum.bound + it.above_quorum.never_bound > 0) {
        rows.extend([
            row("Members bound above a quorum", &|it| {
                let AboveQuorum { bound, never_bound, .. } = it.above_quorum;
                Some(format!("{bound} of {}", bound + never_bound))
            }),
            row("  mean wait", &|it| it.above_quorum.mean_wait_seconds.map(duration::decimal)),
        ]);
    }
    rows.extend([
        row(&format!("Utilisation of {}", comparison.resource), &|it| it.utilization.map(percent)),
        row("Time to finish", &|it| Some(duration::decimal(it.makespan_seconds))),
        row("Gangs evicted", &|it| Some(it.evictions.to_string())),
        row("Never started", &|it| Some(it.never_started.len().to_string())),
        row("Estimates given", &|it| Some(format!("{} of {}", it.estimates.given, it.estimates.sampled))),
        row("  median error", &|it| it.estimates.median_error_seconds.map(duration::decimal)),
        row("  started no later", &|it| it.estimates.kept.map(percent)),
        row("  no later than the cautious time", &|it| it.estimates.kept_cautious.map(percent)),
    ]);
    rows
}

pub fn notes(comparison: &Comparison) -> Vec<String> {
    let mut notes = vec![
        format!(
            "A small gang asks for up to a tenth of the {}, and a large one for more than half.",
            comparison.resource
        ),
        format!(
            "Estimates are those given at submission, to the jobs that had to wait, of up to {} sampled.",
            ESTIMATES
        ),
    ];
    notes.extend(
        comparison.skipped.iter().map(|it| format!("Left out: {} with {}.", counted(it.rows, "row"), it.cause)),
    );
    notes.extend(comparison.notes.iter().cloned());
    let stuck = &comparison.default.never_started;
    for stuck in stuck.iter().take(LISTED) {
        notes.push(format!(
            "Never started: {}: {}",
            stuck.gang,
            stuck.reason.as_deref().unwrap_or("no reason was given")
        ));
    }
    if stuck.len() > LISTED {
        notes.push(format!("Never started: {} more, which -o json lists.", stuck.len() - LISTED));
    }
    notes
}
