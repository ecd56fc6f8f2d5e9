//! Which waiting pods get their gang's reason as an event, because no filter reply has carried it.

use std::time::Duration;

use tokio::time::Instant;

use crate::scheduling::model::{GangKey, Map, PodRef, Set, Uid};
use crate::scheduling::{GangView, Reason};

/// The first wait before the same reason is told again with new numbers. It doubles, up to [`LONGEST`].
const SHORTEST: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(600);

struct Told {
    code: &'static str,
    message: String,
    pods: Set<Uid>,
    quiet_until: Instant,
    spacing: Duration,
}

#[derive(Default)]
pub struct Telling(Map<GangKey, Told>);

impl Telling {
    /// The pods to tell now, or when to ask again.
    pub fn due<'v>(&mut self, key: &GangKey, view: &'v GangView, now: Instant) -> Result<Vec<&'v PodRef>, Instant> {
        // Starting is over in milliseconds, or ends in a reason of its own.
        let Some(reason) = view.reason.as_ref().filter(|it| !matches!(it, Reason::Starting { .. }) && view.waiting > 0)
        else {
            self.forget(key);
            return Ok(Vec::new());
        };
        let (code, message) = (reason.code(), reason.to_string());
        let fresh = |spacing| Told {
            code,
            message: message.clone(),
            pods: Set::default(),
            quiet_until: now + spacing,
            spacing,
        };
        let told = self.0.entry(key.clone()).or_insert_with(|| fresh(SHORTEST));
        if told.code != code {
            *told = fresh(SHORTEST);
        } else if told.message != message {
            if now < told.quiet_until {
                return Err(told.quiet_until);
            }
            *told = fresh((told.spacing * 2).min(LONGEST));
        }
        let due = view.untold.iter().filter(|pod| !told.pods.contains(&pod.uid)).collect();
        told.pods = view.untold.iter().map(|pod| pod.uid.clone()).collect();
        Ok(due)
    }

    pub fn forget(&mut self, key: &GangKey) {
        self.0.remove(key);
    }
}
