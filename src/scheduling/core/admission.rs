//! Planning a gang whose turn has come: it takes its holds, or goes back to wait with a reason.

use chrono::TimeDelta;

use super::quorum::Need;
use super::{Core, Timer};
use crate::scheduling::Reason;
use crate::scheduling::backlog::{Awaits, Rank};
use crate::scheduling::gang::{Gang, REPLACEMENT_GRACE};
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{GangKey, Set, Terms, Uid};
use crate::scheduling::planner::{self, Demand, Member, NoPlan};

/// How stale a waiting gang's numbers and position may be.
const REFRESH: TimeDelta = TimeDelta::seconds(1);

/// The nodes that one refresh may scan, so that it never keeps the lock for long.
const REFRESH_BUDGET: usize = 100_000;

pub type Placement = Vec<(Uid, NodeId)>;

impl Core {
    pub(super) fn try_start(&mut self, key: &GangKey) {
        self.keep_places(key, false);
        let lifted = self.ledger.take_changes();
        match self.place(key, lifted.is_empty()) {
            Ok(placement) => {
                self.ledger.restore_changes(lifted);
                self.dequeue(key);
                self.begin_attempt(key, placement);
            }
            Err(refusal) => {
                let loss = self.gangs[key].run.loss.as_ref();
                self.keep_places(key, loss.is_some_and(|loss| self.now < loss.since + REPLACEMENT_GRACE));
                // Lifting the kept places and putting them back has changed nothing.
                self.ledger.take_changes();
                self.park(key, *refusal);
            }
        }
    }

    fn park(&mut self, key: &GangKey, (mut reason, awaits): (Reason, Awaits)) {
        let Some(rank) = self.gangs[key].rank.clone() else { return };
        self.backlog.insert(&self.ledger, rank.clone(), awaits);
        if let Reason::NoRoom(shortfall) = &reason
            && let Some(behind) = shortfall.held_by.as_ref().or(self.backlog.ahead_of(&rank))
            && !shortfall.too_big
        {
            reason = Reason::Queued { behind: behind.clone(), shortfall: shortfall.clone() };
        }
        let last = self.backlog.after(Some(&rank)).next().is_none().then(|| self.backlog.count() as u32);
        let gang = self.gang_mut(key);
        let newcomer = gang.run.position.is_none();
        gang.run.position = gang.run.position.or(last);
        if gang.reason.replace(reason.clone()) != Some(reason) || newcomer {
            self.changed.insert(key.clone());
        }
        if newcomer {
            self.refresh_soon();
        }
        self.release_if_overdue(key);
        self.set_alarm(key);
    }

    /// Finds a node for each member that the quorum needs. `ledger_as_known` allows reusing an earlier failure.
    pub(super) fn place(&mut self, key: &GangKey, ledger_as_known: bool) -> Result<Placement, Box<(Reason, Awaits)>> {
        let gang = &self.gangs[key];
        let blocked = |reason| Box::new((reason, Awaits::Change));
        let terms = self.terms_of(key, gang).map_err(blocked)?;
        let Some(need) = self.need(gang, terms).map_err(blocked)? else { return Ok(Vec::new()) };
        let shape = &need.pods[0].shape;
        let uniform = need.pods.iter().all(|pod| pod.shape == *shape && self.pods[&pod.id.uid].evidence.is_none());
        let reusable = ledger_as_known && uniform && !shape.has_peers() && need.roles.is_empty();
        let memo = (reusable && self.ledger.repellers().is_empty()).then(|| (shape.clone(), need.count));
        let planned = match memo.as_ref().and_then(|memo| self.failures.get(memo)) {
            Some(failure) => Err(failure.clone()),
            None => self.plan(&need),
        };
        match planned {
            Ok(placement) => self.check_min_resources(gang, terms, &need).map(|()| placement).map_err(blocked),
            Err(failure) => {
                if let Some(memo) = memo {
                    self.failures.insert(memo, failure.clone());
                }
                let NoPlan { shortfall, bottleneck } = *failure;
                let awaits = bottleneck.filter(|_| ledger_as_known).map(|(shape, room)| Awaits::Room(shape, room));
                Err(Box::new((Reason::NoRoom(Box::new(shortfall)), awaits.unwrap_or(Awaits::Change))))
            }
        }
    }

    /// Spare members go before those that did not turn up last time, if there are enough.
    fn plan(&self, need: &Need) -> Result<Placement, Box<NoPlan>> {
        let plan_with = |no_shows: bool| {
            let pods = need.pods.iter().map(|info| &self.pods[&info.id.uid]);
            let pods = pods.filter(|pod| no_shows || pod.evidence.as_ref().is_none_or(|seen| !seen.no_show));
            let members = pods.map(|pod| Member {
                pod: &pod.info,
                keep: pod.seat.as_ref().map(|seat| seat.node).or_else(|| pod.evidence.as_ref()?.last_node),
                avoid: pod.refused_nodes(self.now),
            });
            let demand = Demand { members: members.collect(), need: need.count, roles: need.roles.clone() };
            let plan = planner::plan(&self.ledger, &demand)?;
            Ok(plan.into_iter().map(|(member, node)| (demand.members[member].pod.id.uid.clone(), node)).collect())
        };
        let no_show = |uid| self.pods[uid].evidence.as_ref().is_some_and(|seen| seen.no_show);
        let no_shows = need.pods.iter().filter(|pod| no_show(&pod.id.uid)).count();
        if no_shows > 0 && need.pods.len() - no_shows >= need.count {
            return plan_with(false).or_else(|_: Box<NoPlan>| plan_with(true));
        }
        plan_with(true)
    }

    /// `minResources` is asked only of a gang that starts from nothing.
    fn check_min_resources(&self, gang: &Gang, terms: &Terms, need: &Need) -> Result<(), Reason> {
        if terms.min_resources.is_empty() || gang.bound() + gang.all_successes() > 0 {
            return Ok(());
        }
        let shapes: Set<_> = need.pods.iter().map(|pod| &pod.shape).collect();
        for (resource, needed) in terms.min_resources.iter() {
            let usable = self.ledger.nodes().filter(|(_, _, info)| shapes.iter().any(|shape| shape.admitted_by(info)));
            let mut free = 0;
            let enough = usable.map(|(_, node, _)| node.free.get(resource).max(0)).any(|more| {
                free += more;
                free >= needed
            });
            if !enough {
                return Err(Reason::MinResources { resource: resource.clone(), free, needed });
            }
        }
        Ok(())
    }

    pub(super) fn refresh_soon(&mut self) {
        if self.backlog.count() > 0 {
            self.refresh_overtaken = self.refresh_cursor.is_some();
            self.timers.ensure(Timer::Refresh, self.now + REFRESH);
        }
    }

    /// Plans the waiting gangs again, for their reasons. It also starts any that a change to other pods has let in.
    pub(super) fn refresh(&mut self) {
        let cursor = self.refresh_cursor.take();
        let ranks: Vec<Rank> = self.backlog.after(cursor.as_ref()).filter(|_| !self.stale).cloned().collect();
        let mut budget = REFRESH_BUDGET / self.ledger.nodes().count().max(1) + 1;
        for rank in ranks {
            if self.gangs.get(&rank.key).is_none_or(|gang| gang.rank.as_ref() != Some(&rank)) {
                continue;
            }
            let known_failures = self.failures.len();
            self.try_start(&rank.key);
            self.decide();
            budget -= usize::from(self.failures.len() != known_failures || self.backlog.is_restless(&rank));
            if budget == 0 {
                self.refresh_cursor = Some(rank);
                self.timers.set(Timer::Refresh, Some(self.now + REFRESH / 10));
                break;
            }
        }
        if self.refresh_cursor.is_none() && std::mem::take(&mut self.refresh_overtaken) {
            self.refresh_soon();
        }
        self.number_the_queue();
        self.lift_foremost_gates();
    }

    /// Positions beyond the first ten move only by a quarter or more, so a moving queue does not rewrite every status.
    fn number_the_queue(&mut self) {
        for (rank, position) in self.backlog.after(None).zip(1u32..) {
            if let Some(gang) = self.gangs.get_mut(&rank.key)
                && gang
                    .run
                    .position
                    .is_none_or(|old| old.abs_diff(position) > if position > 10 { position / 4 } else { 0 })
            {
                gang.run.position = Some(position);
                self.changed.insert(rank.key.clone());
            }
        }
    }
}
