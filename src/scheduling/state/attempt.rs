//! One attempt to start a gang, from taking its holds to its last bind.

use chrono::TimeDelta;

use super::turn::Ask;
use crate::scheduling::model::{Admitted, Set, Shared, Text, Time, Uid};

/// The first wait before members that kube-scheduler has not brought are woken again. It doubles each time.
pub const FIRST_RETRY: TimeDelta = TimeDelta::seconds(2);

/// Its members and its identity are the state's to keep. The binder moves the public fields on.
pub struct Attempt {
    id: i64,
    serial: u64,
    deadline: Time,
    unreserved_only: bool,
    /// The members with an assignment that are not yet bound.
    pub(super) members: Set<Uid>,
    /// The most members that it has had.
    pub(super) size: usize,
    /// The room that the gang's turn was for.
    pub(super) ask: Ask,
    /// What its Bindings record. It is fixed by the commit.
    pub(super) admitted: Option<Shared<Admitted>>,
    pub stage: Stage,
    /// The plan may no longer hold. Nothing more is sent until it has been checked.
    pub needs_replan: bool,
    /// The API server has refused a Binding for good.
    pub refusal: Option<Text>,
    /// When one of its members was last pinned to its node, by filter or by a nomination.
    pub last_pinned: Time,
    /// When to wake the members that kube-scheduler has not brought, and how long the wait before that is.
    pub retry_at: Time,
    pub retry_interval: TimeDelta,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// Waiting until every member is proved.
    Gathering,
    /// Waiting for the live PodGroup, asked for with this ticket.
    Confirming(u64),
    /// That read failed. It is made again at the next retry.
    Unconfirmed,
    Binding,
}

impl Attempt {
    pub(super) fn new(id: i64, serial: u64, now: Time, deadline: Time, unreserved_only: bool, ask: Ask) -> Self {
        Self {
            id,
            serial,
            deadline,
            unreserved_only,
            members: Set::default(),
            size: 0,
            ask,
            admitted: None,
            stage: Stage::Gathering,
            needs_replan: false,
            refusal: None,
            last_pinned: Time::default(),
            retry_at: now + FIRST_RETRY,
            retry_interval: FIRST_RETRY,
        }
    }

    /// What its members are stamped with.
    pub fn id(&self) -> i64 {
        self.id
    }

    /// Its place among the attempts of all gangs.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    pub fn deadline(&self) -> Time {
        self.deadline
    }

    /// Whether it began behind a reservation, and so stays out of reserved room.
    pub fn is_unreserved_only(&self) -> bool {
        self.unreserved_only
    }

    pub fn members(&self) -> &Set<Uid> {
        &self.members
    }

    /// What its Bindings record, once it has been committed.
    pub fn admitted(&self) -> Option<&Shared<Admitted>> {
        self.admitted.as_ref()
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn may_send(&self, now: Time) -> bool {
        self.stage == Stage::Binding && !self.needs_replan && self.refusal.is_none() && now < self.deadline
    }
}
