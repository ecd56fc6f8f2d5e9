//! The projects that define a kind named PodGroup, and reading any of them into the core's one type.

use serde::Deserialize;
use serde_json::Value;

use super::cache::Cached;
use super::{spec, status};
use crate::api::{names, resources};
use crate::cluster::decode::{self, Meta};
use crate::k8s::{Api, Resource};
use crate::scheduling::GangView;
use crate::scheduling::model::{GangKey, GangSpec, GroupDraft, GroupInfo, Owner, Phase, Stored, Time};

pub struct Dialect {
    pub resource: Resource,
    /// The name under which `--adopt` takes all its groups.
    pub(super) adoption: Option<Adoption>,
    read_spec: fn(&Value) -> Result<GangSpec, String>,
    stored: fn(&Value) -> Stored,
    /// The status fields that Muster writes, given the present status. `null` removes one.
    pub(super) status: fn(&GangView, &Value, Time) -> Value,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Adoption {
    Volcano,
}

pub static DIALECTS: [Dialect; 4] = [
    Dialect {
        resource: resources::POD_GROUP,
        adoption: None,
        read_spec: spec::own_spec,
        stored: status::own_stored,
        status: status::own,
    },
    Dialect {
        resource: resources::COSCHEDULING_POD_GROUP,
        adoption: None,
        read_spec: spec::coscheduling_spec,
        stored: status::coscheduling_stored,
        status: status::coscheduling,
    },
    Dialect {
        resource: resources::EARLY_COSCHEDULING_POD_GROUP,
        adoption: None,
        read_spec: spec::coscheduling_spec,
        stored: status::early_coscheduling_stored,
        status: status::early_coscheduling,
    },
    Dialect {
        resource: resources::VOLCANO_POD_GROUP,
        adoption: Some(Adoption::Volcano),
        read_spec: spec::volcano_spec,
        stored: status::volcano_stored,
        status: status::volcano,
    },
];

/// Spec and status stay untyped here, so that a wrong type in either is a fault of this one group.
#[derive(Deserialize)]
struct Raw<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl Dialect {
    pub fn of(key: &GangKey) -> &'static Self {
        DIALECTS.iter().find(|dialect| dialect.group() == key.api).expect("every gang key comes from a dialect")
    }

    /// Its API group, which is the `api` of its gangs' keys.
    pub fn group(&self) -> &'static str {
        self.resource.group()
    }

    pub fn is_own(&self) -> bool {
        self.resource == resources::POD_GROUP
    }

    pub fn path(&self, key: &GangKey) -> String {
        self.resource.object(Some(&key.namespace), &key.name)
    }

    /// The group as the API server has it now, or `None` if there is none.
    pub(crate) async fn read(api: &Api, what: &'static str, key: &GangKey) -> anyhow::Result<Option<GroupInfo>> {
        let dialect = Self::of(key);
        let Some(body) = api.get(what, &dialect.path(key)).await? else { return Ok(None) };
        Ok(Some(dialect.decode(body)?.0))
    }

    pub fn decode(&self, json: impl AsRef<[u8]>) -> serde_json::Result<(GroupInfo, Cached)> {
        let Raw { metadata: meta, spec: written, status } = serde_json::from_slice(json.as_ref())?;
        let extras = decode::extras(&meta);
        let spec = extras.clone().and_then(|extras| decode::with_extras((self.read_spec)(&written)?, &extras));
        let implicit = (self.is_own() && meta.labels.get(names::IMPLICIT) == Some("true")).then(|| {
            let mut owners: Vec<Owner> = meta.owners().collect();
            owners.sort();
            let min_member = spec.as_ref().map_or(0, |spec| spec.min_member as u32);
            GroupDraft { min_member, owners, extras: extras.unwrap_or_default() }
        });
        let group = GroupInfo {
            key: GangKey { namespace: meta.namespace.clone(), name: meta.name.clone(), api: self.group() },
            uid: meta.uid.clone().into(),
            generation: meta.generation,
            created: meta.creation_timestamp,
            spec: spec.map_err(Into::into),
            outcome: match meta.annotations.get(names::OUTCOME) {
                Some("Succeeded") => Some(Phase::Finished),
                Some("Failed") => Some(Phase::Failed),
                _ => None,
            },
            implicit,
            stored: (self.stored)(&status),
        };
        let managed = meta.labels.get(names::MANAGED) == Some("true");
        let cached = Cached { uid: group.uid.clone(), resource_version: meta.resource_version, status, managed };
        Ok((group, cached))
    }
}
