//! What a search finds beside gangs and runs: queues, nodes and pods.

use maud::{Markup, html};

use super::frame::Frame;
use super::scope::Scope;
use super::views::ClusterView;
use crate::scheduling::FoundPod;

/// The most of each kind that are listed.
pub const MOST: usize = 25;

/// What a pod's name would have in it.
pub fn part_of_pod(text: &str) -> Option<String> {
    let text = text.trim().to_lowercase();
    // These kinds name their pods after themselves, and are seldom gangs.
    let name = ["pod", "deployment", "statefulset"].into_iter().fold(&*text, without_kind);
    Some(name.to_owned()).filter(|part| !part.is_empty())
}

fn without_kind<'a>(text: &'a str, kind: &str) -> &'a str {
    text.strip_prefix(kind).and_then(|rest| rest.strip_prefix('/')).unwrap_or(text)
}

pub fn section(frame: &Frame, view: &ClusterView, scope: &Scope, pods: &[FoundPod]) -> Markup {
    let Scope::Search(sought, _) = scope else { return html! {} };
    let finds = |kind, name: &str| name.contains(without_kind(sought, kind));
    let queues = Vec::from_iter(view.cluster.queues.iter().map(|(name, _)| name).filter(|name| finds("queue", name)));
    let nodes = Vec::from_iter(view.cluster.nodes.iter().map(|node| &node.name).filter(|name| finds("node", name)));
    let has_more = [queues.len(), nodes.len(), pods.len()].iter().any(|count| *count > MOST);
    html! {
        p.filter {
            "Showing those that match " code { (frame.params.q) } ". "
            a href=(frame.query(|params| params.q.clear())) { "Show all" }
        }
        @if queues.len() + nodes.len() + pods.len() > 0 {
            section.card #found {
                header { h2 { "Queues, nodes and pods" } }
                ul.found.body {
                    @for name in queues.iter().take(MOST) { li { span.badge { "Queue" } " " (frame.queue_link(name)) } }
                    @for name in nodes.iter().take(MOST) { li { span.badge { "Node" } " " (frame.node_link(name)) } }
                    @for pod in pods.iter().take(MOST) {
                        li {
                            span.badge { "Pod" } " " span.faint { (pod.id.namespace) "/" } (pod.id.name)
                            @if let Some(gang) = &pod.gang { " in " (frame.gang_link(gang)) }
                            @if let Some(node) = &pod.node { " on " (frame.node_link(node)) }
                        }
                    }
                }
                @if has_more { p.more { "There are more. Give more of the name." } }
            }
        }
    }
}
