//! Each Flavor's nodes, and how much of one resource is in use on them.

use maud::{Markup, html};

use super::frame::Frame;
use super::views::ClusterView;
use super::words::{self, count};

/// Empty in a cluster that has no Flavors.
pub fn section(frame: &Frame, view: &ClusterView) -> Markup {
    let (index, resource) = frame.resource(view);
    let flavors = &view.cluster.flavors;
    html! {
        @if !flavors.is_empty() {
            section.card #flavors {
                header { h2 { "Flavors" } span.faint { (words::unit(resource)) } }
                div.scroll { table {
                    thead { tr {
                        th { "Flavor" } th.number { "Nodes" } th.number { "Used" } th.number { "Allocatable" }
                        th.wide { "Overlaps" }
                    } }
                    tbody { @for (name, flavor) in flavors.iter().take(frame.rows()) {
                        @let nodes = view.cluster.nodes.iter().filter(|node| node.flavors.contains(name));
                        tr {
                            th scope="row" { (name) }
                            td.number { (count(flavor.nodes)) }
                            td.number { (words::amount(resource, nodes.map(|node| node.usage[index].used).sum())) }
                            td.number { (words::amount(resource, flavor.allocatable.get(resource))) }
                            td.wide { @for other in flavor.overlaps.keys() { span.badge.warn { (other) } " " } }
                        }
                    } }
                } }
                (frame.more("flavors", flavors.len().min(frame.rows()), flavors.len()))
            }
        }
    }
}
