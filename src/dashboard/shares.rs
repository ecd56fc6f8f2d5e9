//! Each queue's use of one resource, against its guarantee and its limit.

use maud::{Markup, html};

use super::frame::Frame;
use super::views::ClusterView;
use super::{nodes, words};
use crate::scheduling::model::{Map, Text};

pub fn section(frame: &Frame, view: &ClusterView) -> Markup {
    let (index, resource) = frame.resource(view);
    let capacity = nodes::sum(&view.cluster.nodes, index).total();
    let queues = &view.cluster.queues;
    let shown = &queues[..queues.len().min(frame.rows())];
    let mut waiting: Map<&Text, usize> = Map::default();
    for it in &view.waiting {
        *waiting.entry(&it.gang.view.queue).or_default() += 1;
    }
    let (amount, place) = (|amount| words::amount(resource, amount), |amount| words::percent(amount, capacity));
    html! {
        section.card #queues {
            header {
                h2 { "Queues" } span.faint { (words::unit(resource)) }
                ul.legend { li.used { "used" } li.borrowed { "borrowed" } li.guarantee { "guarantee" } li.limit { "limit" } }
            }
            ul.shares.body {
                @for (name, queue) in shown {
                    @let used = queue.used.get(resource);
                    @let (guaranteed, limit) = (queue.guaranteed.get(resource), queue.spec.limit.get(resource));
                    li {
                        span.name {
                            @for ancestor in queue.path.iter().filter(|it| *it != name) { span.faint { (ancestor) " › " } }
                            a href=(frame.query(|params| params.q = name.to_string())) { (name) }
                            @if let Some(waiting) = waiting.get(name) { span.faint { " · " (words::count(waiting)) " waiting" } }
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
                    }
                }
            }
            (frame.more("queues", shown.len(), queues.len()))
        }
    }
}
