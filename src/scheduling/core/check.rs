//! The core's own invariants, for tests to check after every step.

use super::Core;
use super::pods::SeatState;
use crate::scheduling::gang::Standing;

impl Core {
    /// Panics if the indexes disagree with each other, or a gang holds what it should not.
    pub fn check(&self) {
        self.ledger.check();
        for (uid, pod) in &self.pods {
            let name = &pod.info.id;
            if let Some(key) = pod.gang() {
                assert_eq!(self.gangs[key].members().get(uid), Some(&pod.standing()), "{name} is misfiled");
            }
            assert!(pod.call.is_none() || pod.seat.is_some(), "{name} has an open call and no seat");
            if let Some(seat) = &pod.seat {
                assert_eq!(self.ledger.allocation(uid).map(|it| it.node), Some(seat.node), "{name} has no hold");
                assert!(seat.state != SeatState::Held || self.is_slot(uid), "{name} is held outside an attempt");
            }
        }
        self.check_crowd();
        assert!(
            self.unsteered.iter().all(|turn| self.turn_of(&turn.1) == *turn),
            "an attempt that has ended is listed"
        );
        let mut queued = 0;
        for (key, gang) in &self.gangs {
            assert!(gang.members().keys().all(|uid| self.pods[uid].gang() == Some(key)), "{key} has a stranger");
            assert!(gang.rank.is_none() || gang.run.attempt.is_none(), "{key} waits and holds");
            queued += usize::from(gang.rank.is_some());
            for (_, pod) in self.slots(key) {
                assert!(pod.seat.is_some(), "{key} has a slot without a seat");
                assert!(!matches!(pod.standing(), Standing::Bound | Standing::Running), "{key} holds for a bound pod");
            }
        }
        assert_eq!(queued, self.backlog.count());
        assert!(self.binds_in_flight <= self.settings.bind_concurrency);
    }
}
