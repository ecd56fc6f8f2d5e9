//! The PodGroup that Muster makes for a gang which is declared by annotations alone.

use crate::scheduling::messages::Effect;
use crate::scheduling::model::{GangKey, GroupDraft, GroupInfo, Time};
use crate::scheduling::outbox::REWRITE;

/// Should these all be deleted and take the PodGroup with them, the remaining members declare it again.
const MOST_OWNERS: usize = 1024;

#[derive(Default)]
pub struct ImplicitGroup {
    /// What the members' annotations call for, until a PodGroup exists that matches.
    wanted: Option<GroupDraft>,
    /// The creation time of the newest member whose annotations were followed.
    newest_declarer: Option<Time>,
    /// Before this, the last request to create, change or delete the PodGroup is not repeated.
    retry_at: Option<Time>,
}

impl ImplicitGroup {
    /// Whether the PodGroup is about to be created or changed.
    pub fn is_wanted(&self) -> bool {
        self.wanted.is_some()
    }

    pub fn retry_at(&self) -> Option<Time> {
        self.retry_at
    }

    /// The watch has shown a change to the PodGroup, so the next request need not wait.
    pub(super) fn group_changed(&mut self) {
        self.retry_at = None;
    }

    /// Adds what one member declares. The newest member's declaration wins, as in a rolling update.
    pub(super) fn declare(&mut self, mut draft: GroupDraft, created: Time, group: Option<&GroupInfo>) {
        if let Some(known) = self.wanted.take().or_else(|| group?.implicit.clone()) {
            draft.owners.extend(known.owners);
            draft.owners.sort();
            draft.owners.dedup_by(|one, other| one.uid == other.uid);
            draft.owners.truncate(MOST_OWNERS);
            if self.newest_declarer > Some(created) {
                draft = GroupDraft { owners: draft.owners, ..known };
            }
        }
        self.newest_declarer = self.newest_declarer.max(Some(created));
        self.wanted = Some(draft);
    }

    /// The request that creates, changes or deletes the PodGroup, if one is due. It is repeated until the watch shows it.
    pub(super) fn next_request(
        &mut self,
        key: &GangKey,
        group: Option<&GroupInfo>,
        has_members: bool,
        now: Time,
    ) -> Option<Effect> {
        let existing = group.map(|group| group.uid.clone());
        let implicit = group.and_then(|group| group.implicit.as_ref());
        // A PodGroup that a user wrote is never changed.
        if !has_members || existing.is_some() && (implicit.is_none() || implicit == self.wanted.as_ref()) {
            self.wanted = None;
        }
        let request = match (&self.wanted, existing) {
            (Some(draft), existing) => Effect::Declare { gang: key.clone(), existing, draft: draft.clone() },
            (None, Some(uid)) if !has_members && implicit.is_some_and(|draft| draft.owners.is_empty()) => {
                Effect::Retire { gang: key.clone(), uid }
            }
            _ => {
                self.retry_at = None;
                return None;
            }
        };
        if self.retry_at.is_some_and(|at| now < at) {
            return None;
        }
        self.retry_at = Some(now + REWRITE);
        Some(request)
    }
}
