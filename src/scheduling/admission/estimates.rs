//! When each waiting gang is expected to start.

use chrono::TimeDelta;

use crate::scheduling::backlog::{Backlog, Rank};
use crate::scheduling::lookahead::{Estimate, Forecast, Waiting};
use crate::scheduling::model::{GangKey, Time};
use crate::scheduling::outbox::{Outbox, Timer};
use crate::scheduling::reason::Reason;
use crate::scheduling::state::ClusterState;

/// The steps that one forecast may take, and the pause after it per step taken.
const BUDGET: usize = 250_000;
const PAUSE: TimeDelta = TimeDelta::microseconds(8);

/// An estimate is kept until it is out by this much and by a tenth of the wait.
const SLACK: TimeDelta = TimeDelta::seconds(30);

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
        let now = state.now();
        self.not_before = now + PAUSE * work as i32;
        // A time that has come and gone is put right, though nothing else has changed.
        let first = estimates.iter().filter_map(|(_, estimate)| estimate.time()).min();
        out.set_timer(Timer::Forecast, first.map(|first| first + SLACK * 2));
        for (key, new) in estimates {
            let old = &mut state.wait_mut(&key).estimate;
            let is_close_enough = match (*old, new) {
                (Some(Estimate::At(old)), Estimate::At(new)) => (new - old).abs() <= SLACK.max((new - now) / 10),
                (old, new) => old == Some(new),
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
    let mut forecast = Forecast::new(state.ledger(), state.now());
    let mut estimates = Vec::new();
    for rank in backlog.turns(state.ledger()) {
        estimates.push((rank.key.clone(), book(state, backlog, &mut forecast, &rank)));
        if last == Some(&rank.key) {
            break;
        }
    }
    (estimates, forecast.work)
}

fn book(state: &ClusterState, backlog: &Backlog, forecast: &mut Forecast, rank: &Rank) -> Estimate {
    let gang = state.gang(&rank.key);
    if let Some(nomination) = &gang.run.nomination {
        return Estimate::At(nomination.expected.max(state.now()));
    }
    let can_ever_start = match &gang.reason {
        Some(Reason::Quota(excess)) => excess.asked <= excess.limit,
        Some(Reason::MinResources { .. } | Reason::RoomHeld | Reason::Evicting(_)) => true,
        _ => backlog.is_eventually_schedulable(rank),
    };
    if !can_ever_start {
        return Estimate::NeverFits;
    }
    if forecast.work > BUDGET {
        return Estimate::TooFarBack;
    }
    if !forecast.sees_an_end() {
        return Estimate::Undeclared;
    }
    let Some(need) = state.quorum(&rank.key).current_need() else { return Estimate::Undeclared };
    let anchor = |label| need.anchors.iter().find_map(|id| state.ledger().node(*id).label(label));
    forecast.book(&Waiting {
        pods: need.pods.iter().take(need.count.max(1)).map(|pod| &**pod).collect(),
        queue: &rank.queue,
        length: gang.terms.max_runtime,
        domain: need.topology.required.as_ref().map(|label| (label, anchor(label))),
    })
}
