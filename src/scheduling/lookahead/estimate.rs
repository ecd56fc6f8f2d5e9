//! When a waiting gang is expected to start, or why nobody can say.

use std::fmt;

use crate::scheduling::model::{Start, Text, Time};

#[derive(Clone, Debug, PartialEq)]
pub enum Estimate {
    At(Start),
    /// When these victims' grace periods end.
    AfterExit(Time, Text),
    /// It could start now, had this work kept to its declared run time.
    Overdue(Text),
    /// It waits for work of whose run time nothing is known.
    Undeclared,
    /// No amount of waiting makes room for it.
    NeverFits,
    /// It asks for more than a limit of its queue allows.
    OverLimit,
    /// It waits for quota, and the end of the work that will end does not give it both that and room.
    QuotaTaken,
    /// Only new nodes can, and an autoscaler has been asked for them.
    AwaitsNodes,
    TooFarBack,
    /// The search for its place was cut short.
    Unplanned,
}

impl Estimate {
    pub fn start(&self) -> Option<Start> {
        match self {
            Self::At(start) => Some(*start),
            Self::AfterExit(time, _) => Some(Start::declared(*time)),
            _ => None,
        }
    }

    /// The likely time.
    pub fn time(&self) -> Option<Time> {
        self.start().map(|start| start.likely)
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::At(_) | Self::AfterExit(..) => "Estimated",
            Self::Overdue(_) => "RunTimeExceeded",
            Self::Undeclared => "RunTimesUnknown",
            Self::NeverFits | Self::OverLimit | Self::QuotaTaken => "NeverFits",
            Self::AwaitsNodes => "Provisioning",
            Self::TooFarBack => "TooFarBack",
            Self::Unplanned => "SearchLimitReached",
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::At(start) if start.is_learned => "from run times learned from earlier runs",
            Self::At(_) => "from the declared run times of the work ahead of it",
            Self::AfterExit(_, victims) => return write!(f, "it waits for the grace period of {victims}"),
            Self::Overdue(work) => return write!(f, "it waits for {work}, which has outlived its declared time"),
            Self::Undeclared => "work ahead of it has no muster.dev/max-runtime, or has outlived it",
            Self::NeverFits => "the nodes could not take it even if every job on them ended",
            Self::OverLimit => "it asks for more than the limit allows, so waiting will not start it",
            Self::QuotaTaken => "the end of the jobs that run would not free enough quota and room for it",
            Self::AwaitsNodes => "it starts when the autoscaler has added its nodes",
            Self::TooFarBack => "too many gangs are ahead of it to play the queue that far",
            Self::Unplanned => "the search for its place was cut short",
        })
    }
}
