//! The members of a gang that do not exist yet, and the room that is kept for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::replay::Replay;
use crate::human::{counted, duration, some_of};
use crate::scheduling::Event;
use crate::scheduling::model::{GangKey, GroupInfo, PodInfo, Time};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LaterMembers {
    pub pods: usize,
    /// How many have room kept on each node. Empty until the gang starts.
    pub nodes: BTreeMap<String, usize>,
    pub kept_until: Option<Time>,
    /// Such as "3 later members (workers)".
    #[serde(skip)]
    whom: String,
    #[serde(skip)]
    timeout: String,
}

impl LaterMembers {
    /// Absent for a gang that lacks none.
    pub fn of(replay: &Replay, key: &GangKey) -> Option<Self> {
        let views = replay.core().views();
        let later = Some(views.later_members(key)).filter(|later| !later.is_empty())?;
        let (kept, spec) = (views.gang(key)?.kept, views.group_of(key)?.spec.as_ref().ok()?);
        let mut nodes = BTreeMap::new();
        later.iter().filter_map(|it| it.node).for_each(|node| *nodes.entry(node.to_string()).or_default() += 1);
        Some(Self {
            pods: later.len(),
            nodes,
            kept_until: kept.as_ref().map(|kept| kept.until),
            whom: kept.map_or_else(|| counted(later.len(), "later member"), |kept| kept.whom()),
            timeout: duration::compact(spec.later_members_timeout),
        })
    }

    /// For a gang that would start, or would wait.
    pub fn predict(&self) -> String {
        let Self { whom, timeout, .. } = self;
        match self.nodes.is_empty() {
            true => format!("it starts only with room and quota for {whom} too"),
            false => {
                let nodes = some_of(&Vec::from_iter(self.nodes.keys().cloned()));
                format!("room would be kept for {whom} on {nodes}, for {timeout} after each stage")
            }
        }
    }

    /// For a gang whose first stage is bound.
    pub fn explain_wait(&self) -> String {
        format!(
            "its controller creates them once the members so far are bound or ready; each stage has {}, and then those members are released",
            self.timeout
        )
    }
}

/// The members that lack a node, and the placeholders of those to come.
pub fn unplaced<'a>(replay: &'a Replay, key: &GangKey) -> Vec<&'a PodInfo> {
    let views = replay.core().views();
    let waiting = views.live_members(key).into_iter().filter(|pod| pod.node.is_none());
    waiting.chain(views.later_members(key).into_iter().map(|later| later.pod)).collect()
}

/// Adds to a step that changes a gang's members the same change to its templates. The step may amend its PodGroup too.
pub fn edit_templates(group: &GroupInfo, edit: impl Fn(&mut PodInfo), step: &mut Vec<Event>) {
    let amended = step.iter().find_map(|event| if let Event::Group(group) = event { Some(&**group) } else { None });
    let group = amended.unwrap_or(group);
    let Some(mut spec) = group.spec.as_ref().ok().filter(|spec| !spec.later_members.is_empty()).cloned() else {
        return;
    };
    for set in &mut spec.later_members {
        let template = Arc::make_mut(&mut set.template);
        let priority = template.priority;
        edit(template);
        // With no class of its own, it has the priority of the members that exist.
        set.priority_class.take_if(|_| template.priority != priority);
    }
    if group.spec.as_ref() != Ok(&spec) {
        let group = GroupInfo { spec: Ok(spec), implicit: None, ..group.clone() };
        step.push(Event::Group(Box::new(group)));
    }
}
