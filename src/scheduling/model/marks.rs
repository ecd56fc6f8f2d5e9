//! What a Binding records on a member. It is there exactly when the pod is bound, and nothing changes it afterwards.

use std::fmt;
use std::str::FromStr;

use chrono::TimeDelta;

use super::{Resources, Shared, Text, Time, Uid};

/// Which attempt of which PodGroup bound a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    pub group: Uid,
    /// When the attempt began, in milliseconds since 1970. It rises from one attempt to the next.
    pub attempt: i64,
    /// Absent on a pod that a release without this record bound.
    pub admitted: Option<Shared<Admitted>>,
}

/// What a gang was admitted as: what its members are charged to, and what it was promised.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Admitted {
    /// The API group and the name of its PodGroup.
    pub api: &'static str,
    pub name: Text,
    pub queue: Text,
    /// Its `minMember`, and what the members that made up that quorum request together.
    pub quorum: usize,
    pub requests: Resources,
    /// Its priority and its age in the queue.
    pub priority: i32,
    pub waiting_since: Time,
    /// When it first had enough members, if all of those have since been made again, as for another priority class.
    pub ready_since: Option<Time>,
    /// When it took its room. The declared run time counts from here, also for members that join later.
    pub started: Time,
    /// When members that bind alone took up the work again, after all others had ended. That begins another run.
    pub resumed: Option<Time>,
    pub max_runtime: Option<TimeDelta>,
    /// It started in reserved room, on condition that it leaves in time.
    pub backfilled: bool,
    /// Some member has a controller that keeps it running.
    pub long_running: bool,
}

impl Admitted {
    /// When the wait for a run began, given when its oldest member was created. An evicted gang keeps its age in the
    /// queue, but its new pods have not waited for that long.
    pub fn submitted(&self, oldest: Time) -> Time {
        self.waiting_since.max(self.ready_since.filter(|_| self.resumed.is_none()).unwrap_or(oldest))
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.group.0, self.attempt)
    }
}

impl FromStr for Stamp {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (group, attempt) = text.split_once('/').ok_or(())?;
        let attempt = attempt.parse().ok().filter(|attempt| (0..1 << 46).contains(attempt)).ok_or(())?;
        Ok(Self { group: group.into(), attempt, admitted: None })
    }
}
