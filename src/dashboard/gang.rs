//! One gang: why it waits, its members, and what has happened to it.

use maud::{Markup, html};

use super::frame::Frame;
use super::home::tile;
use super::views::{GangDetail, has_ended};
use super::words::{self, count};
use crate::human::duration;
use crate::podgroups::{verdict, waiting_members};
use crate::scheduling::Reason;

pub fn page(frame: &Frame, detail: &GangDetail) -> Markup {
    let gang = &detail.gang;
    let (_, reason, message) = verdict(&gang.view);
    let content = html! {
        nav.title { h1 { span.faint { (gang.key.namespace) "/" } (gang.key.name) } a href=(frame.root) { "All gangs" } }
        section.card.verdict {
            h2 { (gang.view.phase.name()) }
            span id="reason" class=(words::badge(reason)) { (reason) }
            @if let Some(owner) = &gang.derived_from { span.badge #owner { (owner.kind) " " (owner.name) } }
            @if gang.has_reservation { span.badge.reserving { "room reserved" } }
            @if gang.view.history.backfilled { span.badge { "backfilled" } }
            @if gang.view.kept.is_some() { span.badge.reserving { "room kept" } }
            @if gang.view.is_restarting { span.badge.warn { "restarting" } }
            @if let Some(down) = &gang.view.down { (words::down_badge(down)) }
            p id="message" { (message) }
            @if let Some(kept) = gang.view.kept.as_ref().filter(|_| reason != Reason::LATER_MEMBERS) { p { (kept) } }
            @if let Some((reason, message)) = waiting_members(&gang.view) {
                p { span class=(words::badge(reason)) { (reason) } " " (message) }
            }
        }
        (facts(detail))
        (super::parts::card(frame, &detail.parts))
        div.pair.even { (members(frame, detail)) (history(detail)) }
    };
    frame.around(&gang.key.to_string(), content)
}

fn facts(GangDetail { gang, now, .. }: &GangDetail) -> Markup {
    let view = &gang.view;
    let asks: Vec<String> = words::requests(&gang.asks).collect();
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
            (tile("Members bound", html! { (count(view.bound)) " of " (count(gang.members)) }, html! {
                @if view.min_member > 0 { "the quorum is " (count(view.min_member)) }
            }))
            (tile("Asks for", asks.first().map_or_else(dash, |first| html! { (first) }), html! {
                (asks.get(1..).unwrap_or_default().join(" · "))
            }))
            (tile("Queue", html! { (view.queue) }, html! {
                "priority " (gang.priority)
                @if let Some(position) = view.position { " · position " (position) }
                @if let Some(since) = gang.since.filter(|_| !view.quorum && !has_ended(gang)) {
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
                div.scroll { table {
                    thead { tr { th { "Pod" } @if roles { th { "Role" } } th { "State" } th { "Node" } th { "Requests" } } }
                    tbody { @for member in shown { tr {
                        th scope="row" { (member.name) }
                        @if roles { td { (member.role.as_deref().unwrap_or("–")) } }
                        td { (member.state) }
                        td {
                            (member.node.as_deref().unwrap_or("–"))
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
                        }
                    }
                }
            }
        }
    }
}
