//! The map of nodes: a bar for each in a small cluster, and in a large one a square for each, in blocks that open.

use std::fmt::Write;

use maud::{Markup, html};

use super::frame::Frame;
use super::views::ClusterView;
use super::words::{self, count, percent};
use crate::scheduling::model::Amount;
use crate::scheduling::{NodeSummary, ResourceUsage};

/// A block is this many squares wide and high.
const SIDE: usize = 10;
const BLOCK: usize = SIDE * SIDE;

/// A square's side and the distance to the next, in SVG units.
const SQUARE: Amount = 8;
const PITCH: Amount = 10;

fn parts(usage: ResourceUsage) -> [(&'static str, Amount); 4] {
    [("used", usage.used), ("held", usage.held), ("reserved", usage.reserved), ("free", usage.free)]
}

/// Each part that has an amount, with where it begins.
fn stack(usage: ResourceUsage) -> impl Iterator<Item = (&'static str, Amount, Amount)> {
    let parts = parts(usage).into_iter().filter(|(_, amount)| *amount > 0);
    parts.scan(0, |next, (state, amount)| Some((state, std::mem::replace(next, *next + amount), amount)))
}

pub fn sum(nodes: &[NodeSummary], resource: usize) -> ResourceUsage {
    nodes.iter().map(|node| node.usage[resource]).fold(ResourceUsage::default(), |sum, usage| ResourceUsage {
        used: sum.used + usage.used,
        held: sum.held + usage.held,
        reserved: sum.reserved + usage.reserved,
        free: sum.free + usage.free,
    })
}

fn in_words(usage: ResourceUsage, resource: &str) -> String {
    let parts = stack(usage).map(|(state, _, amount)| format!("{} {state}", words::amount(resource, amount)));
    let parts = parts.collect::<Vec<_>>().join(", ");
    format!("{resource}: {}", if parts.is_empty() { "none" } else { &parts })
}

pub fn section(frame: &Frame, view: &ClusterView) -> Markup {
    let nodes = &view.cluster.nodes;
    let map = if nodes.len() > BLOCK { blocks(frame, view) } else { bars(frame, view, nodes) };
    card(frame, view, nodes, map)
}

/// One block, node by node.
pub fn page(frame: &Frame, view: &ClusterView) -> Markup {
    let all = &view.cluster.nodes;
    let last = all.len().saturating_sub(1) / BLOCK;
    let block = frame.params.block.unwrap_or(0).min(last);
    let nodes = all.chunks(BLOCK).nth(block).unwrap_or_default();
    let link = |block| frame.query(|params| params.block = Some(block));
    let content = html! {
        nav.title {
            h1 { "Block " (block + 1) " of " (last + 1) }
            @if block > 0 { a href=(link(block - 1)) { "Previous" } }
            @if block < last { a href=(link(block + 1)) { "Next" } }
            a href={ (frame.root) (frame.query(|params| params.block = None)) "#nodes" } { "All nodes" }
        }
        (card(frame, view, nodes, bars(frame, view, nodes)))
    };
    frame.around("Nodes", content)
}

/// Links that show the same section for each resource.
pub fn choice(frame: &Frame, view: &ClusterView, section: &str) -> Markup {
    let (_, resource) = frame.resource(view);
    html! {
        nav.choice aria-label="Resource" {
            @for name in &view.cluster.resources {
                a href={ (frame.query(|params| params.resource = Some(name.to_string()))) "#" (section) }
                    aria-current=[(**name == *resource).then_some("true")] { (name) }
            }
        }
    }
}

fn card(frame: &Frame, view: &ClusterView, nodes: &[NodeSummary], map: Markup) -> Markup {
    let (index, resource) = frame.resource(view);
    html! {
        section.card #nodes {
            header {
                h2 { "Nodes" } span.faint { (count(nodes.len())) }
                (choice(frame, view, "nodes"))
            }
            @if nodes.is_empty() {
                p.empty { "The cluster has no nodes." }
            } @else {
                div.body {
                    ul.legend {
                        @for (state, amount) in parts(sum(nodes, index)) {
                            li class=(state) { b { (words::amount(resource, amount)) } " " (state) }
                        }
                    }
                    (map)
                    (avoided(frame, nodes))
                }
            }
        }
    }
}

fn avoided(frame: &Frame, nodes: &[NodeSummary]) -> Markup {
    let all: Vec<_> = nodes.iter().filter_map(|node| Some((&node.name, node.avoided.as_ref()?))).collect();
    let shown = &all[..all.len().min(frame.rows())];
    html! {
        @for (name, why) in shown { p.note { span.badge.warn { "avoided" } " " (name) " " span.message { (why) } } }
        (frame.more("nodes", shown.len(), all.len()))
    }
}

fn bars(frame: &Frame, view: &ClusterView, nodes: &[NodeSummary]) -> Markup {
    let (index, resource) = frame.resource(view);
    // A label that sets every node apart, such as the host name, groups nothing.
    let grouped = nodes.windows(2).any(|pair| pair[0].domain.is_some() && pair[0].domain == pair[1].domain);
    html! {
        @for domain in nodes.chunk_by(|one, other| !grouped || one.domain == other.domain) {
            div.domain {
                @if grouped {
                    h3 title=(view.cluster.topology) { (domain[0].domain.as_deref().unwrap_or("unlabelled")) }
                }
                ul.nodes { @for node in domain { (bar(frame, node, node.usage[index], resource)) } }
            }
        }
    }
}

fn bar(frame: &Frame, node: &NodeSummary, usage: ResourceUsage, resource: &str) -> Markup {
    html! {
        li { a href=(frame.page_of("nodes", &node.name)) {
            span.name { (node.name) }
            span.faint {
                @if let Some(outage) = node.outage { span.late { (outage.words()) " " } }
                @else if node.avoided.is_some() { span.late { "avoided " } }
                @else if node.cordoned { span.late { "cordoned " } }
                @else if node.tainted { span.late { "tainted " } }
                @else if let Some(gang) = &node.kept_for { span title={ "kept from scale-down for " (gang) } { "kept " } }
                (words::amount(resource, usage.used)) "/" (words::amount(resource, usage.total()))
            }
            svg.bar role="img" {
                title { (in_words(usage, resource)) }
                @for (state, from, amount) in stack(usage) {
                    rect class=(state) x=(percent(from, usage.total())) width=(percent(amount, usage.total())) height="100%" {}
                }
            }
        } }
    }
}

fn blocks(frame: &Frame, view: &ClusterView) -> Markup {
    let (index, resource) = frame.resource(view);
    let side = SIDE as Amount * PITCH - (PITCH - SQUARE);
    html! {
        ul.blocks {
            @for (block, nodes) in view.cluster.nodes.chunks(BLOCK).enumerate() {
                li { a href={ (frame.root) "nodes" (frame.query(|params| params.block = Some(block))) } {
                    svg viewBox={ "0 0 " (side) " " (side) } role="img" {
                        title {
                            (nodes[0].name) " to " (nodes[nodes.len() - 1].name) ". " (in_words(sum(nodes, index), resource))
                        }
                        @for (state, outline) in squares(nodes, index) { path class=(state) d=(outline) {} }
                    }
                    span.name { (nodes[0].name) }
                } }
            }
        }
    }
}

/// One path for each state, so that the browser has a few hundred elements to draw and not thousands.
fn squares(nodes: &[NodeSummary], resource: usize) -> [(&'static str, String); 5] {
    let mut paths = ["free", "reserved", "held", "used", "absent"].map(|state| (state, String::new()));
    for (place, node) in nodes.iter().enumerate() {
        let usage = node.usage[resource];
        let (x, bottom) = ((place % SIDE) as Amount * PITCH, (place / SIDE) as Amount * PITCH + SQUARE);
        let mut draw = |state, height: Amount| {
            if let Some((_, path)) = paths.iter_mut().find(|(known, _)| *known == state) {
                write!(path, "M{x} {bottom}h{SQUARE}v-{height}h-{SQUARE}z").expect("writing to a string succeeds");
            }
        };
        // Each part rises from the bottom, and is drawn over those that reach higher.
        for (state, from, amount) in stack(usage) {
            draw(state, ((from + amount) * SQUARE / usage.total()).max(1));
        }
        if usage.total() == 0 {
            draw("absent", SQUARE);
        }
    }
    paths
}
