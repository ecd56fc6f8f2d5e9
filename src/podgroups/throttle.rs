//! Which waiting pods get their reason as an event, because no filter reply has carried it.

use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

use crate::scheduling::Reason;
use crate::scheduling::model::{Map, PodRef, Set, Uid};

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

/// By gang, or by pod for those that wait alone.
pub struct EventThrottle<K>(Map<K, LastEvent>);

impl<K> Default for EventThrottle<K> {
    fn default() -> Self {
        Self(Map::default())
    }
}

impl<K: Clone + Eq + Hash> EventThrottle<K> {
    /// Which of the `untold` pods to tell now, or when to ask again.
    pub fn due<'v>(
        &mut self,
        key: &K,
        reason: Option<&Reason>,
        untold: &'v [PodRef],
        now: Instant,
    ) -> Result<Vec<&'v PodRef>, Instant> {
        // `Starting` gets no event: it lasts milliseconds, and a start that fails has a reason of its own.
        let Some(reason) = reason.filter(|it| !matches!(it, Reason::Starting { .. })) else {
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
        let due = untold.iter().filter(|pod| !last.pods.contains(&pod.uid)).collect();
        last.pods = untold.iter().map(|pod| pod.uid.clone()).collect();
        Ok(due)
    }

    pub fn forget(&mut self, key: &K) {
        self.0.remove(key);
    }

    pub fn retain(&mut self, keeps: impl Fn(&K) -> bool) {
        self.0.retain(|key, _| keeps(key));
    }
}
