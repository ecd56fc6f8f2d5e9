//! What must happen before a gang is tried again.

use super::LaneKey;
use crate::scheduling::model::Amount;
use crate::scheduling::queues::Limit;

#[derive(Clone)]
pub enum Awaits {
    /// Nothing: try it in this pass.
    Nothing,
    /// Room for this many pods of this shape.
    Room(LaneKey, usize),
    /// This much under a limit.
    Quota(Limit, Amount),
    /// The same, beside what collects there for an earlier gang.
    SpareQuota(Limit, Amount),
    /// Any one of several of those three, for a gang that has a choice of flavors.
    Any(Vec<Awaits>),
    /// Anything that makes room anywhere.
    Change,
    /// A call of [`super::Backlog::release`], whatever happens until then.
    Release,
}

impl Awaits {
    pub fn any(mut parts: Vec<Self>) -> Self {
        match parts.len() {
            1 => parts.remove(0),
            _ if parts.iter().any(|part| matches!(part, Self::Change)) => Self::Change,
            _ => Self::Any(parts),
        }
    }

    pub fn parts(&self) -> &[Self] {
        if let Self::Any(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    pub fn rooms(&self) -> impl Iterator<Item = (&LaneKey, usize)> {
        self.parts().iter().filter_map(|part| if let Self::Room(key, room) = part { Some((key, *room)) } else { None })
    }
}
