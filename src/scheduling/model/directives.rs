//! What the labels and annotations of a pod or a workload ask of Muster, whether or not they declare a gang.

use std::collections::BTreeMap;

use super::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Directives {
    pub queue: Option<QueueName>,
    /// Those of [`crate::api::names::HINTS`] that have a valid value.
    pub hints: BTreeMap<&'static str, Text>,
    pub holds: bool,
    /// A sentence for each `muster.dev/` key that has no effect as it is written.
    pub ignored: Vec<Text>,
    /// The first of those that is about a hint which confines a gang. No derived gang starts without that.
    pub fault: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueueName {
    pub name: Text,
    /// It is in another project's key, so it counts only if there is such a Queue.
    pub is_optional: bool,
}
