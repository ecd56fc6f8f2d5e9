//! YuniKorn's task groups. Their minimums count room and not pods, so every member is one that may come later.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::members;
use crate::api::layout::{LaterMembers, Layout};
use crate::api::limits::{LATER_SETS, LATER_TIMEOUT, NAME, NESTING};
use crate::api::names::{LATER_MEMBERS_TIMEOUT, POD_GROUP_API};
use crate::api::quantity::WrittenQuantity;
use crate::api::template::PodTemplate;
use crate::decode::declaration::{Key, object_name, with_layout};
use crate::decode::hints::extras;
use crate::decode::meta::Meta;
use crate::json;
use crate::scheduling::model::{DEFAULT_QUEUE, Declaration};

/// Pod annotations.
pub const TASK_GROUP: &str = "yunikorn.apache.org/task-group-name";
pub const TASK_GROUPS: &str = "yunikorn.apache.org/task-groups";
pub const PARAMETERS: &str = "yunikorn.apache.org/schedulingPolicyParameters";
pub const APP_ID: &str = "yunikorn.apache.org/app-id";
pub const QUEUE: &str = "yunikorn.apache.org/queue";

/// In YuniKorn's order.
const APPLICATION: [Key; 4] =
    [Key::Label(APP_ID), Key::Annotation(APP_ID), Key::Label("applicationId"), Key::Label("spark-app-selector")];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskGroup {
    name: String,
    min_member: i32,
    min_resource: BTreeMap<String, WrittenQuantity>,
    labels: Option<BTreeMap<String, String>>,
    node_selector: Option<Value>,
    tolerations: Option<Value>,
    affinity: Option<Value>,
    topology_spread_constraints: Option<Value>,
}

/// A pod without the list joins the gang that another has declared.
pub fn declaration(meta: &Meta) -> Result<Option<Declaration>, String> {
    let listed = meta.annotations.get(TASK_GROUPS);
    let own = match (meta.annotations.get(TASK_GROUP), listed) {
        (Some(own), _) => own,
        (None, Some(_)) => return Err(format!("{TASK_GROUPS} needs {TASK_GROUP}, to say which of them the pod is in")),
        (None, None) => return Ok(None),
    };
    let application = APPLICATION.into_iter().find_map(|key| key.read(meta));
    let application = application.ok_or_else(|| format!("{TASK_GROUP} needs {APP_ID} or the label applicationId"))?;
    NAME.check("the application's id", application.len())?;
    let group = Some((POD_GROUP_API, object_name(application)));
    let mut declared = Declaration { group, extras: extras(meta)?, ..Declaration::default() };
    if let Some(seconds) = timeout(meta)? {
        declared.extras.hints.entry(LATER_MEMBERS_TIMEOUT).or_insert_with(|| format!("{seconds}s").into());
    }
    let Some(listed) = listed else { return Ok(Some(declared)) };
    let later_members = task_groups(listed)?;
    if later_members.iter().all(|group| group.name != own) {
        return Err(format!("{TASK_GROUP}: {own:?} is not in {TASK_GROUPS}"));
    }
    let total = members(TASK_GROUPS, later_members.iter().map(|group| group.count).fold(0, i32::saturating_add))?;
    with_layout(TASK_GROUPS, declared, total as u32, Layout { later_members, ..Layout::default() }).map(Some)
}

/// In seconds, and no longer than Muster keeps room. Zero stands for the default.
fn timeout(meta: &Meta) -> Result<Option<usize>, String> {
    const KEY: &str = "placeholderTimeoutInSeconds";
    let mut pairs =
        meta.annotations.get(PARAMETERS).unwrap_or_default().split(' ').filter_map(|pair| pair.split_once('='));
    let Some((_, text)) = pairs.find(|(name, _)| *name == KEY) else { return Ok(None) };
    let seconds: usize = text.parse().map_err(|_| format!("{PARAMETERS}: {KEY}: {text:?} is not a whole number"))?;
    Ok((seconds > 0).then_some(seconds.min(LATER_TIMEOUT.most * 3600)))
}

fn task_groups(text: &str) -> Result<Vec<LaterMembers>, String> {
    let list =
        json::parse_to_depth(text, NESTING.most).map_err(|error| format!("{TASK_GROUPS} is not JSON: {error}"))?;
    let groups: Vec<TaskGroup> =
        serde_path_to_error::deserialize(&list).map_err(|error| match error.path().iter().len() {
            0 => format!("{TASK_GROUPS}: {}", error.inner()),
            _ => format!("{TASK_GROUPS}{}: {}", error.path(), error.inner()),
        })?;
    LATER_SETS.check(TASK_GROUPS, groups.len())?;
    groups
        .into_iter()
        .enumerate()
        .map(|(index, group)| group.later_members(&format!("{TASK_GROUPS}[{index}]")))
        .collect()
}

impl TaskGroup {
    /// The template is YuniKorn's placeholder pod.
    fn later_members(self, field: &str) -> Result<LaterMembers, String> {
        if self.min_member < 1 {
            return Err(format!("{field}.minMember: {} is not at least 1", self.min_member));
        }
        for (name, amount) in &self.min_resource {
            amount.parse().map_err(|fault| format!("{field}.minResource[{name}]: {fault}"))?;
        }
        let mut spec = json!({
            "containers": [{"name": "placeholder", "resources": {"requests": self.min_resource}}],
            "nodeSelector": self.node_selector, "tolerations": self.tolerations, "affinity": self.affinity,
            "topologySpreadConstraints": self.topology_spread_constraints,
        });
        json::remove_nulls(&mut spec);
        let mut template = json!({"spec": spec});
        if let Some(labels) = self.labels.filter(|labels| !labels.is_empty()) {
            template["metadata"] = json!({"labels": labels});
        }
        Ok(LaterMembers {
            match_labels: [(TASK_GROUP.to_owned(), self.name.clone())].into(),
            name: self.name,
            count: self.min_member,
            template: PodTemplate(template),
            ..LaterMembers::default()
        })
    }
}

/// The last name in the path of a task group member's queue, as in `root.team.batch`.
pub fn queue<'m>(meta: &'m Meta) -> Option<&'m str> {
    meta.annotations.get(TASK_GROUP)?;
    let path =
        [Key::Label(QUEUE), Key::Annotation(QUEUE), Key::Label("queue")].into_iter().find_map(|key| key.read(meta))?;
    path.rsplit('.').next().filter(|name| !["", DEFAULT_QUEUE].contains(name))
}
