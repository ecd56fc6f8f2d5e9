//! One node: its gangs, its other pods, the room that is held on it, and its bookings.

use maud::{Markup, html};

use super::frame::Frame;
use super::home::tile;
use super::views::ClusterView;
use super::words::{self, count};
use crate::human::counted;
use crate::scheduling::model::{CORDON, Taint};
use crate::scheduling::{NodeDetail, NodeSummary, Tenant};

pub fn page(frame: &Frame, view: &ClusterView, node: &NodeSummary, detail: &NodeDetail) -> Markup {
    let of_kind = |is_meant: fn(&Tenant) -> bool| Vec::from_iter(detail.tenants.iter().filter(|it| is_meant(it)));
    let gangs = of_kind(|it| it.held_for.is_none() && it.gang.is_some());
    let pods = of_kind(|it| it.held_for.is_none() && it.gang.is_none());
    let usage = view.cluster.resources.iter().zip(&node.usage).filter(|(_, usage)| usage.total() > 0);
    let content = html! {
        nav.title { h1 { span.faint { "Node " } (node.name) } a href={ (frame.root) "#nodes" } { "All nodes" } }
        (state(node, detail))
        dl.tiles {
            @for (resource, usage) in usage {
                @let amount = |amount| words::amount(resource, amount);
                (tile(words::unit(resource), html! { (amount(usage.used)) " of " (amount(usage.total())) }, html! {
                    (amount(usage.held)) " held · " (amount(usage.reserved)) " reserved · " (amount(usage.free)) " free"
                }))
            }
        }
        (tenants(frame, view, "gangs", "Gangs", &gangs))
        (tenants(frame, view, "pods", "Other pods", &pods))
        (holds(frame, view, detail, &of_kind(|it| it.held_for.is_some())))
        (bookings(frame, view, node))
        section.card #labels {
            header { h2 { "Labels" } }
            ul.found.body { @for (key, value) in detail.labels.iter() { li { code { (key) "=" (value) } } } }
        }
    };
    frame.around(&node.name, content)
}

fn state(node: &NodeSummary, detail: &NodeDetail) -> Markup {
    let is_open = !node.cordoned && node.outage.is_none() && node.avoided.is_none();
    html! {
        section.card.verdict #node {
            @if is_open { span.badge.good { "schedulable" } }
            @if node.cordoned { span.badge.warn { "cordoned" } }
            @if let Some(outage) = node.outage { span.badge.bad { (outage.words()) } }
            @for flavor in node.flavors.iter() { span.badge { "Flavor " (flavor) } }
            @for Taint { key, value, effect } in detail.taints.iter().filter(|taint| *taint.key != *CORDON) {
                span.badge.warn { "taint " (key) @if !value.is_empty() { "=" (value) } ":" (effect) }
            }
            @if let Some(why) = &node.avoided { p { span.badge.warn { "avoided" } " " (why) } }
            @if let Some(gang) = &node.kept_for { p { "It is kept from scale-down for " (gang) "." } }
        }
    }
}

fn who(frame: &Frame, tenant: &Tenant) -> Markup {
    html! {
        @match (&tenant.gang, &tenant.pods[0]) {
            (Some(gang), _) => { (frame.gang_link(gang)) " " span.faint { (counted(tenant.pods.len(), "pod")) } },
            (None, pod) => { span.faint { (pod.namespace) "/" } (pod.name) },
        }
    }
}

fn requests(tenant: &Tenant) -> String {
    words::requests(&tenant.requests).collect::<Vec<_>>().join(" · ")
}

fn tenants(frame: &Frame, view: &ClusterView, id: &str, title: &str, tenants: &[&Tenant]) -> Markup {
    let shown = &tenants[..tenants.len().min(frame.rows())];
    html! {
        section.card id=(id) {
            header { h2 { (title) } span.faint { (count(tenants.len())) } }
            @if tenants.is_empty() {
                p.empty { "None." }
            } @else {
                div.scroll { table.rows {
                    thead { tr { th { "Name" } th { "Queue" } th.wide { "Requests" } th.number { "Due to end" } } }
                    tbody { @for tenant in shown { tr {
                        th scope="row" { (who(frame, tenant)) }
                        td { @if let Some(queue) = &tenant.queue { (frame.queue_link(queue)) } }
                        td.wide { (requests(tenant)) }
                        td.number { @if let Some(end) = tenant.until { (words::moment(end, view.now)) } }
                    } } }
                } }
                (frame.more(id, shown.len(), tenants.len()))
            }
        }
    }
}

fn holds(frame: &Frame, view: &ClusterView, detail: &NodeDetail, held: &[&Tenant]) -> Markup {
    html! {
        section.card #holds {
            header { h2 { "Room that is held or reserved" } }
            @if held.is_empty() && detail.reservation.is_none() { p.empty { "None." } }
            ul.found.body {
                @for tenant in held {
                    li { (who(frame, tenant)) ": " (requests(tenant)) " for " (tenant.held_for.unwrap_or_default()) }
                }
                @if let Some((gang, start)) = &detail.reservation {
                    li {
                        "Room that comes free is reserved for "
                        @if gang.is_stand_in() { (gang.title()) } @else { (frame.gang_link(gang)) }
                        @if let Some(start) = start { ", due " (words::moment(*start, view.now)) }
                    }
                }
            }
        }
    }
}

fn bookings(frame: &Frame, view: &ClusterView, node: &NodeSummary) -> Markup {
    let bookings = Vec::from_iter(view.cluster.bookings.iter().filter(|it| it.nodes.contains(&node.name)));
    html! {
        section.card #bookings {
            header { h2 { "Bookings" } }
            @if bookings.is_empty() { p.empty { "None." } }
            ul.found.body { @for it in bookings { li {
                b { (it.name) } ": starts " (words::moment(it.booking.start, view.now))
                ", ends " (words::moment(it.booking.end, view.now))
                @if let Some(queue) = &it.booking.queue { ", for Queue " (frame.queue_link(queue)) }
            } } }
        }
    }
}
