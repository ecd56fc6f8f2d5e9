//! The projects that define a kind for a gang, and reading any of them into the core's one type.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::directives::ignored_keys;
use super::forms::{grove, kai, native, volcano};
use super::hints::{extras, hold, with_extras};
use super::meta::{Meta, untyped};
use super::{podgroup_spec, podgroup_status};
use crate::api::layout::Layout;
use crate::api::limits::brief;
use crate::api::{names, resources};
use crate::k8s::Resource;
use crate::scheduling::model::{Ending, GangKey, GangSpec, GroupDraft, GroupInfo, Owner, Phase, Stored, Text, Uid};

pub struct Dialect {
    pub resource: Resource,
    pub(crate) project: Project,
    read_spec: fn(&Value) -> Result<GangSpec, String>,
    read_status: fn(&Value) -> Stored,
    /// What the spec asks for in vain.
    ignored: fn(&Value) -> Vec<String>,
}

/// Whose PodGroup it is. `podgroups::status` writes a status in that project's form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Project {
    Muster,
    Coscheduling,
    EarlyCoscheduling,
    Volcano,
    Kai,
    Grove,
    /// With the type of its condition.
    Kubernetes(&'static str),
}

/// Of those that share an API group, a server has only one.
pub static DIALECTS: [Dialect; 8] = [
    Dialect {
        resource: resources::POD_GROUP,
        project: Project::Muster,
        read_spec: podgroup_spec::own,
        read_status: podgroup_status::own,
        ignored: |_| Vec::new(),
    },
    Dialect {
        resource: resources::COSCHEDULING_POD_GROUP,
        project: Project::Coscheduling,
        read_spec: podgroup_spec::coscheduling,
        read_status: podgroup_status::coscheduling,
        ignored: |_| Vec::new(),
    },
    Dialect {
        resource: resources::EARLY_COSCHEDULING_POD_GROUP,
        project: Project::EarlyCoscheduling,
        read_spec: podgroup_spec::coscheduling,
        read_status: podgroup_status::early_coscheduling,
        ignored: |_| Vec::new(),
    },
    Dialect {
        resource: resources::VOLCANO_POD_GROUP,
        project: Project::Volcano,
        read_spec: volcano::spec,
        read_status: podgroup_status::volcano,
        ignored: volcano::ignored,
    },
    Dialect {
        resource: resources::KAI_POD_GROUP,
        project: Project::Kai,
        read_spec: kai::spec,
        read_status: podgroup_status::by_conditions,
        ignored: kai::ignored,
    },
    Dialect {
        resource: resources::POD_GANG,
        project: Project::Grove,
        read_spec: grove::spec,
        read_status: podgroup_status::by_conditions,
        ignored: |_| Vec::new(),
    },
    Dialect {
        resource: resources::NATIVE_POD_GROUP,
        project: Project::Kubernetes("PodGroupInitiallyScheduled"),
        read_spec: native::spec,
        read_status: podgroup_status::by_conditions,
        ignored: native::ignored,
    },
    Dialect {
        resource: resources::EARLY_NATIVE_POD_GROUP,
        project: Project::Kubernetes("PodGroupScheduled"),
        read_spec: native::spec,
        read_status: podgroup_status::by_conditions,
        ignored: native::ignored,
    },
];

/// A PodGroup's status as the API server has it, and what is needed to write it.
#[derive(Clone)]
pub struct LiveStatus {
    pub(crate) dialect: &'static Dialect,
    pub(crate) uid: Uid,
    pub(crate) resource_version: String,
    pub(crate) status: Value,
    /// It is labelled as Muster's to schedule.
    pub(crate) managed: bool,
}

/// Spec and status stay untyped here, so that a wrong type in either is a fault of this one group.
#[derive(Deserialize)]
struct Raw<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    #[serde(default, deserialize_with = "untyped")]
    spec: Value,
    #[serde(default, deserialize_with = "untyped")]
    status: Value,
}

/// As the engine has written it on the group of a workload.
fn ending(meta: &Meta) -> Option<Ending> {
    let phase = match meta.annotations.get(names::OUTCOME)? {
        "Succeeded" => Phase::Finished,
        "Failed" => Phase::Failed,
        _ => return None,
    };
    let record: Value = meta.annotations.get(names::RECORD).and_then(|it| it.parse().ok()).unwrap_or_default();
    let cause = record["outcome"]["message"].as_str().filter(|_| phase == Phase::Failed);
    Some(Ending { phase, cause: cause.map(|cause| brief(cause.to_owned()).into()) })
}

impl Dialect {
    pub(crate) fn of(key: &GangKey) -> &'static Self {
        Self::versions(key.api).next().expect("every gang key comes from a dialect")
    }

    /// The dialects of one API group.
    pub(crate) fn versions(api: &'static str) -> impl Iterator<Item = &'static Self> {
        DIALECTS.iter().filter(move |dialect| dialect.group() == api)
    }

    /// Its API group, which is the `api` of its gangs' keys.
    pub(crate) fn group(&self) -> &'static str {
        self.resource.group()
    }

    pub(crate) fn is_own(&self) -> bool {
        self.resource == resources::POD_GROUP
    }

    pub(crate) fn path(&self, key: &GangKey) -> String {
        self.resource.object(Some(&key.namespace), &key.name)
    }

    pub fn decode(&'static self, json: impl AsRef<[u8]>) -> serde_json::Result<(GroupInfo, LiveStatus)> {
        let Raw { metadata: meta, spec: written, status } = serde_json::from_slice(json.as_ref())?;
        let extras = extras(&meta);
        let spec = extras.clone().and_then(|extras| with_extras((self.read_spec)(&written)?, &extras));
        let spec = spec.and_then(|spec| Ok(GangSpec { is_held: hold(meta.annotations.get(names::HOLD))?, ..spec }));
        let implicit = (self.is_own() && meta.labels.get(names::IMPLICIT) == Some("true")).then(|| {
            let mut owners: Vec<Owner> = meta.owners().collect();
            owners.sort();
            let min_member = spec.as_ref().map_or(0, |spec| spec.min_member as u32);
            let layout = Layout::deserialize(&written).ok().filter(|it| *it != Layout::default()).map(Arc::new);
            GroupDraft { min_member, layout, owners, extras: extras.unwrap_or_default() }
        });
        let group = GroupInfo {
            key: GangKey { namespace: meta.namespace.clone(), name: meta.name.clone(), api: self.group() },
            uid: meta.uid.clone().into(),
            generation: meta.generation,
            created: meta.creation_timestamp,
            spec: spec.map_err(|fault| brief(fault).into()),
            outcome: ending(&meta),
            implicit,
            ignored: ignored_keys(&meta)
                .into_iter()
                .chain((self.ignored)(&written).into_iter().map(Text::from))
                .collect(),
            stored: (self.read_status)(&status),
        };
        let managed = meta.labels.get(names::MANAGED) == Some("true");
        let live = LiveStatus {
            dialect: self,
            uid: group.uid.clone(),
            resource_version: meta.resource_version,
            status,
            managed,
        };
        Ok((group, live))
    }
}
