//! Workloads that make no pods, because they are suspended or have ended.

use std::fmt;

use super::{GangKey, Labels, Owner, Phase, Text, Time};
use crate::api::gang_run::{FAILED, SUCCEEDED};
use crate::api::names::{KUEUE_QUEUE, QUEUE};

#[derive(Clone, Debug, PartialEq)]
pub struct Standstill {
    pub workload: Owner,
    pub namespace: Text,
    pub created: Time,
    /// Those that name a queue.
    pub labels: Labels,
    /// The gang that it or its template names.
    pub gang: Option<GangKey>,
    /// Absent while it is only suspended.
    pub ending: Option<Ending>,
}

impl Standstill {
    pub fn labels<'a>(value_of: impl Fn(&str) -> Option<&'a str>) -> Labels {
        [QUEUE, KUEUE_QUEUE].into_iter().filter_map(|key| Some((key, value_of(key)?))).collect()
    }
}

/// How a workload has ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    /// `Finished` or `Failed`.
    pub phase: Phase,
    pub cause: Option<Text>,
}

impl Ending {
    /// As a GangRun spells it.
    pub fn outcome(&self) -> &'static str {
        if self.phase == Phase::Failed { FAILED } else { SUCCEEDED }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the workload has {}", self.outcome().to_lowercase())?;
        self.cause.iter().try_for_each(|cause| write!(f, ": {cause}"))
    }
}
