//! The table of a gang's parts.

use super::output::Page;
use crate::inspect::parts::PartStatus;

/// Those that lack members come first.
pub fn write(page: &mut Page, parts: &[PartStatus]) {
    let mut parts: Vec<&PartStatus> = parts.iter().collect();
    parts.sort_by_key(|part| part.bound >= part.min_member);
    let has_replicas = parts.iter().any(|part| part.replica.is_some());
    let has_topology = parts.iter().any(|part| !part.topology.is_empty());
    let rows = parts.iter().take(page.most()).map(|part| {
        [
            ("PART", Some(part.name.clone())),
            ("REPLICA", has_replicas.then(|| part.replica.clone().unwrap_or_default())),
            ("BOUND", Some(format!("{}/{}", part.bound, part.min_member))),
            ("WAITING", Some(part.waiting.to_string())),
            ("TOPOLOGY", has_topology.then(|| part.topology.join(", "))),
            ("DOMAINS", has_topology.then(|| page.names(&part.domains))),
        ]
    });
    page.table(rows.collect::<Vec<_>>());
    page.rest(parts.len());
}
