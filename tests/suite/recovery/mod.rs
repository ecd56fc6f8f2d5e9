//! Big jobs that lose their pods or their nodes, and gangs whose template is corrected while they wait.

mod restarts;
mod rollouts;

use muster::api::names::{GROUP, MIN_MEMBER};

use crate::gangs::steps::*;
use crate::harness::*;
use crate::quota::{merged, running, runs, workload};

/// The template of a gang that is declared by annotations.
fn member_of(group: &str, quorum: usize) -> PodBuilder {
    pod("").annotation(GROUP, group).annotation(MIN_MEMBER, &quorum.to_string())
}
