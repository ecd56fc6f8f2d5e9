//! Each queue's use of one resource, against its guarantee and its limit, and by flavor and user.

use maud::{Markup, html};

use super::frame::Frame;
use super::scope::Scope;
use super::views::ClusterView;
use super::{nodes, words};
use crate::human::counted;
use crate::scheduling::QueueView;
use crate::scheduling::model::{Quota, Resources, Text};

pub fn section(frame: &Frame, view: &ClusterView, scope: &Scope) -> Markup {
    let (index, resource) = frame.resource(view);
    let capacity = nodes::sum(&view.cluster.nodes, index).total();
    let is_listed = |name: &Text| !matches!(scope, Scope::Queues(all) if !all.contains(name));
    let mut queues = Vec::from_iter(view.cluster.queues.iter().filter(|(name, _)| is_listed(name)));
    queues.sort_by_key(|(_, view)| !is_over_its_guarantee(view));
    let shown = &queues[..queues.len().min(frame.rows())];
    let (amount, place) = (|amount| words::amount(resource, amount), |amount| words::percent(amount, capacity));
    html! {
        section.card #queues {
            header {
                h2 { "Queues" } span.faint { (words::unit(resource)) }
                ul.legend { li.used { "used" } li.borrowed { "borrowed" } li.guarantee { "guarantee" } li.limit { "limit" } }
            }
            ul.shares.body {
                @for (name, counts) in shown {
                    @let queue = &counts.queue;
                    @let used = queue.used.get(resource);
                    @let (guaranteed, limit) = (queue.guaranteed.get(resource), queue.spec.limit.get(resource));
                    li {
                        span.name {
                            @for ancestor in queue.path.iter().filter(|it| *it != name) { span.faint { (ancestor) " › " } }
                            (frame.queue_link(name))
                            @if counts.waiting > 0 { span.faint { " · " (words::count(counts.waiting)) " waiting" } }
                        }
                        span.faint {
                            b { (amount(used)) } " used"
                            @if let Some(guaranteed) = guaranteed { " · " (amount(*guaranteed)) " guaranteed" }
                            @if let Some(limit) = limit { " · limit " (amount(*limit)) }
                            @if queue.spec.weight != 1 { " · weight " (queue.spec.weight) }
                            @if let Some(cap) = queue.spec.max_priority { " · priority up to " (cap) }
                        }
                        @if let Some(fault) = &queue.fault {
                            p { span.badge.bad { (fault.code) } " " span.message { (fault.message) } }
                        } @else {
                            svg.share aria-hidden="true" {
                                rect.free y="3" width="100%" height="10" {}
                                rect.borrowed y="3" width=(place(used)) height="10" {}
                                rect.used y="3" width=(place(guaranteed.map_or(used, |most| used.min(*most)))) height="10" {}
                                @if let Some(at) = guaranteed { rect.guarantee x=(place(*at)) width="2" height="16" {} }
                                @if let Some(at) = limit { rect.limit x=(place(*at)) width="2" height="16" {} }
                            }
                        }
                        (details(name, counts, resource))
                    }
                }
            }
            (frame.more("queues", shown.len(), queues.len()))
        }
    }
}

/// In any resource, in all or on a flavor.
fn is_over_its_guarantee(QueueView { queue, .. }: &QueueView) -> bool {
    let is_over = |used: &Resources, owed: &Quota| owed.iter().any(|(resource, owed)| used.get(resource) > *owed);
    let mut on_flavors =
        queue.guaranteed_by_flavor.iter().filter_map(|(name, owed)| Some((queue.used_by_flavor.get(name)?, owed)));
    is_over(&queue.used, &queue.guaranteed) || on_flavors.any(|(used, owed)| is_over(used, owed))
}

/// The rest of what the Queue's status says.
fn details(name: &Text, view: &QueueView, resource: &str) -> Markup {
    let (queue, amount) = (&view.queue, |amount| words::amount(resource, amount));
    let mut overruns = queue.overruns(name);
    let users: Vec<_> = view.top_users.iter().filter(|(_, used)| used.get(resource) > 0).collect();
    let unlisted = queue.used_by_user.len() - view.top_users.len();
    html! {
        @if let Some(excess) = overruns.next() {
            @let more = overruns.count();
            p.detail { span.badge.bad { "over its limit" } " " (excess) @if more > 0 { "; and " (more) " more" } }
        }
        @for flavor in view.flavors() {
            p.detail {
                "Flavor " (flavor) ": "
                b { (amount(queue.used_by_flavor.get(flavor).map_or(0, |used| used.get(resource)))) } " used"
                @if let Some(owed) = queue.guaranteed_by_flavor.get(flavor).and_then(|it| it.get(resource)) {
                    " · " (amount(*owed)) " guaranteed"
                }
                @if let Some(limit) = queue.spec.flavors.get(flavor).and_then(|it| it.limit.get(resource)) {
                    " · limit " (amount(*limit))
                }
                @if view.missing_flavors.contains(flavor) { " " span.badge.bad { "FlavorNotFound" } }
            }
        }
        @if !users.is_empty() {
            p.detail {
                "Users: "
                @for (index, (user, used)) in users.iter().enumerate() {
                    @if index > 0 { " · " }
                    (user) " " b { (amount(used.get(resource))) }
                }
                @if unlisted > 0 { " · " (words::count(unlisted)) " more" }
                @if let Some(limit) = queue.spec.per_user_limit.get(resource) { " · limit " (amount(*limit)) " each" }
            }
        }
        @if view.running_pods + view.waiting_pods > 0 {
            p.detail {
                "Pods in no gang: " (words::count(view.running_pods)) " running · " (words::count(view.waiting_pods)) " waiting"
            }
        }
        @if view.waiting_members > 0 { p.detail { "Above their quorum: " (counted(view.waiting_members, "member")) " waiting" } }
    }
}
