//! JSON from the API server, read straight into the core's types. Only the fields that decisions need are kept.

pub(crate) mod autoscalers;
mod booking;
mod claims;
mod constraints;
mod custom;
mod declaration;
mod devices;
mod directives;
mod exit;
mod flavor;
mod folded;
mod forms;
mod hints;
mod later_members;
#[cfg(test)]
mod limit_tests;
pub(crate) mod marks;
mod meta;
mod objects;
mod parts;
#[cfg(test)]
mod parts_tests;
mod pod;
mod pod_limits;
mod podgroup;
mod podgroup_spec;
mod podgroup_status;
#[cfg(test)]
mod podgroup_tests;
mod queue;
mod requests;
mod run;
#[cfg(test)]
mod tests;
mod volumes;

pub(crate) use booking::booking_spec;
pub use claims::{CLAIM_KINDS, claim};
pub(crate) use claims::{RESOURCE_CLAIM, claim_fields};
pub(crate) use custom::RawCustom;
pub(crate) use declaration::{Key, NATIVE_FIELDS, OWN_KEYS, SETTINGS, foreign_keys};
pub(crate) use directives::directives_in;
pub use flavor::flavor;
pub(crate) use flavor::flavor_spec;
pub(crate) use folded::FoldedUse;
pub use forms::REFERENT_KINDS;
pub(crate) use forms::{ReferentKind, grove};
pub(crate) use hints::{check_hint, with_extras};
pub(crate) use meta::Str;
pub(crate) use objects::node_with_facts;
pub use objects::{budget, namespace, node, priority_class, standstill, workload};
pub(crate) use parts::{read as read_parts, roles_named};
pub(crate) use pod::{POD_CLAIM_FIELDS, POD_FIELDS, check_pod_limits, pod_body};
pub use pod::{RawPod, pod};
pub use podgroup::DIALECTS;
pub(crate) use podgroup::{Dialect, LiveStatus, Project};
pub(crate) use podgroup_spec::implicit_spec;
pub use queue::queue;
pub(crate) use queue::queue_spec;
pub use run::Record;
pub(crate) use run::hidden_image;
#[cfg(test)]
pub(crate) use run::past_run;
