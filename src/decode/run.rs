//! What a GangRun says of how long like work runs, and of what its queue has used.

use std::hash::BuildHasher;

use serde::Deserialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use rustc_hash::FxBuildHasher;

use super::meta::Meta;
use crate::api::gang_run::{DELETED, FAILED, GangRunSpec, SUCCEEDED};
use crate::api::limits::{self, NAME, RESOURCES};
use crate::api::quantity::Quantity;
use crate::scheduling::Event;
use crate::scheduling::model::{Likeness, PastRun, PastUse, Resources, Text, amount_of, user_or_namespace};

/// Stands before the hash that a snapshot has in place of an image.
const HASHED_IMAGE: &str = "hash:";

pub struct Record {
    pub namespace: Text,
    pub name: Text,
    pub resource_version: String,
    /// Absent if it cannot be read.
    pub spec: Option<GangRunSpec>,
}

impl Record {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Raw<'a> {
            #[serde(borrow)]
            metadata: Meta<'a>,
            #[serde(borrow)]
            spec: Option<&'a RawValue>,
        }
        let Raw { metadata: Meta { namespace, name, resource_version, .. }, spec } = serde_json::from_str(json)?;
        Ok(Self {
            namespace,
            name,
            resource_version,
            spec: spec.and_then(|spec| serde_json::from_str(spec.get()).ok()),
        })
    }

    pub fn event(&self) -> Event {
        let past = self.spec.as_ref().and_then(|spec| past_run(&self.namespace, &self.name, spec));
        let used = self.spec.as_ref().and_then(|spec| past_use(&self.namespace, &self.name, spec));
        Event::Run(past.map(Box::new), used.map(Box::new))
    }
}

pub(super) fn record_id(namespace: &str, name: &str) -> u64 {
    FxBuildHasher.hash_one((namespace, name))
}

fn past_use(namespace: &Text, name: &Text, spec: &GangRunSpec) -> Option<PastUse> {
    let (from, to) = (limits::time(spec.start_time), limits::time(spec.end_time));
    let user = user_or_namespace(spec.user.as_deref(), namespace);
    let is_too_large =
        spec.resources.len().max(spec.resource_hours.len()) > RESOURCES.most || user.len() > limits::USER.most;
    if to < from || is_too_large || spec.queue.len() > NAME.most {
        return None;
    }
    let held = spec.resources.iter().filter_map(|(name, amount)| {
        Some((name.as_str().into(), amount_of(name, amount.parse().ok()?) as f64 * (to - from).as_seconds_f64()))
    });
    let seconds =
        if spec.resource_hours.is_empty() { held.collect() } else { PastUse::from_hours(&spec.resource_hours) };
    Some(PastUse { id: record_id(namespace, name), queue: spec.queue.as_str().into(), user, from, to, seconds })
}

/// Absent for a run that was cut short, or whose end was not seen.
pub fn past_run(namespace: &Text, name: &Text, spec: &GangRunSpec) -> Option<PastRun> {
    let (started, ended) = (limits::time(spec.start_time), limits::time(spec.end_time));
    let took_its_time = [SUCCEEDED, FAILED, DELETED].contains(&&*spec.outcome) && !spec.end_time_estimated;
    if !took_its_time || ended < started || spec.member_resources.len() > RESOURCES.most || name.len() > NAME.most {
        return None;
    }
    let largest = spec.member_resources.iter().map(|(name, it)| Some((&**name, it.parse::<Quantity>().ok()?)));
    let likeness = Likeness {
        namespace: namespace.clone(),
        user: spec.user.as_deref().map(Text::from),
        stem: spec.stem.as_str().into(),
        image: u64::from_str_radix(&spec.image_hash, 16).unwrap_or(0),
        queue: spec.queue.as_str().into(),
        quorum: spec.min_member.try_into().ok()?,
        largest: Resources::from_quantities(largest.collect::<Option<Vec<_>>>()?),
    };
    Some(PastRun { id: name.clone(), likeness, ended, length: limits::runtime(ended - started) })
}

/// The same in every release, since records hold it. A tag or digest is left out: new builds of a job are alike.
pub fn image_hash(image: &str) -> u64 {
    if let Some(hash) = image.strip_prefix(HASHED_IMAGE).and_then(|it| u64::from_str_radix(it, 16).ok()) {
        return hash;
    }
    let name = image.split('@').next().unwrap_or(image);
    let name = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name);
    let digest = Sha256::digest(name);
    if name.is_empty() { 0 } else { digest[..8].iter().fold(0, |hash, byte| hash << 8 | u64::from(*byte)) }
}

/// What a snapshot has in place of an image.
pub fn hidden_image(image: &str) -> String {
    format!("{HASHED_IMAGE}{:x}", image_hash(image))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_known_by_its_repository_also_in_a_snapshot() {
        let hash = image_hash("images.example:5000/train");
        for image in ["images.example:5000/train:v2", "images.example:5000/train:v3@sha256:00"] {
            assert_eq!([image_hash(image), image_hash(&hidden_image(image))], [hash; 2], "{image}");
        }
        assert_ne!(image_hash("images.example:5000/serve"), hash);
    }
}
