//! A gang's parts and replicas, as `explain` and `what-if` give them.

use serde::Serialize;

use super::replay::Replay;
use crate::scheduling::PartView;
use crate::scheduling::model::GangKey;

/// The fields are those of [`PartView`].
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PartStatus {
    pub name: String,
    pub replica: Option<String>,
    pub min_member: usize,
    pub bound: usize,
    pub waiting: usize,
    pub topology: Vec<String>,
    pub domains: Vec<String>,
}

pub fn of_gang(replay: &Replay, key: &GangKey) -> Vec<PartStatus> {
    let status = |PartView { name, replica, min_member, bound, waiting, rules, domains }| {
        let replica = Some(replica).filter(|replica: &String| !replica.is_empty());
        PartStatus { name: format!("{name}"), replica, min_member, bound, waiting, topology: rules, domains }
    };
    replay.core().views().parts(key).into_iter().map(status).collect()
}
