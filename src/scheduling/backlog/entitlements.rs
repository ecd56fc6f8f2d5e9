//! The entitlement of each account that has waiting gangs, worked out again only where it may have changed.

use super::line::Line;
use super::order::{Position, Rank, SharedEntitlement};
use crate::scheduling::model::{Map, Set, Usage};
use crate::scheduling::queues::{Account, Queues};

#[derive(Default)]
pub struct Entitlements {
    /// Empty while only one account has waiting gangs, since nothing is then compared.
    known: Map<Account, SharedEntitlement>,
    /// The version of the queues that they hold for.
    version: u64,
    /// Those whose next gang may be another.
    touched: Set<Account>,
    /// The accounts whose entitlement has changed, in order, and how many changes came before the first of those.
    log: Vec<Account>,
    forgotten: usize,
}

impl Entitlements {
    pub fn touch(&mut self, account: &Account) {
        if !self.known.is_empty() && !self.touched.contains(account) {
            self.touched.insert(account.clone());
        }
    }

    pub fn clear(&mut self) {
        if !self.known.is_empty() {
            self.known.clear();
            self.touched.clear();
            self.forget_log();
        }
    }

    /// `next_ask` gives what the next of an account's `waiting` gangs asks for.
    pub fn update<'a>(&mut self, queues: &Queues, waiting: &Line, next_ask: impl Fn(&Account) -> Option<&'a Usage>) {
        if self.known.is_empty() {
            self.touched.extend(waiting.accounts().cloned());
        } else if self.version != queues.version() {
            match queues.only_change_since(self.version).map(|queue| (queue, queues.root_of(queue))) {
                Some((queue, None)) => self.touched.extend(waiting.accounts_in(queue).cloned()),
                Some((_, root)) => {
                    self.touched.extend(waiting.accounts().filter(|it| queues.root_of(&it.queue) == root).cloned())
                }
                None => self.touched.extend(waiting.accounts().cloned()),
            }
        }
        self.version = queues.version();
        if self.log.len() > 2 * self.known.len() {
            self.forget_log();
        }
        if self.touched.is_empty() {
            return;
        }
        for account in std::mem::take(&mut self.touched) {
            let Some(ask) = next_ask(&account) else {
                self.known.remove(&account);
                continue;
            };
            let entitlement = SharedEntitlement::from(queues.entitlement(&account, ask));
            if self.known.get(&account) != Some(&entitlement) {
                self.known.insert(account.clone(), entitlement);
                self.log.push(account);
            }
        }
    }

    pub fn position<'r>(&self, rank: &'r Rank) -> Position<'r> {
        Position::new(rank, self.known.get(&rank.account).cloned().unwrap_or_default())
    }

    /// How many changes there have been.
    pub fn changes(&self) -> usize {
        self.forgotten + self.log.len()
    }

    /// The accounts of the changes after the first `seen`. Absent if that is too long ago.
    pub fn changed_since(&self, seen: usize) -> Option<&[Account]> {
        self.log.get(seen.checked_sub(self.forgotten)?..)
    }

    fn forget_log(&mut self) {
        self.forgotten += self.log.len() + 1;
        self.log.clear();
    }
}
