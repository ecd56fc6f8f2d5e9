//! Every waiting gang in the order of their turns, each queue's share growing as its gangs are taken.
//!
//! It is a tournament over the tree of queues. Taking a gang changes the shares on one path only, and an ancestor's
//! share does not change the order among its descendants, so only that path is played again.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Rank, Urgency};
use crate::scheduling::model::{Map, Text, Usage};
use crate::scheduling::queues::{Account, Queues};

/// A queue's next gang. It sorts as its `Position` does, without the shares of the levels above the match that it is in.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Entrant<'a> {
    urgency: Urgency,
    borrowing: u16,
    priority: Reverse<i32>,
    shares: Vec<u64>,
    rank: &'a Rank,
}

/// The next gang of each of a queue's own accounts, and the winner from each of its children.
#[derive(Default)]
struct Match<'a> {
    entrants: BTreeSet<Entrant<'a>>,
    own: Map<&'a Account, Option<Entrant<'a>>>,
    /// What it has entered in its parent's match.
    winner: Option<Entrant<'a>>,
}

struct Tournament<'a> {
    tree: &'a Queues,
    /// As they would be with the gangs taken so far.
    queues: Queues,
    /// The next gang of each account is the last.
    waiting: Map<&'a Account, Vec<(&'a Rank, &'a Usage)>>,
    matches: Map<&'a Text, Match<'a>>,
    roots: BTreeSet<Entrant<'a>>,
}

/// `gangs` are sorted, each with what it asks of its queue.
pub fn in_turn<'a>(tree: &'a Queues, gangs: impl DoubleEndedIterator<Item = (&'a Rank, &'a Usage)>) -> Vec<Rank> {
    let mut waiting: Map<&Account, Vec<_>> = Map::default();
    gangs.rev().for_each(|(rank, ask)| waiting.entry(&rank.account).or_default().push((rank, ask)));
    let accounts: Vec<&Account> = waiting.keys().copied().collect();
    let mut tournament =
        Tournament { tree, queues: tree.clone(), waiting, matches: Map::default(), roots: BTreeSet::new() };
    accounts.into_iter().for_each(|account| tournament.enter(account));
    std::iter::from_fn(|| tournament.take_winner()).cloned().collect()
}

impl<'a> Tournament<'a> {
    fn take_winner(&mut self) -> Option<&'a Rank> {
        loop {
            let &Entrant { rank, borrowing, .. } = self.roots.first()?;
            let gangs = self.waiting.get_mut(&rank.account)?;
            // Other queues may have used up an ancestor's guarantee since it entered. That can only set it back.
            let taken = gangs.pop_if(|(_, ask)| self.queues.borrowing(&rank.queue, ask) == borrowing);
            if let Some((_, ask)) = taken {
                // Which of its flavors it will get is not known, so it counts on all.
                self.queues.count(&rank.queue, &rank.user, &ask.by_flavor.keys().cloned().collect(), &ask.total, 1);
            }
            self.enter(&rank.account);
            if taken.is_some() {
                return Some(rank);
            }
        }
    }

    /// Enters the account's next gang, and plays the matches from there to the root.
    fn enter(&mut self, account: &'a Account) {
        let queue = &account.queue;
        let mut new = self.waiting[account].last().map(|&(rank, ask)| Entrant {
            urgency: rank.urgency,
            borrowing: self.queues.borrowing(queue, ask),
            priority: rank.priority,
            shares: Vec::from_iter(Some(self.queues.user_share(account)).filter(|share| *share > 0)),
            rank,
        });
        let mut old = self.matches.entry(queue).or_default().own.insert(account, new.clone()).flatten();
        for name in self.tree.get(queue).into_iter().flat_map(|queue| queue.path.iter().rev()) {
            let share = self.queues.share(name);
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
