//! The quota that collects for the first blocked gang under each limit, and who may use it meanwhile.
//!
//! Like reserved room, it is worked out only when a later gang could take it.

use super::reserver::{Terms, Turns};
use crate::scheduling::backlog::{QuotaLeft, Rank};
use crate::scheduling::fit::Space;
use crate::scheduling::ledger::{Allocation, Budget, End};
use crate::scheduling::lookahead::OVERDUE;
use crate::scheduling::model::{Amount, GangKey, Map, Set, Time};
use crate::scheduling::outbox::Timer;
use crate::scheduling::planner::Ceiling;
use crate::scheduling::queues::{Limit, Scope};
use crate::scheduling::settings::Policy;
use crate::scheduling::state::ClusterState;

#[derive(Default)]
pub struct QuotaReserver(Map<Limit, Basis>);

struct Basis {
    holder: Rank,
    /// The headroom that it was worked out for. Absent once something else has changed.
    headroom: Option<Amount>,
    spare: Amount,
    /// When the holder will have its quota, if run times say when that is.
    at: Option<Time>,
}

/// A later gang would take quota that collects for this holder.
#[derive(Clone)]
pub struct HeldBack {
    pub limit: Limit,
    pub asked: Amount,
    pub holder: GangKey,
}

/// How a gang stands with the quota that collects for earlier ones.
#[derive(Default)]
pub struct Borrowing {
    /// The holders whose quota it would borrow, each with the terms, and the part of the queue's use that this is in.
    pub loans: Vec<(GangKey, Terms, Scope)>,
    /// The flavors that it must do without.
    pub closed: Vec<HeldBack>,
}

impl QuotaReserver {
    pub fn outdate(&mut self) {
        self.0.values_mut().for_each(|basis| basis.headroom = None);
    }

    pub fn forget_holder(&mut self, key: &GangKey) {
        self.0.retain(|_, basis| basis.holder.key != *key);
    }

    /// When the next holder is due to have its quota.
    pub fn next_due(&self, now: Time) -> Option<Time> {
        self.0.values().filter_map(|basis| basis.at).filter(|at| *at > now).min()
    }
}

impl Turns<'_> {
    /// Tells the backlog what is left under each limit where some gang has the headroom that it awaits.
    pub(super) fn update_quota(&mut self) {
        let contested = self.backlog.contested_limits(self.state.ledger());
        let left = contested.into_iter().filter_map(|limit| Some((limit.clone(), self.quota_left(&limit)?))).collect();
        self.backlog.set_quota_left(left);
    }

    /// An error if it is held back on every node.
    pub fn quota_for(&mut self, rank: &Rank) -> Result<Borrowing, Box<HeldBack>> {
        let mut borrowing = Borrowing::default();
        let is_its_own = rank.owns_its_room(self.state);
        for ask in self.backlog.under_limits(self.state.ledger(), rank).collect::<Vec<_>>() {
            let (ledger, limit, asked) = (self.state.ledger(), ask.key(), ask.asked);
            let is_behind =
                self.backlog.first_under(ledger, &limit).is_some_and(|it| self.backlog.precedes(ledger, it, rank));
            if is_its_own || !is_behind || asked > ask.limit - ask.used {
                continue;
            }
            let Some(QuotaLeft { holder, spare, window }) = self.quota_left(&limit) else { continue };
            if asked > spare && self.backlog.precedes(self.state.ledger(), &holder, rank) {
                match (Terms::of(self.state, rank, window), ask.scope) {
                    (Some(terms), scope) => borrowing.loans.push((holder.key, terms, scope)),
                    (None, Scope::Flavor(_)) => borrowing.closed.push(HeldBack { limit, asked, holder: holder.key }),
                    (None, _) => return Err(Box::new(HeldBack { limit, asked, holder: holder.key })),
                }
            }
        }
        Ok(borrowing)
    }

    fn quota_left(&mut self, limit: &Limit) -> Option<QuotaLeft> {
        let now = self.state.now();
        let headroom = self.state.ledger().queues().headroom(limit);
        loop {
            let first = self.backlog.first_under(self.state.ledger(), limit);
            let holder = first.filter(|_| self.reserver.policy() != Policy::Greedy)?.clone();
            let known = self.quota.0.get(limit).filter(|basis| basis.holder == holder);
            if let Some(Basis { spare, at, .. }) = known.filter(|basis| basis.headroom == Some(headroom)) {
                // It needs the quota no sooner than it has its room.
                let room = self.state.ledger().reservations().iter().find(|it| *it.gang() == holder.key);
                let at = at.map(|at| room.and_then(|it| it.hold.end).map_or(at, |room| room.max(at)));
                let window = at.filter(|_| self.reserver.policy() != Policy::Fifo).map(|at| at - now);
                return Some(QuotaLeft { holder, spare: *spare, window });
            }
            let asked = limit.scope.part_of(self.backlog.ask_of(&holder)).get(&limit.resource);
            let is_known_to_fit =
                self.backlog.is_eventually_schedulable(&holder) && !self.state.ledger().has_bookings();
            let may_fit = is_known_to_fit || fits_in_the_end(self.state, &holder.key);
            let mut found = may_fit.then(|| self.collect(limit, &holder, headroom - asked)).flatten();
            if found.is_some_and(|(_, at)| at == Some(now) && headroom < asked) && self.loans.lend_again(&holder.key) {
                found = self.collect(limit, &holder, headroom - asked);
            }
            let Some((spare, at)) = found else {
                self.backlog.give_up_on(&holder);
                continue;
            };
            let spare = spare.min(headroom).max(0);
            self.quota.0.insert(limit.clone(), Basis { holder, headroom: Some(headroom), spare, at });
            self.out.set_timer(Timer::QuotaReservation, self.quota.next_due(now));
        }
    }

    /// When the ends under a limit make up the holder's `balance`, and what is then left over. Absent if they never do.
    fn collect(
        &self,
        Limit { queue, scope, resource }: &Limit,
        holder: &Rank,
        mut balance: Amount,
    ) -> Option<(Amount, Option<Time>)> {
        let (state, ledger, now) = (&*self.state, self.state.ledger(), self.state.now());
        let due: Set<&GangKey> = self.loans.due(state, holder).collect();
        let mut for_good = 0;
        let mut ends: Vec<(Time, Amount)> = Vec::new();
        let is_below = |name| ledger.queues().lineage(name).any(|(above, _)| above == queue);
        let mut count = |allocation: &Allocation, is_own: bool, guess: Option<Time>| {
            let Allocation { pod, node, charge, .. } = allocation;
            if charge.queue.is_none() || !scope.includes(&charge.user, &ledger.node(*node).flavors) {
                return;
            }
            let declared = charge.end.time().filter(|end| *end > now - OVERDUE);
            if is_own || charge.end == End::Never {
                for_good += pod.shape.requests.get(resource);
            } else if let Some(end) = declared.into_iter().chain(guess).min() {
                ends.push((end.max(now), pod.shape.requests.get(resource)));
            }
        };
        for (key, gang) in state.running_gangs().filter(|(_, gang)| is_below(&*gang.effective.queue)) {
            let guess =
                if due.contains(key) { Some(now) } else { state.learned_end(key).map(|(_, cautious)| cautious) };
            ledger.meter().scan(10 + gang.members().len());
            let later = gang.kept_placeholders().map(|pod| &pod.id.uid);
            let allocations = gang.members().keys().chain(later).filter_map(|uid| ledger.allocation(uid));
            allocations.for_each(|allocation| count(allocation, *key == holder.key, guess));
        }
        for (_, pods) in state.ungrouped().filter(|(name, _)| is_below(name)) {
            ledger.meter().scan(pods.len());
            pods.iter().filter_map(|uid| ledger.allocation(uid)).for_each(|allocation| count(allocation, false, None));
        }
        if balance + ledger.queues().get(queue)?.used_in(scope, resource) < for_good {
            return None;
        }
        ends.sort_unstable();
        let mut at = now;
        for (end, amount) in ends {
            if balance >= 0 && end > at {
                break;
            }
            (balance, at) = (balance + amount, end);
        }
        Some((balance, (balance >= 0).then_some(at)))
    }
}

/// Whether the nodes would take a gang once finite work had ended, as far as counting tells.
fn fits_in_the_end(state: &ClusterState, key: &GangKey) -> bool {
    let (ledger, Some(need)) = (state.ledger(), state.quorum(key).current_need()) else { return false };
    let demand = need.demand(state, &Map::default(), Budget::full(ledger, need.pods.len()));
    let (shape, mut missing) = demand.bulk();
    for (id, node, info) in ledger.nodes() {
        if missing == 0 {
            break;
        }
        ledger.meter().scan(2);
        let beside = Space::of(&info.allocatable).less(&node.long_running).copies_of(&shape.requests);
        let room = if demand.closed.by(id).is_some() { 0 } else { beside.min(node.room_when_empty(&shape)) };
        missing = missing.saturating_sub(room);
    }
    missing == 0 && Ceiling::allows_when_empty(ledger, &demand)
}
