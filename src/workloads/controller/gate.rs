//! Whether a gang's pods are created behind the scheduling gate. The core decides, and removes the gate itself.

use std::collections::BTreeMap;

use super::Context;
use super::memo::{Memo, Size, size};
use crate::api::names;
use crate::scheduling::model::{Declaration, Extras, PodInfo};
use crate::workloads::adapter::Slot;

/// A name that no PodGroup can have.
const PART: &str = "/part";

/// Whether the gang that needs these pods is known to lack room or quota.
///
/// The core takes a pod's siblings to be like it, which a master's are not. So it is asked about the pods of each size
/// as a gang of their own: if they cannot start, neither can the whole.
pub fn is_blocked(context: &Context, memo: &Memo, slots: &[Slot], queue: Option<&str>) -> bool {
    let mut counts: BTreeMap<Size, u32> = BTreeMap::new();
    for slot in slots {
        *counts.entry(size(slot)).or_default() += 1;
    }
    let mut parts: Vec<(PodInfo, u32)> = Vec::new();
    for (size, count) in counts {
        let Some(pod) = ours(memo, &size) else { return false };
        match parts.iter_mut().find(|(other, _)| other.shape == pod.shape) {
            Some((_, total)) => *total += count,
            None => parts.push((pod.clone(), count)),
        }
    }
    parts.into_iter().any(|(mut pod, count)| {
        pod.declared = Some(Box::new(Declaration {
            group: Some((names::POD_GROUP_API, PART.into())),
            min_member: Some(count),
            extras: Extras { queue: queue.map(Into::into), ..Extras::default() },
            ..Declaration::default()
        }));
        context.core.with(|core, _| core.should_gate(&pod))
    })
}

/// Nobody would remove the gate of another scheduler's pod.
pub fn are_ours(memo: &Memo, slots: &[Slot]) -> bool {
    slots.iter().all(|slot| ours(memo, &size(slot)).is_some())
}

fn ours<'a>(memo: &'a Memo, size: &Size) -> Option<&'a PodInfo> {
    memo.admitted.get(size)?.ours.as_ref()
}
