//! Folding the gangs of a sweep into one row.

use std::collections::BTreeMap;

use crate::inspect::GangStatus;
use crate::scheduling::model::{Map, stem_of};

/// Fewer gangs than this are listed one by one.
const LEAST: usize = 4;

/// One gang, or several that differ only in the ends of their names. They are in the order of the listing.
pub struct Sweep<'a>(pub Vec<&'a GangStatus>);

impl<'a> Sweep<'a> {
    pub fn first(&self) -> &'a GangStatus {
        self.0[0]
    }

    pub fn name(&self) -> String {
        let stem = stem(self.first());
        let is_word = self.0.iter().all(|gang| gang.name[stem.len()..].starts_with('-'));
        match self.0.len() {
            1 => self.first().name.clone(),
            count => format!("{stem}{}* ({count})", if is_word { "-" } else { "" }),
        }
    }

    /// Other gangs may come between the first and the last.
    pub fn turns(&self) -> String {
        let turns = Vec::from_iter(self.0.iter().filter_map(|gang| gang.queue_position));
        match turns[..] {
            [] => String::new(),
            [only] => only.to_string(),
            [first, .., last] => format!("{first}..{last}"),
        }
    }
}

/// The name of a derived gang is its workload's and a hash, which may look like a word.
fn stem(gang: &GangStatus) -> &str {
    let workload = gang.workload.as_ref().map(|it| &*it.name).filter(|name| gang.name.starts_with(name));
    stem_of(workload.unwrap_or(&gang.name))
}

/// With `is_wide`, nothing is folded.
pub fn fold(gangs: &[GangStatus], is_wide: bool) -> Vec<Sweep<'_>> {
    let mut alike: Map<_, Vec<usize>> = Map::default();
    for (index, gang) in gangs.iter().enumerate() {
        // In line, only the first lacks room, and the others wait behind it.
        let is_behind = gang.queue_position.is_some() && matches!(&*gang.reason, "Queued" | "InsufficientResources");
        let state = (!is_behind).then_some((&gang.phase, &gang.reason));
        let size = (gang.min_member, gang.bound, &gang.requests);
        alike.entry((&gang.namespace, stem(gang), &gang.queue, &gang.user, size, state)).or_default().push(index);
    }
    let mut rows = BTreeMap::new();
    for indexes in alike.values() {
        let size = if is_wide || indexes.len() < LEAST { 1 } else { indexes.len() };
        rows.extend(indexes.chunks(size).map(|row| (row[0], Sweep(row.iter().map(|index| &gangs[*index]).collect()))));
    }
    rows.into_values().collect()
}
