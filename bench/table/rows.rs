//! The targets, and the trial that each is read from.

use std::fmt;

use crate::site;
use Target::{Below, Faster, Nothing, OfCeiling, Within};

/// One piece of work, at its full size.
#[derive(Clone, Copy, PartialEq)]
pub enum Trial {
    /// The pods wait, and then the scheduler starts. `gang` is `None` for ordinary pods.
    Drain {
        nodes: usize,
        gang: Option<usize>,
        extra: Extra,
    },
    /// The scheduler runs, and the pods are created as fast as the API server takes them.
    Live,
    /// One gang at a time, with a pause between.
    OneGang {
        backlog: Option<Backlog>,
    },
    /// The core alone.
    Plan {
        gang: usize,
    },
    /// A job that loses a node.
    Restart,
    Memory,
    Idle,
    Churn,
}

/// What the pods of a drain have beyond their requests.
#[derive(Clone, Copy, PartialEq)]
pub enum Extra {
    None,
    /// One claim for them all.
    Volume,
    ClaimPerGang,
    ClaimPerMember,
    /// To the pods that they are submitted with, by host.
    AntiAffinity,
    /// A DRA claim in place of the extended resource.
    Device,
    Preference,
    ReplicaSet,
    /// A queue and a user of a site with flavors.
    Site,
}

/// Gangs that wait, and the queues that they are spread over. With none, they are in the default queue.
#[derive(Clone, Copy, PartialEq)]
pub struct Backlog {
    pub gangs: usize,
    pub queues: usize,
    /// [`Extra::Site`] or none.
    pub extra: Extra,
}

pub const BACKLOG: Backlog = Backlog { gangs: 250, queues: 0, extra: Extra::None };

impl Trial {
    /// The same work for a scheduler that knows no gangs, if there is any.
    pub fn baseline(self) -> Option<Self> {
        match self {
            Self::Drain { nodes, extra: Extra::Site, .. } => {
                Some(Self::Drain { nodes, gang: None, extra: Extra::None })
            }
            Self::Drain { nodes, extra, .. } => Some(Self::Drain { nodes, gang: None, extra }),
            Self::Live => Some(self),
            Self::OneGang { .. } => Some(Self::OneGang { backlog: None }),
            Self::Plan { .. } | Self::Restart | Self::Memory | Self::Idle | Self::Churn => None,
        }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Drain { nodes, gang, extra } => {
                let pods = gang.map_or_else(|| "single pods".to_owned(), |size| format!("gangs of {size}"));
                let extra = match extra {
                    Extra::None => "",
                    Extra::Volume => " with a volume",
                    Extra::ClaimPerGang => " with a CSI claim for each 8",
                    Extra::ClaimPerMember => " with a CSI claim each",
                    Extra::AntiAffinity => " with anti-affinity",
                    Extra::Device => " with a DRA claim each",
                    Extra::Preference => " with a preference",
                    Extra::ReplicaSet => " of ReplicaSets",
                    Extra::Site => " of a site",
                };
                write!(f, "drain {pods}{extra} on {nodes} nodes")
            }
            Self::Live => f.write_str("submit live"),
            Self::OneGang { backlog: None } => f.write_str("one gang"),
            Self::OneGang { backlog: Some(Backlog { queues: 0, .. }) } => f.write_str("one gang beside a backlog"),
            Self::OneGang { backlog: Some(Backlog { queues, .. }) } => write!(f, "one gang beside {queues} queues"),
            Self::Plan { gang } => write!(f, "plan a gang of {gang}"),
            Self::Restart => f.write_str("restart"),
            Self::Memory => f.write_str("memory"),
            Self::Idle => f.write_str("idle"),
            Self::Churn => f.write_str("churn"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    /// Stock's time over Muster's is at least this.
    Faster(f64),
    /// Muster's time over stock's is at most this.
    Within(f64),
    /// The ceiling's time over Muster's is at least this.
    OfCeiling(f64),
    Below(f64),
    Nothing,
}

pub struct Row {
    pub name: &'static str,
    pub trial: Trial,
    pub lines: &'static [Line],
}

/// One line of the table: its title, the figure that it shows, that figure's unit, and the target.
pub struct Line(pub &'static str, pub &'static str, pub &'static str, pub Target);

const fn drain(nodes: usize, gang: Option<usize>, extra: Extra) -> Trial {
    Trial::Drain { nodes, gang, extra }
}

const FROM_START: Line = Line("The same, from process start", "from_start_s", "s", Faster(1.5));

/// Rows with the same baseline are neighbours, so that it is measured once.
pub static ROWS: [Row; 23] = [
    Row {
        name: "drain-8",
        trial: drain(1000, Some(8), Extra::None),
        lines: &[
            Line("Drain 4,000 pods: 1,000 nodes, gangs of 8", "time_s", "s", Faster(2.0)),
            FROM_START,
            Line("The same, first bind to last, as a share of the ceiling", "time_s", "s", OfCeiling(0.85)),
        ],
    },
    Row {
        name: "drain-500",
        trial: drain(1000, Some(500), Extra::None),
        lines: &[Line("Drain 4,000 pods: 1,000 nodes, gangs of 500", "time_s", "s", Faster(2.5)), FROM_START],
    },
    Row {
        name: "site",
        trial: drain(1000, Some(8), Extra::Site),
        lines: &[Line("Drain 4,000 pods: gangs of 8 in 200 queues, on 4 flavors", "time_s", "s", Faster(2.0))],
    },
    Row {
        name: "ordinary",
        trial: drain(1000, None, Extra::None),
        lines: &[Line("Drain 4,000 ordinary pods: 1,000 nodes", "time_s", "s", Faster(0.8))],
    },
    Row {
        name: "drain-5000-nodes",
        trial: drain(5000, Some(8), Extra::None),
        lines: &[Line("Drain 4,000 pods: 5,000 nodes, gangs of 8", "time_s", "s", Faster(2.0)), FROM_START],
    },
    Row {
        name: "volume",
        trial: drain(1000, Some(8), Extra::Volume),
        lines: &[Line("Drain 4,000 pods with a volume: 1,000 nodes, gangs of 8", "time_s", "s", Faster(0.8))],
    },
    Row {
        name: "claim-per-gang",
        trial: drain(1000, Some(8), Extra::ClaimPerGang),
        lines: &[Line("Drain 4,000 pods: gangs of 8, a bound CSI claim for each gang", "time_s", "s", Faster(2.5))],
    },
    Row {
        name: "claim-per-member",
        trial: drain(1000, Some(8), Extra::ClaimPerMember),
        lines: &[Line("Drain 4,000 pods: gangs of 8, a bound CSI claim for each member", "time_s", "s", Faster(2.0))],
    },
    Row {
        name: "anti-affinity",
        trial: drain(1000, Some(8), Extra::AntiAffinity),
        lines: &[Line("Drain 4,000 pods: gangs of 8, required anti-affinity by host", "time_s", "s", Faster(2.5))],
    },
    Row {
        name: "dra",
        trial: drain(1000, Some(8), Extra::Device),
        lines: &[Line("Drain 4,000 pods: gangs of 8, a DRA claim for each member", "time_s", "s", Faster(1.0))],
    },
    Row {
        name: "replica-sets",
        trial: drain(1000, None, Extra::ReplicaSet),
        lines: &[Line("Drain 4,000 ordinary pods of ReplicaSets: 1,000 nodes", "time_s", "s", Faster(0.9))],
    },
    Row {
        name: "preference",
        trial: drain(1000, None, Extra::Preference),
        lines: &[Line("Drain 4,000 ordinary pods with a preference: 1,000 nodes", "time_s", "s", Faster(0.9))],
    },
    Row {
        name: "live",
        trial: Trial::Live,
        lines: &[Line("500 gangs of 8 submitted live, first create to last bind", "time_s", "s", Faster(1.0))],
    },
    Row {
        name: "one-gang",
        trial: Trial::OneGang { backlog: None },
        lines: &[Line("One gang of 8 on 1,000 idle nodes, mean", "mean_ms", "ms", Within(1.5))],
    },
    Row {
        name: "backlog",
        trial: Trial::OneGang { backlog: Some(BACKLOG) },
        lines: &[
            Line("One gang of 8 beside 2,000 waiting pods, mean", "mean_ms", "ms", Within(2.0)),
            Line("The same, worst", "worst_ms", "ms", Within(2.0)),
        ],
    },
    Row {
        name: "queues",
        trial: Trial::OneGang { backlog: Some(Backlog { gangs: 1000, queues: 100, extra: Extra::None }) },
        lines: &[
            Line("One gang of 8 beside 1,000 waiting gangs in 100 queues, mean", "mean_ms", "ms", Within(2.0)),
            Line("The same, worst", "worst_ms", "ms", Within(2.0)),
        ],
    },
    Row {
        name: "site-backlog",
        trial: Trial::OneGang { backlog: Some(Backlog { gangs: 1000, queues: site::QUEUES, extra: Extra::Site }) },
        lines: &[
            Line(
                "One gang of 8 beside 1,000 users' gangs in 200 queues, on 4 flavors, mean",
                "mean_ms",
                "ms",
                Within(2.0),
            ),
            Line("The same, worst", "worst_ms", "ms", Within(2.0)),
        ],
    },
    Row {
        name: "restart",
        trial: Trial::Restart,
        lines: &[
            Line("A 16-node job that lost a node is whole again, from a spare being free", "time_s", "s", Below(5.0)),
            Line("The same: pods of the 200 gangs behind it that were bound", "others_bound", "", Nothing),
        ],
    },
    Row {
        name: "plan-8",
        trial: Trial::Plan { gang: 8 },
        lines: &[Line("Core: plan a gang of 8 on 5,000 nodes", "median_ms", "ms", Below(0.2))],
    },
    Row {
        name: "plan-1000",
        trial: Trial::Plan { gang: 1000 },
        lines: &[Line("Core: plan a gang of 1,000 on 5,000 nodes", "median_ms", "ms", Below(10.0))],
    },
    Row {
        name: "memory",
        trial: Trial::Memory,
        lines: &[Line(
            "Peak memory: 5,000 nodes, 50,000 pods, 40,000 devices, 10,000 volumes, a relist",
            "peak_mib",
            "MiB",
            Below(180.0),
        )],
    },
    Row {
        name: "idle",
        trial: Trial::Idle,
        lines: &[Line("Writes other than leases, idle with 2,000 waiting pods", "writes", "", Nothing)],
    },
    Row {
        name: "churn",
        trial: Trial::Churn,
        lines: &[
            Line("After 20,000 short gangs: growth of memory", "memory_growth_percent", "%", Below(10.0)),
            Line("The same: metric series added", "series_added", "", Nothing),
            Line("The same: entries left in memory", "entries_left", "", Nothing),
            // A trial that spans midnight leaves two daily totals.
            Line("The same: GangRuns and DailyUsages left", "record_objects", "objects", Below(10_003.0)),
        ],
    },
];
