//! The entitlement of each queue that has waiting gangs, worked out again only where it may have changed.

use super::order::{Position, Rank, SharedEntitlement};
use crate::scheduling::model::{Map, Resources, Set, Text};
use crate::scheduling::queues::Queues;

#[derive(Default)]
pub struct Entitlements {
    /// Empty while only one queue has waiting gangs, since nothing is then compared.
    known: Map<Text, SharedEntitlement>,
    /// The version of the queues that they hold for.
    version: u64,
    /// Queues whose next gang may be another.
    touched: Set<Text>,
    /// The queues whose entitlement has changed, in order, and how many changes came before the first of those.
    log: Vec<Text>,
    forgotten: usize,
}

impl Entitlements {
    pub fn touch(&mut self, queue: &Text) {
        if !self.known.is_empty() && !self.touched.contains(queue) {
            self.touched.insert(queue.clone());
        }
    }

    pub fn clear(&mut self) {
        if !self.known.is_empty() {
            self.known.clear();
            self.touched.clear();
            self.forget_log();
        }
    }

    /// `waiting` gives the queues with waiting gangs, and `next_ask` what the next gang of one asks for.
    pub fn update<'a>(
        &mut self,
        queues: &Queues,
        waiting: impl Iterator<Item = &'a Text>,
        next_ask: impl Fn(&Text) -> Option<&'a Resources>,
    ) {
        if self.known.is_empty() {
            self.touched.extend(waiting.cloned());
        } else if self.version != queues.version() {
            match queues.only_change_since(self.version) {
                Some(queue) => self.touch(queue),
                None => self.touched.extend(waiting.cloned()),
            }
        }
        self.version = queues.version();
        if self.log.len() > 2 * self.known.len() {
            self.forget_log();
        }
        if self.touched.is_empty() {
            return;
        }
        for queue in std::mem::take(&mut self.touched) {
            let Some(ask) = next_ask(&queue) else {
                self.known.remove(&queue);
                continue;
            };
            let entitlement = SharedEntitlement::from(queues.entitlement(&queue, ask));
            if self.known.get(&queue) != Some(&entitlement) {
                self.known.insert(queue.clone(), entitlement);
                self.log.push(queue);
            }
        }
    }

    pub fn position<'r>(&self, rank: &'r Rank) -> Position<'r> {
        Position::new(rank, self.known.get(&rank.queue).cloned().unwrap_or_default())
    }

    /// How many changes there have been.
    pub fn changes(&self) -> usize {
        self.forgotten + self.log.len()
    }

    /// The queues of the changes after the first `seen`. Absent if that is too long ago.
    pub fn changed_since(&self, seen: usize) -> Option<&[Text]> {
        self.log.get(seen.checked_sub(self.forgotten)?..)
    }

    fn forget_log(&mut self) {
        self.forgotten += self.log.len() + 1;
        self.log.clear();
    }
}
