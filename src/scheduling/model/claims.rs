//! The claims that a pod names, and without which it cannot start.

use std::fmt;

use super::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClaimKind {
    PersistentVolumeClaim,
    ResourceClaim,
    ResourceClaimTemplate,
}

/// A claim within some namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimRef {
    pub kind: ClaimKind,
    pub name: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimState {
    Usable,
    Missing,
    Terminating,
    /// Its volume has gone.
    Lost,
}

impl fmt::Display for ClaimRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

impl fmt::Display for ClaimState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Usable => "exists",
            Self::Missing => "does not exist",
            Self::Terminating => "is being deleted",
            Self::Lost => "has lost its volume",
        })
    }
}
