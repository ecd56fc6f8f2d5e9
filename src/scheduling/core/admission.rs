//! Planning a gang whose turn has come: it takes its holds, or goes back to wait with a reason.

use super::Core;
use super::pods::Pod;
use super::quorum::Need;
use super::reservation::Access;
use crate::scheduling::Reason;
use crate::scheduling::backlog::Awaits;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{Amount, GangKey, Map, Resources, Set, Shape, Shared, Time, Topology, Uid};
use crate::scheduling::planner::{self, Demand, FilterFailure, Member, NoPlan, Plan};
use crate::scheduling::queues::Excess;

pub type Placement = Vec<(Uid, NodeId)>;

/// All that a plan depends on, for a gang of identical members with no rules about other pods.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Likeness {
    shape: Shared<Shape>,
    count: usize,
    topology: Topology,
    spare_only: bool,
}

pub struct Refusal {
    pub reason: Reason,
    awaits: Awaits,
    /// It may fit once finite work has ended.
    hopeful: bool,
}

impl From<Reason> for Box<Refusal> {
    fn from(reason: Reason) -> Self {
        Box::new(Refusal { reason, awaits: Awaits::Change, hopeful: false })
    }
}

impl From<Excess> for Box<Refusal> {
    fn from(excess: Excess) -> Self {
        let awaits = Awaits::Quota((excess.queue.clone(), excess.resource.clone()), excess.asked);
        Box::new(Refusal { reason: Reason::Quota(Box::new(excess)), awaits, hopeful: false })
    }
}

impl Need {
    /// For the planner. Members would like to stay where they are held, were last sent, or are `promised`.
    pub fn demand<'a>(&'a self, pods: &'a Map<Uid, Box<Pod>>, promised: &Map<Uid, NodeId>, now: Time) -> Demand<'a> {
        let members = self.pods.iter().map(|info| {
            let pod = &pods[&info.id.uid];
            let keep = pod.seat.as_ref().map(|seat| seat.node).or_else(|| pod.evidence.as_ref()?.last_node);
            Member {
                pod: info,
                keep: keep.or_else(|| promised.get(&info.id.uid).copied()),
                avoid: pod.refused_nodes(now),
            }
        });
        Demand {
            members: members.collect(),
            need: self.count,
            roles: self.roles.clone(),
            spare_only: false,
            topology: self.topology.clone(),
            anchors: self.anchors.clone(),
        }
    }

    /// The least that any choice of members asks for.
    pub fn ask(&self) -> Resources {
        self.total(1)
    }

    pub fn most(&self) -> Resources {
        self.total(-1)
    }

    /// Per resource, the sum of the smallest requests, or with a `sign` of -1 of the largest.
    fn total(&self, sign: Amount) -> Resources {
        let mut all = Resources::default();
        self.pods.iter().for_each(|pod| all.add(&pod.shape.requests, 1));
        if self.pods.len() == self.count {
            return all;
        }
        let sum = |name: &str| {
            let mut amounts: Vec<_> = self.pods.iter().map(|pod| pod.shape.requests.get(name)).collect();
            amounts.sort_unstable_by_key(|amount| amount * sign);
            amounts.into_iter().take(self.count).sum()
        };
        all.iter().map(|(name, _)| (&**name, sum(name))).collect()
    }
}

pub fn placement(demand: &Demand, plan: &Plan) -> Placement {
    plan.iter().map(|(member, node)| (demand.members[*member].pod.id.uid.clone(), *node)).collect()
}

impl Core {
    pub(super) fn try_start(&mut self, key: &GangKey) {
        let Some(rank) = self.gangs[key].rank.clone() else { return };
        let access = self.access_for(&rank);
        self.keep_places(key, false);
        let lifted = self.ledger.take_changes();
        let mut spare_only = matches!(access, Access::Spare | Access::Gaps | Access::None);
        let mut placed = self.place(key, spare_only, lifted.is_empty());
        match (&placed, access) {
            (Err(_), Access::Gaps) => (spare_only, placed) = (false, self.place(key, false, lifted.is_empty())),
            (Ok(_), Access::None) => placed = Err(Reason::RoomHeld.into()),
            _ => {}
        }
        match placed {
            Ok(placement) => {
                self.ledger.restore_changes(lifted);
                self.dequeue(key);
                let in_the_way = access != Access::Free && !spare_only && self.reserver_could_use(&placement);
                let gang = self.gang_mut(key);
                if gang.bound() == 0 {
                    gang.run.history.backfilled = in_the_way;
                }
                self.begin_attempt(key, placement, spare_only);
            }
            Err(refusal) => {
                self.keep_places(key, true);
                // Lifting the kept places and putting them back has changed nothing.
                self.ledger.take_changes();
                self.park(key, *refusal, spare_only, access);
            }
        }
    }

    fn park(
        &mut self,
        key: &GangKey,
        Refusal { mut reason, mut awaits, mut hopeful }: Refusal,
        spare_only: bool,
        access: Access,
    ) {
        let Some(rank) = self.gangs[key].rank.clone() else { return };
        if let Some(victims) = self.make_room(key, access) {
            (reason, awaits, hopeful) = (Reason::Evicting(victims), Awaits::Change, false);
        }
        self.backlog.park(&self.ledger, &rank, awaits, spare_only, hopeful);
        if let Reason::NoRoom(shortfall) = &reason
            && !shortfall.too_big
            && let reserver = self.reservation.as_ref().filter(|_| shortfall.rule == Some(FilterFailure::Reserved))
            && let Some(behind) = (reserver.map(|reservation| &reservation.rank.key))
                .or(shortfall.held_by.as_ref())
                .or_else(|| self.backlog.ahead_of(&self.ledger, &rank))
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

    pub(super) fn likeness(&self, need: &Need, spare_only: bool) -> Option<Likeness> {
        let shape = &need.pods.first()?.shape;
        let alike = need.pods.iter().all(|pod| pod.shape == *shape && self.pods[&pod.id.uid].evidence.is_none());
        let plain = !shape.has_peers() && need.roles.is_empty() && need.anchors.is_empty();
        (alike && plain && self.ledger.anti_affinity_terms().is_empty()).then(|| Likeness {
            shape: shape.clone(),
            count: need.count,
            topology: need.topology.clone(),
            spare_only,
        })
    }

    /// Finds a node for each member that the quorum needs. `ledger_as_known` allows reusing an earlier failure.
    pub(super) fn place(
        &mut self,
        key: &GangKey,
        spare_only: bool,
        ledger_as_known: bool,
    ) -> Result<Placement, Box<Refusal>> {
        let gang = &self.gangs[key];
        let spec = self.spec_of(key, gang)?;
        let Some(need) = self.need(gang, spec)? else { return Ok(Vec::new()) };
        let within_quota = |ask: &dyn Fn() -> Resources| {
            let queues = self.ledger.queues();
            let limited = queues.lineage(&gang.charter.queue).any(|(_, queue)| !queue.spec.limit.is_empty());
            limited.then(|| queues.excess(&gang.charter.queue, &ask())).flatten().map_or(Ok(()), Err)
        };
        within_quota(&|| need.ask())?;
        let likeness = self.likeness(&need, spare_only).filter(|_| ledger_as_known);
        let planned = match likeness.as_ref().and_then(|likeness| self.failures.get(likeness)) {
            Some(failure) => Err(failure.clone()),
            None => self.plan(key, &need, spare_only),
        };
        match planned {
            Ok(placement) => {
                within_quota(&|| {
                    let mut ask = Resources::default();
                    placement.iter().for_each(|(uid, _)| ask.add(&self.pods[uid].info.shape.requests, 1));
                    ask
                })?;
                self.check_min_resources(&need)?;
                Ok(placement)
            }
            Err(failure) => {
                if likeness.as_ref().is_none_or(|likeness| !self.failures.contains_key(likeness)) {
                    self.effort += self.ledger.size();
                    self.failures.extend(likeness.map(|likeness| (likeness, failure.clone())));
                }
                let NoPlan { shortfall, bottleneck } = *failure;
                // The shortfall describes one shape, and a gang with members to spare may do without that one.
                let has_choice =
                    need.pods.len() > need.count && need.pods.iter().any(|it| it.shape != need.pods[0].shape);
                let awaits = bottleneck.filter(|_| ledger_as_known).map(|(shape, room)| Awaits::Room(shape, room));
                Err(Box::new(Refusal {
                    hopeful: !shortfall.endless || has_choice,
                    reason: Reason::NoRoom(Box::new(shortfall)),
                    awaits: awaits.unwrap_or(Awaits::Change),
                }))
            }
        }
    }

    /// Spare members go before those that did not turn up last time, if there are enough.
    fn plan(&self, key: &GangKey, need: &Need, spare_only: bool) -> Result<Placement, Box<NoPlan>> {
        let promised = self.promised_to(key);
        let plan_with = |no_shows: bool| {
            let mut demand = Demand { spare_only, ..need.demand(&self.pods, &promised, self.now) };
            demand.members.retain(|member| no_shows || !self.pods[&member.pod.id.uid].was_no_show());
            planner::plan(&self.ledger, &demand).map(|plan| placement(&demand, &plan))
        };
        let no_shows = need.pods.iter().filter(|pod| self.pods[&pod.id.uid].was_no_show()).count();
        if no_shows > 0 && need.pods.len() - no_shows >= need.count.max(1) {
            return plan_with(false).or_else(|_| plan_with(true));
        }
        plan_with(true)
    }

    fn check_min_resources(&self, need: &Need) -> Result<(), Reason> {
        if need.min_resources.is_empty() {
            return Ok(());
        }
        let shapes: Set<_> = need.pods.iter().map(|pod| &pod.shape).collect();
        for (resource, needed) in need.min_resources.iter() {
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
}
