//! Which waiting gangs may have nodes bought for them, and what node autoscalers are told.
//!
//! ```text
//! members   which of its members a gang asks nodes for
//! budget    the quota that is left once the buyers have their nodes, and the Flavor that each buys
//! requests  the ProvisioningRequests that exist, and the one that a gang needs next
//! arrivals  holding a gang's room as its nodes join
//! marks     what should be on pods, and which nodes are kept from scale-down
//! ```
//!
//! Nothing here is an effect. [`Autoscaling::review`] decides, and the writers read what differs through the views.
//! All that must outlast a restart is on the requests.

mod arrivals;
mod budget;
mod marks;
mod members;
mod requests;

use chrono::TimeDelta;

use super::backlog::{Backlog, Rank};
use super::fit::FilterFailure;
use super::model::{GangKey, GroupInfo, Map, NodeRequest, RequestDraft, RequestState, Set, Text, Time, Uid};
use super::outbox::{Outbox, Timer};
use super::planner::parts::Misfit;
use super::queues::Scope;
use super::reason::{Provisioning, Reason};
use super::settings::{AutoscalerSettings, RefreshScope, Settings};
use super::state::{Change, ClusterState, Gang, Need};
use budget::{Budget, Purchase};
use requests::{Requests, Standing};

/// The most gangs that nodes are bought for at once.
const MOST_BUYERS: usize = 256;

/// A buyer that has got no nodes in this time goes last, so that one which can never have any keeps no quota.
const PATIENCE: TimeDelta = TimeDelta::minutes(15);

/// How long a request outlasts its gang's place in the backlog, as while a member is made again.
const GRACE: TimeDelta = TimeDelta::seconds(30);

/// Lets a burst of changes be looked at once.
const PAUSE: TimeDelta = TimeDelta::milliseconds(100);

pub struct Autoscaling {
    settings: AutoscalerSettings,
    most_buyers: usize,
    /// The reasons of all waiting gangs are kept up to date.
    follows_reasons: bool,
    requests: Requests,
    buyers: Map<GangKey, Buyer>,
    /// The keys of `buyers` that are in the backlog: those that have been buying, and then the others in turn.
    order: Vec<GangKey>,
    /// A node has changed since room was last held for the buyers.
    has_new_room: bool,
    /// Nodes that have joined lately, and when.
    new_nodes: Vec<(Text, Time)>,
}

/// A gang that nodes may be bought for.
#[derive(Clone, Default)]
struct Buyer {
    group: Option<Uid>,
    since: Time,
    /// When it left the backlog.
    left: Option<Time>,
    purchase: Purchase,
    way: Way,
}

#[derive(Clone, Default)]
enum Way {
    /// Autoscalers see its pods, and add nodes for each.
    #[default]
    ByPods,
    /// Its request does not exist yet. It has the API server's answer, if that refused it.
    Drafted(Box<RequestDraft>, Option<Text>),
    Requested(Text),
    /// Room is held for it until this time.
    Provisioned(Text, Time),
    /// Its request has ended, and the next is not due yet. It has no claim on quota meanwhile.
    BackingOff,
}

/// What one review has decided so far.
struct Round<'a> {
    backlog: &'a Backlog,
    budget: Budget,
    earlier: Map<GangKey, Buyer>,
    /// The requests that stay, by namespace and name.
    kept: Set<(Text, Text)>,
    /// The buyers that count toward the most that there may be.
    count: usize,
    next: Option<Time>,
}

impl Round<'_> {
    fn review_at(&mut self, time: Time) {
        self.next = Some(self.next.map_or(time, |next| next.min(time)));
    }
}

impl Autoscaling {
    pub fn new(settings: &Settings) -> Self {
        // Otherwise only the gates and the marks on new nodes depend on who buys.
        let most_buyers = if settings.autoscalers.limits_scale_up() { MOST_BUYERS } else { 1 };
        Self {
            settings: settings.autoscalers.clone(),
            most_buyers: most_buyers.max(settings.ungated_gangs),
            follows_reasons: settings.refresh == RefreshScope::All,
            requests: Requests::default(),
            buyers: Map::default(),
            order: Vec::new(),
            has_new_room: false,
            new_nodes: Vec::new(),
        }
    }

    pub fn set_request(&mut self, state: &ClusterState, out: &mut Outbox, id: (Text, Text), new: Option<NodeRequest>) {
        // At once, since the nodes may follow closely.
        if self.requests.set(id, new) {
            out.set_timer(Timer::Autoscaling, state.now());
        }
    }

    pub fn set_requests_served(&mut self, state: &ClusterState, out: &mut Outbox, is_served: bool) {
        if std::mem::replace(&mut self.requests.is_served, is_served) != is_served {
            out.set_timer(Timer::Autoscaling, state.now());
        }
    }

    pub fn note_refusal(&mut self, state: &ClusterState, out: &mut Outbox, key: &GangKey, why: Text) {
        if let Some(Buyer { way: Way::Drafted(_, refusal), .. }) = self.buyers.get_mut(key) {
            *refusal = Some(why);
            out.set_timer(Timer::Autoscaling, state.now());
        }
    }

    pub fn set_new_nodes(&mut self, nodes: Vec<(Text, Time)>) {
        self.new_nodes = nodes;
    }

    pub fn observe(&mut self, change: &Change) {
        self.has_new_room |= matches!(change, Change::NodeChanged(_));
    }

    /// After a gang has been reviewed, or has had its try.
    pub fn follow(&mut self, state: &ClusterState, out: &mut Outbox, key: &GangKey, is_queued: bool) {
        if is_queued {
            return;
        }
        let is_known = |group: &GroupInfo| self.requests.latest(&key.namespace, &group.uid).is_some();
        let mut may_have_request = !self.requests.is_empty() && state.group(key).is_none_or(is_known);
        if let Some(buyer) = self.buyers.get_mut(key) {
            buyer.left.get_or_insert(state.now());
            self.order.retain(|other| other != key);
            match buyer.way {
                Way::ByPods => drop(self.buyers.remove(key)),
                _ => may_have_request = true,
            }
        }
        if may_have_request {
            review_soon(state, out);
        }
    }

    /// A gang in the backlog has come to wait for something else. Every refresh ends with a review.
    pub fn note_other_reason(&self, state: &ClusterState, out: &mut Outbox) {
        if self.follows_reasons && !out.has_timer(&Timer::Refresh) {
            review_soon(state, out);
        }
    }

    /// Decides anew who buys. `turns` are all the gangs in the backlog.
    pub fn review(&mut self, state: &mut ClusterState, out: &mut Outbox, backlog: &Backlog, turns: &[Rank]) {
        let earlier = std::mem::take(&mut self.buyers);
        let mut round =
            Round { backlog, budget: Budget::default(), earlier, kept: Set::default(), count: 0, next: None };
        self.order.clear();
        self.keep_for_absent_gangs(state, &mut round);
        let mut ranks: Vec<&Rank> = turns.iter().collect();
        if !round.earlier.is_empty() || !self.requests.is_empty() {
            ranks.sort_by_cached_key(|rank| self.precedence(state, &mut round, &rank.key));
        }
        for rank in ranks {
            if !self.settings.limits_scale_up() && round.count >= self.most_buyers {
                break;
            }
            let is_provisioned = |stage: &Provisioning| matches!(stage, Provisioning::Provisioned { .. });
            let mut stage = self.consider(state, &mut round, rank);
            // Its request stands, so that the next is not made at once. The room is of more use to other work.
            stage.take_if(|stage| is_provisioned(stage) && has_room_in_wrong_domains(state.gang(&rank.key)));
            let holds_room = stage.as_ref().is_some_and(is_provisioned);
            if self.settings.limits_scale_up() {
                state.set_provisioning(out, &rank.key, stage);
            }
            if !holds_room {
                state.drop_arrivals(&rank.key, |_| true);
            }
        }
        self.requests.keep_only(&round.kept);
        out.set_timer(Timer::Autoscaling, round.next.filter(|_| self.settings.limits_scale_up()));
        self.has_new_room = true;
    }

    /// Holds what room there is for the gangs whose nodes are arriving, before any other gang is tried.
    pub fn hold_new_room(&mut self, state: &mut ClusterState, out: &mut Outbox) {
        if !std::mem::take(&mut self.has_new_room) {
            return;
        }
        for key in &self.order {
            if let Buyer { way: Way::Provisioned(_, until), purchase, .. } = &self.buyers[key]
                && !has_room_in_wrong_domains(state.gang(key))
            {
                arrivals::hold(state, out, key, purchase, *until);
            }
        }
    }

    /// The buyers that autoscalers must see the pods of.
    pub fn shown(&self) -> impl Iterator<Item = &GangKey> {
        self.order.iter().filter(|key| matches!(self.buyers[*key].way, Way::ByPods))
    }

    /// The requests to create.
    pub fn drafts(&self) -> impl Iterator<Item = &RequestDraft> {
        self.order.iter().filter_map(|key| match &self.buyers[key].way {
            Way::Drafted(draft, _) => Some(&**draft),
            _ => None,
        })
    }

    /// Muster's requests, by namespace and name, and whether each is to be deleted.
    pub fn requests(&self) -> impl Iterator<Item = (&(Text, Text), &NodeRequest, bool)> {
        self.requests.all()
    }

    /// A gang that has left the backlog and not yet started may be back in a moment.
    fn keep_for_absent_gangs(&mut self, state: &ClusterState, round: &mut Round) {
        if self.requests.is_empty() {
            return;
        }
        let now = state.now();
        for (key, gang) in state.gangs().filter(|(key, _)| round.backlog.rank_of(key).is_none()) {
            let Some(group) = gang.group.as_ref().filter(|group| group.outcome.is_none()) else { continue };
            let Some((name, _)) = self.requests.latest(&key.namespace, &group.uid) else { continue };
            let earlier = round.earlier.get(key).filter(|it| it.group.as_ref() == Some(&group.uid)).cloned();
            let mut buyer = earlier.unwrap_or_else(|| Buyer { since: now, ..Buyer::default() });
            let is_starting = gang.attempt().is_some() || gang.has_open_bindings();
            let left = if is_starting { now } else { buyer.left.unwrap_or(now) };
            let until = gang.run.backoff.until.unwrap_or(left).max(left) + GRACE;
            if until <= now || state.quorum(key).is_met() {
                continue;
            }
            if !is_starting {
                round.budget.count(state, &gang.effective.queue, &buyer.purchase);
            }
            (buyer.group, buyer.left, buyer.way) = (Some(group.uid.clone()), Some(left), Way::Requested(name.clone()));
            round.kept.insert((key.namespace.clone(), name.clone()));
            round.next = Some(round.next.map_or(until, |next| next.min(until)));
            self.buyers.insert(key.clone(), buyer);
        }
    }

    /// 0 for a gang that is buying, 1 for one that is not, and 2 for one that has been buying in vain.
    fn precedence(&self, state: &ClusterState, round: &mut Round, key: &GangKey) -> u8 {
        let request = state.group(key).and_then(|group| self.requests.latest(&key.namespace, &group.uid));
        let since = match (request.map(|(_, it)| (&it.state, it.created)), round.earlier.get(key)) {
            (Some((RequestState::Pending { is_not_found: true, .. }, created)), _) => created,
            (Some((RequestState::Pending { .. } | RequestState::Provisioned(_), _)), _) => return 0,
            (_, Some(Buyer { way: Way::ByPods | Way::Drafted(..), since, .. })) => *since,
            _ => return 1,
        };
        if since + PATIENCE <= state.now() {
            return 2;
        }
        round.review_at(since + PATIENCE);
        0
    }

    /// Makes the gang a buyer if it may be one. Returns what its reason says of that.
    fn consider(&mut self, state: &ClusterState, round: &mut Round, rank: &Rank) -> Option<Provisioning> {
        let (key, now) = (&rank.key, state.now());
        let gang = state.gang(key);
        let group = gang.group.as_ref().map(|group| group.uid.clone());
        let earlier = round.earlier.remove(key).filter(|it| it.group == group && !matches!(it.way, Way::BackingOff));
        let standing = self.requests.standing(&key.namespace, gang, now);
        if let Standing::Ended { name, .. } = &standing {
            // It is the record of how often the gang has asked.
            round.kept.insert((key.namespace.clone(), name.clone()));
        }
        let class = self.settings.class.clone().filter(|_| !key.is_stand_in());
        let may_request = class.is_some() && self.requests.is_served;
        // A request that is withdrawn loses its place with the autoscaler, so it outlasts the gang's turn.
        let has_asked =
            matches!(standing, Standing::Open { .. }) || matches!(earlier, Some(Buyer { way: Way::Drafted(..), .. }));
        let lacks_only_nodes = match &gang.reason {
            // A request cannot state the rule, so it would be provisioned with the room that is there.
            Some(Reason::NoRoom(_)) if may_request && has_room_in_wrong_domains(gang) => has_asked,
            // It may have its nodes already.
            Some(Reason::NoRoom(_)) if state.awaits_class_toleration(key) => has_asked,
            Some(Reason::NoRoom(shortfall)) => has_asked || !is_kept_off_room(shortfall.rule.as_ref()),
            // Pods that bind alone are all behind the first, and each needs its own room.
            Some(Reason::Queued { .. }) => has_asked || key.is_stand_in(),
            // Its queue may have quota on a Flavor that has no nodes.
            Some(Reason::Quota(excess)) => may_request && matches!(excess.scope, Scope::Flavor(_)),
            Some(Reason::Evicting(_) | Reason::QuotaReserved { .. } | Reason::MinResources { .. }) => false,
            // It has not had its try since it came back, or the try did not tell.
            _ => has_asked || earlier.is_some(),
        };
        let counts = !key.is_stand_in() || !self.settings.limits_scale_up();
        if !lacks_only_nodes || counts && round.count >= self.most_buyers {
            return None;
        }
        let since = earlier.as_ref().map_or(now, |it| it.since);
        let mut buyer = Buyer { group, since, left: None, purchase: Purchase::default(), way: Way::BackingOff };
        let stage = match standing {
            Standing::Ended { name, how, retry_at, .. } if now < retry_at => {
                round.review_at(retry_at);
                Some(Provisioning::Ended { request: name, how, retry_at })
            }
            standing => {
                let is_over_quota = matches!(gang.reason, Some(Reason::Quota(_)));
                let asked = round.backlog.ask_of(rank);
                let need = match round.budget.take(state, rank, asked, may_request, &standing) {
                    Ok((purchase, need)) => {
                        buyer.purchase = purchase;
                        need
                    }
                    Err(excess) => return excess.filter(|_| !is_over_quota).map(|it| Provisioning::OverQuota(*it)),
                };
                round.count += usize::from(counts);
                buyer.way = Way::ByPods;
                let draft = class.as_ref().zip(need.as_ref().filter(|need| !has_own_request(need)));
                let draft = draft.and_then(|(class, need)| requests::draft(state, key, class, need, &buyer.purchase));
                match draft {
                    Some(draft) => Some(order(round, &mut buyer, draft, standing, earlier)),
                    None => class.filter(|_| !self.requests.is_served).map(|_| Provisioning::Unavailable),
                }
            }
        };
        self.order.push(key.clone());
        self.buyers.insert(key.clone(), buyer);
        stage
    }
}

fn review_soon(state: &ClusterState, out: &mut Outbox) {
    if out.timer(&Timer::Autoscaling).is_none_or(|at| at > state.now() + PAUSE) {
        out.set_timer(Timer::Autoscaling, state.now() + PAUSE);
    }
}

/// Follows the gang's request, or has the next one made. `draft` is what the gang would ask for now.
fn order(
    round: &mut Round,
    buyer: &mut Buyer,
    mut draft: RequestDraft,
    standing: Standing,
    earlier: Option<Buyer>,
) -> Provisioning {
    let members = draft.pod_sets.iter().map(|set| set.count).sum();
    let namespace = draft.gang.namespace.clone();
    match standing {
        // Its nodes are on their way, even if the gang has changed.
        Standing::Open { name, held_until: Some(until), .. } => {
            round.kept.insert((namespace, name.clone()));
            round.review_at(until);
            buyer.way = Way::Provisioned(name.clone(), until);
            return Provisioning::Provisioned { request: name };
        }
        Standing::Open { name, terms, note, .. } if terms.digest == draft.terms.digest => {
            round.kept.insert((namespace, name.clone()));
            buyer.way = Way::Requested(name.clone());
            return Provisioning::Requested { request: name, members, note };
        }
        standing => draft.terms.attempt = standing.next_attempt(),
    }
    let mut refusal = None;
    // The watch may not have shown the request that was made from that draft.
    if let Some(Buyer { way: Way::Drafted(old, answer), .. }) = earlier
        && old.terms.digest == draft.terms.digest
    {
        draft.terms.attempt = draft.terms.attempt.max(old.terms.attempt);
        refusal = answer.filter(|_| old.terms.attempt == draft.terms.attempt);
    }
    draft.name = requests::name(&draft);
    let request = draft.name.clone();
    buyer.way = Way::Drafted(Box::new(draft), refusal.clone());
    match refusal {
        Some(why) => Provisioning::Refused { request, why },
        None => Provisioning::Requested { request, members, note: None },
    }
}

/// Whether the room is there, so that an autoscaler would add none.
fn is_kept_off_room(rule: Option<&FilterFailure>) -> bool {
    use FilterFailure::{Avoided, Booked, NotOffered, Reserved};
    matches!(rule, Some(Avoided(_) | Booked(_) | NotOffered | Reserved))
}

/// Whether all its members would fit, but for a cap or the topology of a part.
fn has_room_in_wrong_domains(gang: &Gang) -> bool {
    let Some(Reason::NoRoom(shortfall) | Reason::Queued { shortfall, .. }) = &gang.reason else { return false };
    matches!(shortfall.misfit, Some(Misfit::Cap { .. } | Misfit::Part { .. }))
}

/// As when Kueue has asked for its nodes.
fn has_own_request(need: &Need) -> bool {
    need.pods.iter().any(|pod| pod.autoscalers.has_foreign_request)
}
