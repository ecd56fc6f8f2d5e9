//! The rules that the core is given. Each is worked out once for an object, so that a pod costs only a look-up.

use std::any::Any;
use std::sync::Arc;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::blueprint::{Attempts, Blueprint, Role};
use super::fields::Labels;
use crate::api::layout::Layout;
use crate::api::limits::MEMBERS;
use crate::api::names;
use crate::decode;
use crate::json::{non_empty, text};
use crate::scheduling::model::{DerivedGang, Extras, GangRule, GroupDraft, Owner, PodInfo, Text, Uid};

/// For an object that cannot be read as its kind. Its pods wait, and are told why.
#[derive(Debug, PartialEq)]
pub struct Faulty(pub Text);

impl GangRule for Faulty {
    fn gang_of(&self, _: &PodInfo, _: &Uid) -> Result<Option<DerivedGang>, Text> {
        Err(self.0.clone())
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// All the pods are one gang, with no roles.
#[derive(Debug, PartialEq)]
pub struct Whole {
    name: Text,
    quorum: u32,
}

impl Whole {
    pub fn new(owner: &Owner, quorum: u32) -> Self {
        Self { name: gang_name(&owner.name, &owner.uid.0), quorum }
    }
}

impl GangRule for Whole {
    fn gang_of(&self, _: &PodInfo, _: &Uid) -> Result<Option<DerivedGang>, Text> {
        MEMBERS.check("the size of the pod's Job", self.quorum as usize)?;
        Ok(Some(DerivedGang { name: self.name.clone(), min_member: self.quorum, ..DerivedGang::default() }))
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ByRoles {
    uid: String,
    roles: Vec<Membership>,
    stages: Vec<Stage>,
    gang_keys: Vec<String>,
    attempts: Attempts,
}

/// Which pods are of one role.
#[derive(Clone, Debug, PartialEq)]
struct Membership {
    role: Text,
    labels: Labels,
    stage: usize,
    /// The key of its replicas, if its pods may lack that.
    doubtful_key: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
struct Stage {
    /// The owner's name, and where there are several stages that of the first role.
    stem: String,
    gang: DerivedGang,
    /// For pods that do not say which replica they are of.
    unlabelled: Option<Arc<Layout>>,
}

impl ByRoles {
    pub fn new(object: &Value, blueprint: &Blueprint) -> Result<Self, String> {
        Self::with_layout(object, blueprint, |stage| blueprint.layout(stage))
    }

    pub fn with_layout(
        object: &Value,
        blueprint: &Blueprint,
        layout: impl Fn(usize) -> (u32, Layout),
    ) -> Result<Self, String> {
        let doubtful_key = |role: &Role| role.replicas.as_ref().filter(|it| it.may_be_unlabelled).map(|it| it.key);
        let stage = |index: usize| {
            let (min_member, layout) = layout(index);
            let roles = blueprint.roles_of(index);
            let name = text(&object["metadata"]["name"]);
            let suffix = roles.clone().next().filter(|_| blueprint.stages() > 1).map(|role| format!("-{}", role.name));
            let others = blueprint.roles.iter().filter(|role| role.stage != index);
            let metadata = roles.clone().flat_map(|role| [&role.template["metadata"], &role.metadata]);
            let gang = DerivedGang {
                min_member,
                extras: add_extras(Extras::default(), metadata)?,
                other_roles: others.map(|role| role.name.as_str().into()).collect(),
                overrules_forms: !layout.later_members.is_empty() || blueprint.stages() > 1,
                layout: Some(Arc::new(layout)),
                ..DerivedGang::default()
            };
            check(object, &gang)?;
            let unlabelled = roles.clone().any(|role| doubtful_key(role).is_some()).then(|| {
                let flat = Blueprint { roles: roles.map(Role::flattened).collect(), ..blueprint.clone() };
                Arc::new(flat.layout(index).1)
            });
            Ok::<_, String>(Stage { stem: format!("{name}{}", suffix.unwrap_or_default()), gang, unlabelled })
        };
        // The pods of such a template are in that group, and the others would wait for them for ever.
        let names_a_group = |role: &Role| {
            let maps = [&role.template["metadata"], &role.metadata].map(|it| [&it["labels"], &it["annotations"]]);
            maps.as_flattened().iter().any(|map| non_empty(&map[names::GROUP]).is_some())
        };
        let is_derived = !blueprint.roles.iter().any(names_a_group);
        let roles = blueprint.roles.iter().filter(|_| is_derived).map(|role| Membership {
            role: role.name.as_str().into(),
            labels: role.labels.clone(),
            stage: role.stage,
            doubtful_key: doubtful_key(role),
        });
        Ok(Self {
            uid: text(&object["metadata"]["uid"]).to_owned(),
            roles: roles.collect(),
            stages: (0..blueprint.stages()).map(stage).collect::<Result<_, _>>()?,
            gang_keys: blueprint.gang_keys.clone(),
            attempts: blueprint.attempts.clone(),
        })
    }
}

impl GangRule for ByRoles {
    fn gang_of(&self, pod: &PodInfo, lead: &Uid) -> Result<Option<DerivedGang>, Text> {
        let label = |key: &str| pod.labels.get(key).map_or("", |value| &**value);
        let is_its = |role: &&Membership| role.labels.iter().all(|(key, value)| label(key).eq_ignore_ascii_case(value));
        let Some(role) = self.roles.iter().find(is_its) else { return Ok(None) };
        let Stage { stem, gang, unlabelled } = &self.stages[role.stage];
        if gang.min_member == 0 {
            return Ok(None);
        }
        let values = |keys: &[String]| keys.iter().map(|key| format!("-{}", label(key))).collect::<String>();
        let which = values(&self.gang_keys);
        let series = format!("{}/{}{which}", self.uid, role.stage);
        let attempt = match &self.attempts {
            Attempts::None => None,
            Attempts::Labels(keys) => Some(values(keys)),
            Attempts::Lead(keys) => Some(format!("{}{}", lead.0, values(keys))),
        };
        let is_unlabelled = role.doubtful_key.is_some_and(|key| label(key).is_empty());
        Ok(Some(DerivedGang {
            name: gang_name(&format!("{stem}{which}"), &format!("{series}/{}", attempt.as_deref().unwrap_or(""))),
            role: Some(role.role.clone()),
            layout: if is_unlabelled { unlabelled.clone() } else { gang.layout.clone() },
            series: (attempt.is_some() || !which.is_empty()).then(|| series.into()),
            is_tentative: unlabelled.is_some() && role.doubtful_key.is_none(),
            ..gang.clone()
        }))
    }

    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// Adds the queue and the hints in this metadata. The first to say something wins.
fn add_extras<'a>(mut extras: Extras, metadata: impl IntoIterator<Item = &'a Value>) -> Result<Extras, String> {
    for directives in metadata.into_iter().filter(|it| it.is_object()).filter_map(decode::directives_in) {
        if let Some(fault) = &directives.fault {
            return Err(fault.to_string());
        }
        extras.fill_from(&directives);
    }
    Ok(extras)
}

/// Whether the PodGroup would be valid, with the owner's own hints.
fn check(object: &Value, gang: &DerivedGang) -> Result<(), String> {
    let mut extras = add_extras(gang.extras.clone(), [&object["metadata"]])?;
    gang.drop_other_roles(&mut extras);
    let draft =
        GroupDraft { min_member: gang.min_member.max(1), layout: gang.layout.clone(), owners: Vec::new(), extras };
    decode::implicit_spec(&draft).map(drop).map_err(|fault| format!("its PodGroup would be invalid: {fault}"))
}

/// It fits in a label, and ends in a hash of `identity`, so that no name is used again.
fn gang_name(stem: &str, identity: &str) -> Text {
    let safe = stem.chars().map(|it| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' });
    let stem: String = safe.take(54).collect();
    let name = format!("{}-{}", stem.trim_matches('-'), hex::encode(&Sha256::digest(identity)[..4]));
    name.trim_start_matches('-').into()
}
