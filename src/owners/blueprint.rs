//! What an owner makes, in terms that all kinds share, and the PodGroup's layout that follows from it.

use serde_json::Value;

use super::fields::Labels;
use super::template::{add_labels, essentials};
use crate::api::layout::{LaterMembers, Layout, Part};
use crate::api::names;
use crate::api::template::PodTemplate;
use crate::json;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blueprint {
    /// A pod is of the first whose labels it has.
    pub roles: Vec<Role>,
    /// What the operator puts on all its pods.
    pub labels: Labels,
    /// Keys of pod labels. Each combination of their values is a gang of its own.
    pub gang_keys: Vec<String>,
    pub attempts: Attempts,
    /// Where the object states one that is below its size.
    pub quorum: Option<u32>,
}

/// What tells the pods of one attempt from those of the one before.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Attempts {
    /// Nothing: pods are replaced one by one.
    #[default]
    None,
    Labels(Vec<String>),
    /// The UID of the pod that owns the others, and these labels.
    Lead(Vec<String>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Role {
    pub name: String,
    pub labels: Labels,
    pub template: Value,
    /// Metadata between the owner's and the template's, whose queue and hints count too.
    pub metadata: Value,
    /// How many pods each replica needs.
    pub size: u32,
    pub replicas: Option<Replicas>,
    /// How many more pods it has at the start, or for a role with replicas how many more of those.
    pub optional: u32,
    /// How many pods of each replica exist before any member is bound, if not all do.
    pub at_first: Option<u32>,
    /// Roles of different stages never wait for room together. Each stage is a gang.
    pub stage: usize,
    /// The key of a node label. Each replica has one value of it to itself.
    pub exclusive: Option<String>,
    pub maker: Maker,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Replicas {
    /// The key of the pod label that tells them apart.
    pub key: &'static str,
    pub count: u32,
    /// Some releases of the operator do not set that label.
    pub may_be_unlabelled: bool,
}

/// What controls a role's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Maker {
    #[default]
    Owner,
    /// One for each replica.
    Job,
    /// The pod of the first role.
    Lead,
}

impl Role {
    pub fn replica_count(&self) -> u32 {
        self.replicas.as_ref().map_or(1, |replicas| replicas.count)
    }

    pub fn needed(&self) -> u32 {
        self.size.saturating_mul(self.replica_count())
    }

    pub fn is_late(&self) -> bool {
        self.needed() > 0 && self.at_first.is_some_and(|at_first| at_first < self.size)
    }

    /// The same pods, as one replica.
    pub fn flattened(&self) -> Self {
        Self { size: self.needed(), replicas: None, ..self.clone() }
    }

    pub fn part(&self) -> Part {
        Part {
            name: self.name.clone(),
            replica_keys: self.replicas.iter().map(|replicas| replicas.key.to_owned()).collect(),
            min_member: Some(self.size as i32),
            min_replicas: self.replicas.as_ref().map(|replicas| replicas.count as i32),
            require_topology: self.exclusive.clone(),
            exclusive: self.exclusive.is_some(),
            ..Part::default()
        }
    }

    /// `shared` is the blueprint's labels.
    pub fn later_members(&self, shared: &Labels) -> LaterMembers {
        let mut template = essentials(&self.template);
        json::remove(&mut template["metadata"], "annotations");
        json::remove(&mut template["spec"], "schedulerName");
        add_labels(&mut template, shared);
        add_labels(&mut template, &super::fields::labels([(names::ROLE, &self.name)]));
        LaterMembers {
            name: self.name.clone(),
            match_labels: self.labels.clone(),
            count: self.size as i32,
            min_created: self.at_first.filter(|count| *count > 0).map(|count| count as i32),
            replica_key: self.replicas.as_ref().map(|replicas| replicas.key.to_owned()),
            replicas: self.replicas.as_ref().map(|replicas| replicas.count as i32),
            template: PodTemplate(template),
        }
    }
}

impl Blueprint {
    pub fn stages(&self) -> usize {
        self.roles.iter().map(|role| role.stage + 1).max().unwrap_or(0)
    }

    pub fn roles_of(&self, stage: usize) -> impl Iterator<Item = &Role> + Clone {
        self.roles.iter().filter(move |role| role.stage == stage)
    }

    /// The size and the layout of one stage's gang.
    pub fn layout(&self, stage: usize) -> (u32, Layout) {
        let roles = self.roles_of(stage);
        let size = roles.clone().map(Role::needed).fold(0, u32::saturating_add);
        let later = roles.clone().filter(|role| role.is_late()).map(|role| role.later_members(&self.labels));
        let layout =
            Layout { parts: roles.map(Role::part).collect(), later_members: later.collect(), ..Layout::default() };
        match self.quorum.filter(|quorum| (1..size).contains(quorum) && layout.later_members.is_empty()) {
            Some(quorum) => (quorum, layout.without_minimums()),
            None => (size, layout),
        }
    }
}
