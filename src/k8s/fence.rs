//! The deadline until which a leader may write.

use std::sync::{Arc, Mutex, MutexGuard};

use tokio::time::Instant;

/// The elector moves it on, and the client checks it. Each term has its own, and one that has lapsed stays so: a write
/// that it has stopped is then always made up for by a new term, which starts from what the cluster holds.
#[derive(Clone)]
pub struct Fence(Arc<Mutex<Instant>>);

impl Fence {
    pub(super) fn new(until: Instant) -> Self {
        Self(Arc::new(Mutex::new(until)))
    }

    /// It is checked before each write, since a paused process runs no timer.
    pub fn holds(&self) -> bool {
        self.until().is_some()
    }

    /// The deadline, while it is ahead.
    pub(super) fn until(&self) -> Option<Instant> {
        let until = self.lock();
        (Instant::now() < *until).then_some(*until)
    }

    pub(super) fn extend(&self, later: Instant) {
        let mut until = self.lock();
        if Instant::now() < *until {
            *until = later;
        }
    }

    /// Stops the term's writes.
    pub fn revoke(&self) {
        *self.lock() = Instant::now();
    }

    fn lock(&self) -> MutexGuard<'_, Instant> {
        self.0.lock().expect("a panic ends the process")
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_renewal_that_comes_too_late_does_not_revive_a_fence() {
        let fence = Fence::new(Instant::now());
        fence.extend(Instant::now() + Duration::from_secs(60));
        assert!(!fence.holds());
    }
}
