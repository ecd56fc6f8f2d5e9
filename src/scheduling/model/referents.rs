//! Other projects' objects that their gangs refer to, and without which those gangs cannot be read.

use super::Text;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ReferentKey {
    Topology(Text),
    HyperNode(Text),
    /// By namespace and name.
    Workload(Text, Text),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Referent {
    /// KAI's: each name of a level, and the key of its node label.
    Topology(Vec<(Text, Text)>),
    /// Volcano's.
    HyperNode(Tier),
    /// Kubernetes 1.35's: each of its pod groups, and the quorum of those that are gangs.
    Workload(Vec<(Text, Result<Option<u32>, Text>)>),
}

/// What a HyperNode says of its tier.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tier {
    pub number: i64,
    pub name: Option<Text>,
    /// The key of the node label whose value tells its nodes from the tier's others.
    pub label: Option<Text>,
}

/// A level of topology that a spec names in another project's way.
#[derive(Clone, Debug, PartialEq)]
pub struct Level {
    /// What the spec has in the place of a node label's key.
    pub placeholder: Text,
    /// Where it is written.
    pub field: Text,
    pub name: LevelName,
}

#[derive(Clone, Debug, PartialEq)]
pub enum LevelName {
    InTopology { topology: Text, level: Text },
    TierUpTo(i64),
    TierNamed(Text),
    LowestTier,
}
