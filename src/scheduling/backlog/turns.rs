//! Every waiting gang in the order of their turns, each queue's share growing as its gangs are taken.
//!
//! It is a tournament over the tree of queues. Taking a gang changes the shares on one path only, and an ancestor's
//! share does not change the order among its descendants, so only that path is played again.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Rank, Urgency};
use crate::scheduling::model::{Map, Resources, Text};
use crate::scheduling::queues::Queues;

/// A queue's next gang. It sorts as its `Position` does, without the shares of the levels above the match that it is in.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Entrant<'a> {
    urgency: Urgency,
    borrowing: u16,
    priority: Reverse<i32>,
    shares: Vec<u64>,
    rank: &'a Rank,
}

/// A queue's own next gang, and the winner from each of its children.
#[derive(Default)]
struct Match<'a> {
    entrants: BTreeSet<Entrant<'a>>,
    own: Option<Entrant<'a>>,
    /// What it has entered in its parent's match.
    winner: Option<Entrant<'a>>,
}

struct Tournament<'a> {
    tree: &'a Queues,
    /// As they would be with the gangs taken so far.
    queues: Queues,
    /// The next gang of each queue is the last.
    waiting: Map<&'a Text, Vec<(&'a Rank, &'a Resources)>>,
    matches: Map<&'a Text, Match<'a>>,
    roots: BTreeSet<Entrant<'a>>,
}

/// `gangs` are sorted, each with what it asks of its queue.
pub fn in_turn<'a>(tree: &'a Queues, gangs: impl DoubleEndedIterator<Item = (&'a Rank, &'a Resources)>) -> Vec<Rank> {
    let mut waiting: Map<&Text, Vec<_>> = Map::default();
    gangs.rev().for_each(|(rank, ask)| waiting.entry(&rank.queue).or_default().push((rank, ask)));
    let names: Vec<&Text> = waiting.keys().copied().collect();
    let mut tournament =
        Tournament { tree, queues: tree.clone(), waiting, matches: Map::default(), roots: BTreeSet::new() };
    names.into_iter().for_each(|queue| tournament.enter(queue));
    std::iter::from_fn(|| tournament.take_winner()).cloned().collect()
}

impl<'a> Tournament<'a> {
    fn take_winner(&mut self) -> Option<&'a Rank> {
        loop {
            let &Entrant { rank, borrowing, .. } = self.roots.first()?;
            let gangs = self.waiting.get_mut(&rank.queue)?;
            // Other queues may have used up an ancestor's guarantee since it entered. That can only set it back.
            let taken = gangs.pop_if(|(_, ask)| self.queues.borrowing(&rank.queue, ask) == borrowing);
            if let Some((_, ask)) = taken {
                self.queues.count(&rank.queue, ask, 1);
            }
            self.enter(&rank.queue);
            if taken.is_some() {
                return Some(rank);
            }
        }
    }

    /// Enters the queue's next gang, and plays the matches from there to the root.
    fn enter(&mut self, queue: &'a Text) {
        let mut new = self.waiting[queue].last().map(|&(rank, ask)| Entrant {
            urgency: rank.urgency,
            borrowing: self.queues.borrowing(queue, ask),
            priority: rank.priority,
            shares: Vec::new(),
            rank,
        });
        let mut old = std::mem::replace(&mut self.matches.entry(queue).or_default().own, new.clone());
        for name in self.tree.get(queue).into_iter().flat_map(|queue| queue.path.iter().rev()) {
            let share = self.queues.get(name).map_or(0, |queue| self.queues.share(queue));
            let played = self.matches.entry(name).or_default();
            replace(&mut played.entrants, old, new);
            new = played.entrants.first().cloned();
            // Trailing zeros are left out, or a deeper queue would sort behind a shallower one with the same shares.
            if let Some(winner) = new.as_mut().filter(|winner| share > 0 || !winner.shares.is_empty()) {
                winner.shares.insert(0, share);
            }
            old = std::mem::replace(&mut played.winner, new.clone());
        }
        replace(&mut self.roots, old, new);
    }
}

fn replace<'a>(entrants: &mut BTreeSet<Entrant<'a>>, old: Option<Entrant<'a>>, new: Option<Entrant<'a>>) {
    if let Some(old) = old {
        entrants.remove(&old);
    }
    entrants.extend(new);
}
