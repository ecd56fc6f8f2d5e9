//! Runs that have ended: when, how and why.

use maud::{Markup, html};

use super::frame::Frame;
use super::scope::Scope;
use super::views::ClusterView;
use super::words;
use crate::human::{counted, duration};
use crate::podgroups::{outcome, verdict};
use crate::runtime::EndedRun;
use crate::scheduling::GangSummary;
use crate::scheduling::model::{Set, Time};

pub fn section(frame: &Frame, view: &ClusterView, scope: &Scope) -> Markup {
    let runs = Vec::from_iter(view.runs.iter().map(|run| &**run).filter(|run| scope.has_run(run)));
    let recorded: Set<_> = view.runs.iter().map(|run| (&run.namespace, &run.gang)).collect();
    let is_unlisted =
        |gang: &&GangSummary| gang.view.bound > 0 || !recorded.contains(&(&gang.key.namespace, &gang.key.name));
    let unlisted = Vec::from_iter(view.ended.iter().filter(is_unlisted).filter(|gang| scope.has_gang(gang)));
    card(frame, view.now, &runs, &unlisted)
}

/// `unlisted` are gangs that have ended with no run to show: they never started, or their pods have been left running.
pub fn card(frame: &Frame, now: Time, runs: &[&EndedRun], unlisted: &[&GangSummary]) -> Markup {
    let (runs_shown, unlisted_shown) = (runs.len().min(frame.rows()), unlisted.len().min(frame.rows()));
    html! {
        section.card #runs {
            header { h2 { "Recent runs" } span.faint { "newest first" } }
            @if runs.is_empty() && unlisted.is_empty() {
                p.empty { "No such run has ended lately." }
            } @else {
                div.scroll { table.rows {
                    thead { tr {
                        th { "Gang" } th { "Queue" } th { "Size" } th.number { "Waited" } th.number { "Ran" }
                        th.wide { "Outcome" } th.number { "Ended" }
                    } }
                    tbody {
                        @for run in &runs[..runs_shown] { (row(frame, now, run)) }
                        @for gang in &unlisted[..unlisted_shown] { (row_without_run(frame, gang)) }
                    }
                } }
                (frame.more("runs", runs_shown + unlisted_shown, runs.len() + unlisted.len()))
            }
        }
    }
}

fn row(frame: &Frame, now: Time, run: &EndedRun) -> Markup {
    let pods = counted(usize::try_from(run.members).unwrap_or(0), "pod");
    html! {
        tr {
            th scope="row" {
                (frame.run_link(&run.namespace, &run.gang))
                @if let Some((kind, name)) = &run.workload { " " span.badge { (kind) " " (name) } }
            }
            td { (frame.queue_link(&run.queue)) }
            td { (pods) @if let Some(main) = words::requests(&run.resources).next() { " · " (main) } }
            td.number data-label="waited" { (duration::spaced(run.started - run.submitted)) }
            td.number data-label="ran" { (duration::spaced(run.ended - run.started)) }
            td.wide {
                span class=(words::badge(&run.outcome)) { (run.outcome) } " "
                span.message { (run.cause.as_deref().unwrap_or_default()) }
            }
            td.number data-label="ended" { (words::moment(run.ended, now)) }
        }
    }
}

fn row_without_run(frame: &Frame, gang: &GangSummary) -> Markup {
    let outcome = outcome(gang.view.phase);
    html! {
        tr {
            th scope="row" { (frame.subject(gang)) }
            td { (frame.queue_link(&gang.view.queue)) }
            td {} td {} td {}
            td.wide {
                span class=(words::badge(outcome)) { (outcome) } " " span.message { (verdict(&gang.view).2) }
                @if gang.view.bound > 0 { " " span.badge.warn { (counted(gang.view.bound, "pod")) " still on nodes" } }
            }
            td {}
        }
    }
}
