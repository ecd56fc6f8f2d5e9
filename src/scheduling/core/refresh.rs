//! Keeping what waiting gangs are told up to date: their reasons, their positions and their start times.

use chrono::TimeDelta;

use super::{Core, Timer};
use crate::scheduling::Reason;
use crate::scheduling::backlog::Rank;
use crate::scheduling::model::GangKey;
use crate::scheduling::outlook::{Estimate, Forecast, Waiting};

/// How stale a waiting gang's numbers and position may be.
const REFRESH: TimeDelta = TimeDelta::seconds(1);

/// The nodes and pods that one refresh may scan, so that it never keeps the lock for long.
const REFRESH_BUDGET: usize = 100_000;

/// The steps that one forecast may take, and the pause after it per step taken.
const FORECAST_BUDGET: usize = 250_000;
const FORECAST_PAUSE: TimeDelta = TimeDelta::microseconds(8);

/// An estimate is kept until it is out by this much and by a tenth of the wait.
const ESTIMATE_SLACK: TimeDelta = TimeDelta::seconds(30);

impl Core {
    pub(super) fn refresh_soon(&mut self) {
        if self.backlog.count() > 0 && self.settings.refresh {
            self.refresh_overtaken = self.refresh_cursor.is_some();
            self.timers.ensure(Timer::Refresh, self.now + REFRESH);
        }
    }

    /// Plans the waiting gangs again, for their reasons. It also starts any that a change to other pods has let in,
    /// and lets those that can now evict do so.
    pub(super) fn refresh(&mut self) {
        let cursor = self.refresh_cursor.take();
        let ranks: Vec<Rank> = self.backlog.after(cursor.as_ref()).filter(|_| !self.stale).cloned().collect();
        self.effort = 0;
        for rank in ranks {
            if self.gangs.get(&rank.key).is_none_or(|gang| gang.rank.as_ref() != Some(&rank)) {
                continue;
            }
            self.try_start(&rank.key);
            self.decide();
            if self.effort > REFRESH_BUDGET {
                self.refresh_cursor = Some(rank);
                self.timers.set(Timer::Refresh, Some(self.now + REFRESH / 10));
                break;
            }
        }
        if self.refresh_cursor.is_none() && std::mem::take(&mut self.refresh_overtaken) {
            self.refresh_soon();
        }
        self.update_reservation();
        self.decide();
        let turns = self.backlog.turns(&self.ledger);
        self.number_the_queue(&turns);
        self.lift_foremost_gates(&turns);
        self.timers.set(Timer::Forecast, Some(self.now.max(self.next_forecast)));
    }

    /// Positions beyond the first ten move only by a quarter or more, so a moving queue does not rewrite every status.
    fn number_the_queue(&mut self, turns: &[Rank]) {
        for (rank, position) in turns.iter().zip(1u32..) {
            let slack = if position > 10 { position / 4 } else { 0 };
            let run = &mut self.gang_mut(&rank.key).run;
            if run.position.is_none_or(|old| old.abs_diff(position) > slack) {
                run.position = Some(position);
                self.changed.insert(rank.key.clone());
            }
        }
    }

    pub(super) fn publish_estimates(&mut self) {
        let (estimates, work) = self.play_forward(None);
        let now = self.now;
        self.next_forecast = now + FORECAST_PAUSE * work as i32;
        let mut first = None;
        for (key, new) in estimates {
            let old = &mut self.gang_mut(&key).run.estimate;
            let close_enough = match (*old, new) {
                (Some(Estimate::At(old)), Estimate::At(new)) => {
                    (new - old).abs() <= ESTIMATE_SLACK.max((new - now) / 10)
                }
                (old, new) => old == Some(new),
            };
            if !close_enough {
                *old = Some(new);
                self.changed.insert(key);
            }
            first = first.into_iter().chain(new.time()).min();
        }
        // A time that has come and gone is put right, though nothing else has changed.
        self.timers.set(Timer::Forecast, first.map(|first| first + ESTIMATE_SLACK * 2));
    }

    /// A waiting gang's start as things stand, undamped.
    pub fn estimate(&self, key: &GangKey) -> Option<Estimate> {
        self.play_forward(Some(key)).0.pop().filter(|(last, _)| last == key).map(|(_, estimate)| estimate)
    }

    /// Each waiting gang's estimate, in turn up to `last`, and the work that they took.
    fn play_forward(&self, last: Option<&GangKey>) -> (Vec<(GangKey, Estimate)>, usize) {
        let mut forecast = Forecast::new(&self.ledger, self.now);
        let mut estimates = Vec::new();
        for rank in self.backlog.turns(&self.ledger) {
            let gang = &self.gangs[&rank.key];
            let possible = match &gang.reason {
                Some(Reason::Quota(excess)) => excess.asked <= excess.limit,
                Some(Reason::MinResources { .. } | Reason::RoomHeld | Reason::Evicting(_)) => true,
                _ => self.backlog.is_hopeful(&rank),
            };
            let need = || self.need(gang, gang.spec()?).ok()?;
            let estimate = if let Some(claim) = &gang.run.claim {
                Estimate::At(claim.expected.max(self.now))
            } else if !possible {
                Estimate::NeverFits
            } else if forecast.work > FORECAST_BUDGET {
                Estimate::TooFarBack
            } else if let Some(need) = forecast.sees_an_end().then(need).flatten() {
                let anchor = |label| need.anchors.iter().find_map(|id| self.ledger.node(*id).label(label));
                forecast.book(&Waiting {
                    pods: need.pods.iter().take(need.count.max(1)).map(|pod| &**pod).collect(),
                    queue: &rank.queue,
                    length: gang.charter.max_runtime,
                    domain: need.topology.required.as_ref().map(|label| (label, anchor(label))),
                })
            } else {
                Estimate::Undeclared
            };
            let done = last == Some(&rank.key);
            estimates.push((rank.key, estimate));
            if done {
                break;
            }
        }
        (estimates, forecast.work)
    }
}
