//! Which waiting pods get their gang's reason as an event, because no filter reply has carried it.

use std::time::Duration;

use tokio::time::Instant;

use crate::scheduling::model::{GangKey, Map, PodRef, Set, Uid};
use crate::scheduling::{GangView, Reason};

/// The first wait before the same reason is told again with new numbers. It doubles, up to [`LONGEST`].
const SHORTEST: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(600);

struct LastEvent {
    code: &'static str,
    message: String,
    pods: Set<Uid>,
    quiet_until: Instant,
    spacing: Duration,
}

#[derive(Default)]
pub struct EventThrottle(Map<GangKey, LastEvent>);

impl EventThrottle {
    /// The pods to tell now, or when to ask again.
    pub fn due<'v>(&mut self, key: &GangKey, view: &'v GangView, now: Instant) -> Result<Vec<&'v PodRef>, Instant> {
        // `Starting` gets no event: it lasts milliseconds, and a start that fails has a reason of its own.
        let Some(reason) = view.reason.as_ref().filter(|it| !matches!(it, Reason::Starting { .. }) && view.waiting > 0)
        else {
            self.forget(key);
            return Ok(Vec::new());
        };
        let (code, message) = (reason.code(), reason.to_string());
        let fresh = |spacing| LastEvent {
            code,
            message: message.clone(),
            pods: Set::default(),
            quiet_until: now + spacing,
            spacing,
        };
        let last = self.0.entry(key.clone()).or_insert_with(|| fresh(SHORTEST));
        if last.code != code {
            *last = fresh(SHORTEST);
        } else if last.message != message {
            if now < last.quiet_until {
                return Err(last.quiet_until);
            }
            *last = fresh((last.spacing * 2).min(LONGEST));
        }
        let due = view.untold.iter().filter(|pod| !last.pods.contains(&pod.uid)).collect();
        last.pods = view.untold.iter().map(|pod| pod.uid.clone()).collect();
        Ok(due)
    }

    pub fn forget(&mut self, key: &GangKey) {
        self.0.remove(key);
    }
}
