//! When each waiting gang is expected to start.

use chrono::TimeDelta;

use crate::api::limits;
use crate::scheduling::backlog::{Backlog, Rank};
use crate::scheduling::fit::FilterFailure;
use crate::scheduling::lookahead::{Estimate, Forecast, Found, Outlook, Timeline, Waiting};
use crate::scheduling::model::{GangKey, Map, Start, Text, Time, Uid};
use crate::scheduling::outbox::{Outbox, Timer};
use crate::scheduling::planner::Shortfall;
use crate::scheduling::reason::Reason;
use crate::scheduling::run_times::Expected;
use crate::scheduling::state::ClusterState;

/// The pause after a forecast, for each step that it took.
const PAUSE: TimeDelta = TimeDelta::microseconds(8);

/// An estimate is kept until it is out by this much and by a tenth of the wait.
const SLACK: TimeDelta = TimeDelta::seconds(30);

/// What a cautious wait is multiplied by, since no forecast sees overruns or later arrivals. More of those go first
/// where the least work does.
const MARGIN: i32 = 2;
const MARGIN_BY_WORK: i32 = 3;

#[derive(Default)]
pub struct Estimator {
    /// When the pause after the last forecast ends.
    not_before: Time,
}

impl Estimator {
    pub fn schedule(&self, out: &mut Outbox, now: Time) {
        out.set_timer(Timer::Forecast, now.max(self.not_before));
    }

    pub fn publish(&mut self, state: &mut ClusterState, out: &mut Outbox, backlog: &Backlog) {
        let (estimates, work) = play_forward(state, backlog, None);
        state.ledger().meter().scan(4 * work);
        let now = state.now();
        self.not_before = now + PAUSE * work as i32;
        // An estimate that has passed must be replaced, even if no event comes.
        let passes = |estimate: &Estimate| estimate.time().or(matches!(estimate, Estimate::Overdue(_)).then_some(now));
        let first = estimates.iter().filter_map(|(_, estimate)| passes(estimate)).min();
        out.set_timer(Timer::Forecast, first.map(|first| first + SLACK * 2));
        let is_close = |old: Time, new: Time| (new - old).abs() <= SLACK.max((new - now) / 10);
        for (key, new) in estimates {
            let wait = state.wait_mut(&key);
            wait.first_estimate = wait.first_estimate.or(new.start());
            let old = &mut wait.estimate;
            let is_close_enough = match (&*old, &new) {
                (Some(Estimate::At(old)), Estimate::At(new)) => {
                    old.is_learned == new.is_learned
                        && is_close(old.likely, new.likely)
                        && is_close(old.cautious, new.cautious)
                }
                (Some(Estimate::AfterExit(old, them)), Estimate::AfterExit(new, these)) => {
                    them == these && is_close(*old, *new)
                }
                (old, new) => old.as_ref() == Some(new),
            };
            if !is_close_enough {
                *old = Some(new);
                out.mark_changed(&key);
            }
        }
    }
}

pub fn of_gang(state: &ClusterState, backlog: &Backlog, key: &GangKey) -> Option<Estimate> {
    let (last, estimate) = play_forward(state, backlog, Some(key)).0.pop()?;
    (last == *key).then_some(estimate)
}

/// Each waiting gang's estimate, in turn up to `last`, and the work that they took.
fn play_forward(state: &ClusterState, backlog: &Backlog, last: Option<&GangKey>) -> (Vec<(GangKey, Estimate)>, usize) {
    let (timeline, turns) = (state.timeline(), backlog.turns(state.ledger()));
    let mut forecasts = Forecasts::new(state, &timeline, &turns);
    let mut estimates = Vec::new();
    for rank in &turns {
        estimates.push((rank.key.clone(), forecasts.book(backlog, rank)));
        if last == Some(&rank.key) {
            break;
        }
    }
    (estimates, forecasts.likely.work + forecasts.cautious.map_or(0, |forecast| forecast.work))
}

struct Forecasts<'a> {
    state: &'a ClusterState,
    likely: Forecast<'a>,
    /// Absent if nothing is guessed, since it would then be the same.
    cautious: Option<Forecast<'a>>,
}

impl<'a> Forecasts<'a> {
    fn new(state: &'a ClusterState, timeline: &Timeline, turns: &[Rank]) -> Self {
        let has_guesses = !timeline.guesses.is_empty() || turns.iter().any(|it| it.runtime.learned().is_some());
        let forecast = |outlook| Forecast::new(state.ledger(), timeline, outlook);
        match has_guesses {
            true => Self { state, likely: forecast(Outlook::Likely), cautious: Some(forecast(Outlook::Cautious)) },
            false => Self { state, likely: forecast(Outlook::Declared), cautious: None },
        }
    }

    fn book(&mut self, backlog: &Backlog, rank: &Rank) -> Estimate {
        let (state, gang) = (self.state, self.state.gang(&rank.key));
        if let Some(nomination) = &gang.run.nomination {
            return Estimate::AfterExit(nomination.expected.max(state.now()), nomination.description.clone());
        }
        if gang.run.wait.provisioning.as_ref().is_some_and(|stage| stage.awaits_nodes())
            && !backlog.is_eventually_schedulable(rank)
        {
            return Estimate::AwaitsNodes;
        }
        let can_ever_start = match &gang.reason {
            Some(Reason::Quota(excess)) if excess.asked > excess.limit => return Estimate::OverLimit,
            Some(
                Reason::Quota(_)
                | Reason::MinResources { .. }
                | Reason::RoomHeld
                | Reason::Evicting(_)
                | Reason::QuotaReserved { .. },
            ) => true,
            Some(Reason::SearchLimit { .. }) => return Estimate::Unplanned,
            Some(Reason::NoRoom(shortfall) | Reason::Queued { shortfall, .. })
                if self.awaits_a_booking(rank, shortfall) =>
            {
                true
            }
            _ => backlog.is_eventually_schedulable(rank),
        };
        if !can_ever_start {
            return Estimate::NeverFits;
        }
        if self.cautious.is_none() && self.likely.is_out_of_steps() {
            return Estimate::TooFarBack;
        }
        if !self.likely.sees_an_end() {
            return Estimate::Undeclared;
        }
        let Some(need) = state.quorum(&rank.key).current_need() else { return Estimate::Undeclared };
        let learned = if rank.key.is_stand_in() { state.learned_length(&rank.key) } else { rank.runtime.learned() };
        let choices = need.into_choices(state, &rank.key, &Map::default());
        let waiting = choices.iter().map(|need| Waiting {
            pods: need.pods.iter().take(need.count.max(1)).map(|pod| &**pod).collect(),
            queue: &rank.queue,
            user: &rank.user,
            length: learned.or(gang.effective.max_runtime.map(Expected::exactly)),
            is_learned: learned.is_some(),
            lacks_room: matches!(&gang.reason, Some(Reason::NoRoom(_))),
            packings: need.packings(state),
            domain: need
                .topology
                .required
                .as_ref()
                .map(|label| (label, need.anchors.iter().find_map(|id| state.ledger().node(*id).label(label)))),
        });
        let waiting: Vec<Waiting> = waiting.collect();
        let likely = self.likely.book(&waiting);
        let cautious = self.cautious.as_mut().map_or(likely.clone(), |forecast| forecast.book(&waiting));
        match (likely, cautious) {
            (Ok(Found { overdue: Some(pod), .. }), _) => Estimate::Overdue(self.describe(&pod)),
            (Ok(likely), Ok(cautious)) if likely.is_learned || cautious.is_learned || cautious.at > likely.at => {
                let margin = if rank.work > 0 { MARGIN_BY_WORK } else { MARGIN };
                let wait = cautious.at.max(likely.at) - state.now();
                let cautious = limits::after(state.now(), wait * margin);
                Estimate::At(Start { likely: likely.at, cautious, is_learned: true })
            }
            (Ok(likely), Ok(_)) => Estimate::At(Start::declared(likely.at)),
            (Err(Estimate::NeverFits), _) if matches!(gang.reason, Some(Reason::Quota(_))) => Estimate::QuotaTaken,
            (Err(unknown), _) | (_, Err(unknown)) => unknown,
        }
    }

    /// Whether a gang may have been refused a reservation only because nodes that it can use are booked.
    fn awaits_a_booking(&self, rank: &Rank, shortfall: &Shortfall) -> bool {
        let (state, ledger) = (self.state, self.state.ledger());
        let is_by_rule = !matches!(shortfall.rule, None | Some(FilterFailure::Booked(_) | FilterFailure::Reserved));
        let first = || state.gang(&rank.key).pending().iter().min().map(|uid| &state.pod(uid).info.shape);
        if !ledger.has_bookings() || shortfall.never_fits || is_by_rule {
            return false;
        }
        let mut booked = ledger.bookings().flat_map(|it| it.nodes.iter()).inspect(|_| ledger.meter().scan(1));
        first().is_some_and(|shape| booked.any(|node| ledger.node(*node).admits(shape)))
    }

    fn describe(&self, uid: &Uid) -> Text {
        match self.state.find_planned_pod(uid).map(|pod| (pod.gang(), &pod.info.id)) {
            Some((Some(key), _)) => format!("gang {key}").into(),
            Some((None, pod)) => format!("pod {pod}").into(),
            None => "a claim".into(),
        }
    }
}
