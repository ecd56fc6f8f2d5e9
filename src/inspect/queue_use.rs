//! What each queue uses, as its status says, beside what it is promised and limited to.
//!
//! The status needs no right beyond listing Queues, and covers the namespaces that the user may not read.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use crate::api::queue::OVER_LIMIT;
use crate::json::{items, text};
use crate::k8s::conditions;
use crate::scheduling::model::{Quota, spell};
use crate::scheduling::queues::Queue;
use crate::snapshot::Object;

pub type Amounts = BTreeMap<String, String>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueUse {
    pub name: String,
    pub parent: Option<String>,
    pub used: Amounts,
    /// As its spec has it.
    pub guaranteed: Amounts,
    /// With what follows from its children and its flavors.
    pub guaranteed_in_force: Amounts,
    pub limit: Amounts,
    /// Its own. That of a queue above it applies too.
    pub max_priority: Option<i64>,
    pub flavors: BTreeMap<String, FlavorUse>,
    /// Those who use most, of `user_count`.
    pub users: Vec<UserUse>,
    pub user_count: u64,
    pub per_user_limit: Amounts,
    pub waiting_pods: u64,
    pub running_pods: u64,
    pub waiting_members: u64,
    /// Which limits its use is above.
    pub over_limit: Option<String>,
}

#[derive(Serialize)]
pub struct FlavorUse {
    pub used: Amounts,
    /// In force.
    pub guaranteed: Amounts,
    pub limit: Amounts,
}

#[derive(Serialize)]
pub struct UserUse {
    pub name: String,
    pub used: Amounts,
}

impl QueueUse {
    /// `known` is the core's reading of it, for the guarantees that a status does not give.
    pub fn of(object: &Object, known: Option<&Queue>) -> Self {
        let queue = object.value();
        let (spec, status) = (&queue["spec"], &queue["status"]);
        let mut names: BTreeSet<&str> = [spec, status].into_iter().flat_map(|part| keys(&part["flavors"])).collect();
        names.extend(known.into_iter().flat_map(|it| it.guaranteed_by_flavor.keys()).map(|name| &**name));
        let flavors = names.into_iter().map(|name| {
            let (written, owed) = (&status["flavors"][name], known.and_then(|it| it.guaranteed_by_flavor.get(name)));
            let (used, limit) = (amounts(&written["used"]), amounts(&spec["flavors"][name]["limit"]));
            (name.to_owned(), FlavorUse { used, guaranteed: in_force(written, owed), limit })
        });
        let user = |it: &Value| UserUse { name: text(&it["name"]).to_owned(), used: amounts(&it["used"]) };
        let (count, over) = (|key: &str| status[key].as_u64().unwrap_or(0), conditions::find(status, OVER_LIMIT));
        Self {
            name: object.name.clone(),
            parent: spec["parent"].as_str().map(Into::into),
            used: amounts(&status["used"]),
            guaranteed: amounts(&spec["guaranteed"]),
            guaranteed_in_force: in_force(status, known.map(|it| &it.guaranteed)),
            limit: amounts(&spec["limit"]),
            max_priority: spec["maxPriority"].as_i64(),
            flavors: flavors.collect(),
            users: items(&status["users"]).iter().map(user).collect(),
            user_count: count("userCount"),
            per_user_limit: amounts(&spec["perUserLimit"]),
            waiting_pods: count("waitingPods"),
            running_pods: count("runningPods"),
            waiting_members: count("waitingMembers"),
            over_limit: (over["status"] == "True").then(|| text(&over["message"]).to_owned()),
        }
    }
}

fn keys(map: &Value) -> impl Iterator<Item = &str> {
    map.as_object().into_iter().flatten().map(|(key, _)| &**key)
}

fn in_force(status: &Value, known: Option<&Quota>) -> Amounts {
    if status["guaranteed"].is_object() {
        return amounts(&status["guaranteed"]);
    }
    known.into_iter().flatten().map(|(name, amount)| (name.to_string(), spell(name, *amount))).collect()
}

fn amounts(written: &Value) -> Amounts {
    let spelled = |amount: &Value| amount.as_str().map_or_else(|| amount.to_string(), Into::into);
    written.as_object().into_iter().flatten().map(|(name, amount)| (name.clone(), spelled(amount))).collect()
}
