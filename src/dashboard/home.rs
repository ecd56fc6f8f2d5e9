//! The front page: the totals and the queue, then the timeline, recent runs, the nodes and the queues' shares.

use maud::{Markup, html};

use super::frame::Frame;
use super::scope::Scope;
use super::views::{ClusterView, Waiting};
use super::words::{self, count};
use super::{flavors, nodes, runs, search, shares, timeline};
use crate::human::{counted, duration};
use crate::podgroups::{verdict, waiting_members};
use crate::scheduling::model::Standstill;
use crate::scheduling::{FoundPod, Reason};

/// `pods` are those that the search has found.
pub fn page(frame: &Frame, view: &ClusterView, pods: &[FoundPod]) -> Markup {
    let scope = Scope::of_search(&frame.params.q, pods);
    let content = html! {
        h1.unseen { "The cluster" }
        (totals(frame, view))
        (search::section(frame, view, &scope, pods))
        (waiting(frame, view, &scope))
        (timeline::section(frame, view, &scope))
        (runs::section(frame, view, &scope))
        div.pair { (nodes::section(frame, view)) (shares::section(frame, view, &Scope::All)) }
        (flavors::section(frame, view))
    };
    frame.around(&format!("{} running, {} waiting", view.running.len(), waiting_gangs(view)), content)
}

fn waiting_gangs(view: &ClusterView) -> usize {
    view.waiting.iter().filter(|it| it.gang.pod_of.is_none()).count()
}

pub fn tile(label: &str, value: Markup, note: Markup) -> Markup {
    html! { div.card.tile { dt { (label) } dd.value { (value) } dd.faint { (note) } } }
}

fn totals(frame: &Frame, view: &ClusterView) -> Markup {
    let ClusterView { now, waiting, running, .. } = view;
    let (index, resource) = frame.resource(view);
    let (unit, amount) = (words::unit(resource), |amount| words::amount(resource, amount));
    let usage = nodes::sum(&view.cluster.nodes, index);
    let pods: usize = running.iter().map(|gang| gang.view.bound).sum();
    let asked = waiting.iter().map(|it| it.gang.asks.get(resource)).sum();
    let next = waiting
        .iter()
        .filter_map(|it| Some((it.gang.view.estimate.as_ref()?.time()?, &it.gang)))
        .min_by_key(|(at, gang)| (*at, &gang.key));
    let alone: usize = waiting.iter().filter(|it| it.gang.pod_of.is_some()).map(|it| it.gang.members).sum();
    let longest = waiting.iter().filter(|it| it.turn.is_some()).filter_map(|it| it.gang.since).min();
    html! {
        dl.tiles {
            (tile("Running", html! { (count(running.len())) }, html! { (count(pods)) " pods bound" }))
            (tile("Waiting", html! { (count(waiting_gangs(view))) }, html! {
                @if alone > 0 { "and " (counted(alone, "single pod")) " · " }
                (amount(asked)) " " (unit) " asked for"
                @if let Some(since) = longest { " · longest " (duration::spaced(*now - since)) }
            }))
            (tile(&format!("In use: {unit}"), html! { (100 * usage.used / usage.total().max(1)) "%" }, html! {
                (amount(usage.used)) " of " (amount(usage.total()))
            }))
            @match next {
                Some((at, gang)) => (tile("Next start", words::moment(at.max(*now), *now), frame.subject(gang))),
                None if waiting.is_empty() => (tile("Next start", html! { "–" }, html! { "nothing waits" })),
                None => (tile("Next start", html! { "–" }, html! { "no gang has an estimate" })),
            }
        }
    }
}

pub fn waiting(frame: &Frame, view: &ClusterView, scope: &Scope) -> Markup {
    let matching: Vec<&Waiting> = view.waiting.iter().filter(|it| scope.has_gang(&it.gang)).collect();
    let shown = &matching[..matching.len().min(frame.rows())];
    let suspended = Vec::from_iter(view.cluster.suspended.iter().filter(|(it, queue)| scope.has_suspended(it, queue)));
    let listed = &suspended[..suspended.len().min(frame.rows() - shown.len())];
    html! {
        section.card #waiting {
            header { h2 { "Waiting" } span.faint { "in the order of their turn" } }
            @if view.waiting.is_empty() && view.cluster.suspended.is_empty() {
                p.empty { "No gang waits." }
            } @else if shown.is_empty() && listed.is_empty() {
                p.empty { "No waiting gang matches." }
            } @else {
                div.scroll { table.rows {
                    thead { tr {
                        th.number { "#" } th { "Gang" } th { "Queue" } th { "Size" } th.number { "Waited" }
                        th.wide { "Why" } th.number { "Starts" }
                    } }
                    tbody {
                        @for waiting in shown { (row(frame, view, waiting)) }
                        @for (workload, queue) in listed { (suspended_row(workload, frame.queue_link(queue))) }
                    }
                } }
                (frame.more("waiting", shown.len() + listed.len(), matching.len() + suspended.len()))
            }
        }
    }
}

fn row(frame: &Frame, view: &ClusterView, Waiting { turn, gang }: &Waiting) -> Markup {
    let (has_quorum, reason, message) = verdict(&gang.view);
    let (reason, message) = waiting_members(&gang.view).filter(|_| has_quorum).unwrap_or((reason, message));
    html! {
        tr {
            td.number.faint { @if let Some(turn) = turn { (turn) } @else { "–" } }
            th scope="row" { (frame.subject(gang)) }
            td { (frame.queue_link(&gang.view.queue)) }
            td { (words::size(gang)) }
            td.number data-label="waited" { @if let Some(since) = view.waiting_since(gang) { (duration::spaced(view.now - since)) } }
            td.wide {
                span class=(words::badge(reason)) { (reason) } " "
                @if gang.view.kept.is_some() { span.badge.reserving { "room kept" } " " }
                @if gang.view.is_restarting { span.badge.warn { "restarting" } " " }
                @if let Some(down) = &gang.view.down { (words::down_badge(down)) " " }
                @if gang.has_reservation { span.badge.reserving { "room reserved" } " " }
                span.message { (message) }
            }
            td.number data-label="starts" { (words::start(gang, view.now)) }
        }
    }
}

fn suspended_row(Standstill { workload, namespace, .. }: &Standstill, queue: Markup) -> Markup {
    let reason = Reason::Suspended;
    html! {
        tr {
            td.number.faint { "–" }
            th scope="row" { span.faint { (namespace) "/" } (workload.name) " " span.badge { (workload.kind) } }
            td { (queue) } td {} td {}
            td.wide { span class=(words::badge(reason.code())) { (reason.code()) } " " span.message { (reason) } }
            td {}
        }
    }
}
