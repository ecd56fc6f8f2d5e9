//! One gang: why it waits, its members, and what has happened to it.

use maud::{Markup, html};

use super::frame::Frame;
use super::home::tile;
use super::runs;
use super::views::{ClusterView, GangDetail, has_ended};
use super::words::{self, count};
use crate::human::{counted, duration};
use crate::podgroups::{outcome, verdict, waiting_members};
use crate::runtime::EndedRun;
use crate::scheduling::Reason;

pub fn page(frame: &Frame, cluster: &ClusterView, detail: &GangDetail) -> Markup {
    let gang = &detail.gang;
    let (_, reason, message) = verdict(&gang.view);
    let runs = Vec::from_iter(cluster.runs_of(&gang.key.namespace, &gang.key.name));
    let outcome = has_ended(gang).then(|| outcome(gang.view.phase));
    let last =
        runs.first().filter(|_| !gang.view.quorum || outcome.is_some()).filter(|run| Some(run.started) >= gang.created);
    let content = html! {
        nav.title { h1 { span.faint { (gang.key.namespace) "/" } (gang.key.name) } a href=(frame.root) { "All gangs" } }
        section.card.verdict {
            h2 { (gang.view.phase.name()) }
            @if let Some(outcome) = outcome.filter(|it| *it != reason) { span class=(words::badge(outcome)) { (outcome) } }
            span id="reason" class=(words::badge(reason)) { (reason) }
            @if let Some(owner) = &gang.derived_from { span.badge #owner { (owner.kind) " " (owner.name) } }
            @if gang.view.has_hold && reason != Reason::Held.code() { span.badge { "will not start again: it is held" } }
            @if gang.has_reservation { span.badge.reserving { "room reserved" } }
            @if gang.view.history.backfilled { span.badge { "backfilled" } }
            @if gang.view.kept.is_some() { span.badge.reserving { "room kept" } }
            @if gang.view.is_restarting { span.badge.warn { "restarting" } }
            @if let Some(down) = &gang.view.down { (words::down_badge(down)) }
            p id="message" { (message) }
            @if let Some(run) = last { (last_run(run, cluster)) }
            @if let Some(kept) = gang.view.kept.as_ref().filter(|_| reason != Reason::LATER_MEMBERS) { p { (kept) } }
            @if let Some((reason, message)) = waiting_members(&gang.view) {
                p { span class=(words::badge(reason)) { (reason) } " " (message) }
            }
        }
        (facts(frame, cluster, detail))
        (super::parts::card(frame, &detail.parts))
        div.pair.even { (members(frame, detail)) (history(detail)) }
        @if !runs.is_empty() { (runs::card(frame, cluster.now, &runs, &[])) }
    };
    frame.around(&gang.key.to_string(), content)
}

/// For a gang of which only records are left. `runs` has at least one.
pub fn page_of_runs(frame: &Frame, cluster: &ClusterView, runs: &[&EndedRun]) -> Markup {
    let last = runs[0];
    let content = html! {
        nav.title { h1 { span.faint { (last.namespace) "/" } (last.gang) } a href=(frame.root) { "All gangs" } }
        section.card.verdict { h2 { "Its PodGroup is gone" } (last_run(last, cluster)) }
        (runs::card(frame, cluster.now, runs, &[]))
    };
    frame.around(&format!("{}/{}", last.namespace, last.gang), content)
}

fn last_run(run: &EndedRun, cluster: &ClusterView) -> Markup {
    html! {
        p #last-run {
            "Its last run ended " (words::moment(run.ended, cluster.now)) ": "
            span class=(words::badge(&run.outcome)) { (run.outcome) } " " (run.cause.as_deref().unwrap_or_default())
        }
    }
}

fn facts(frame: &Frame, cluster: &ClusterView, GangDetail { gang, now, .. }: &GangDetail) -> Markup {
    let view = &gang.view;
    let asks: Vec<String> = words::requests(if view.quorum { &gang.holds } else { &gang.asks }).collect();
    let all = words::requests(&gang.asks).next().filter(|_| view.quorum && gang.holds != gang.asks);
    let dash = || html! { "–" };
    let started = view.history.started.map_or_else(dash, |at| words::moment(at, *now));
    let runtime = html! {
        @match gang.max_runtime {
            Some(length) => { "runs for at most " (duration::spaced(length)) },
            None => "has declared no run time",
        }
    };
    html! {
        dl.tiles {
            @if gang.members > 0 || !has_ended(gang) {
                (tile("Members bound", html! { (count(view.bound)) " of " (count(gang.members)) }, html! {
                    @if view.min_member > 0 { "the quorum is " (count(view.min_member)) }
                }))
                (tile(if view.quorum { "Has" } else { "Asks for" }, asks.first().map_or_else(dash, |first| html! { (first) }), html! {
                    (asks.get(1..).unwrap_or_default().join(" · "))
                    @if let Some(all) = all { @if asks.len() > 1 { " · " } "asks for " (all) " in all" }
                }))
            }
            (tile("Queue", frame.queue_link(&view.queue), html! {
                "priority " (gang.priority)
                @if let Some(turn) = cluster.turn_of(&gang.key) { " · turn " (turn) }
                @if let Some(since) = cluster.waiting_since(gang).filter(|_| !view.quorum && !has_ended(gang)) {
                    " · waited " (duration::spaced(*now - since))
                }
            }))
            @if view.quorum || has_ended(gang) {
                (tile("Started", started, html! {
                    @if let Some(end) = gang.learned_end { "likely to end " (words::moment(end, *now)) }
                    @else if let Some(ends) = gang.ends { "due to end " (words::moment(ends, *now)) } @else { (runtime) }
                }))
            } @else {
                (tile("Starts", words::start(gang, *now), html! {
                    @if let Some(why) = view.estimate.as_ref().filter(|it| !matches!(it, crate::scheduling::Estimate::At(_))) { (why) } @else { (runtime) }
                }))
            }
        }
    }
}

fn members(frame: &Frame, GangDetail { members, .. }: &GangDetail) -> Markup {
    let shown = &members[..members.len().min(frame.rows())];
    let roles = shown.iter().any(|member| member.role.is_some());
    html! {
        section.card #members {
            header { h2 { "Members" } span.faint { (count(members.len())) } }
            @if members.is_empty() {
                p.empty { "No pod names this gang." }
            } @else {
                div.scroll { table.rows {
                    thead { tr { th { "Pod" } @if roles { th { "Role" } } th { "State" } th { "Node" } th { "Requests" } } }
                    tbody { @for member in shown { tr {
                        th scope="row" { (member.name) }
                        @if roles { td { (member.role.as_deref().unwrap_or("–")) } }
                        td { (member.state) }
                        td {
                            @match &member.node { Some(node) => (frame.node_link(node)), None => "–" }
                            @if let Some(outage) = member.outage { " " span.badge.bad { (outage.words()) } }
                        }
                        td.faint { (words::requests(&member.shape.requests).collect::<Vec<_>>().join(" · ")) }
                    } } }
                } }
                (frame.more("members", shown.len(), members.len()))
            }
        }
    }
}

fn history(GangDetail { history, now, .. }: &GangDetail) -> Markup {
    html! {
        section.card #history {
            header { h2 { "History" } span.faint { "newest first" } }
            ol.history.body {
                @for entry in history {
                    li {
                        span.faint { (words::moment(entry.at, *now)) }
                        div {
                            b { (entry.phase.name()) } " " span class=(words::badge(entry.reason)) { (entry.reason) }
                            p.message { (entry.message) }
                            @if entry.flaps > 0 {
                                p.message { "It went back and forth with the reason below " (counted(entry.flaps, "more time")) "." }
                            }
                        }
                    }
                }
            }
        }
    }
}
