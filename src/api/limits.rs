//! Every limit on what a user writes. `docs/reference.md` lists them, and a test keeps the two alike.
//!
//! The decoders apply them, and the webhook and the file readers go through the decoders. Each is far above real use.

use std::fmt::Display;

use chrono::{DateTime, TimeDelta, Utc};

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub most: usize,
    /// What is counted, in the plural. Empty for a plain number.
    unit: &'static str,
}

macro_rules! limits {
    ($($name:ident = $most:literal $unit:literal, $what:literal;)*) => {
        $(#[doc = $what] pub const $name: Limit = Limit { most: $most, unit: $unit };)*

        #[cfg(test)]
        const ALL: &[(&str, Limit)] = &[$(($what, $name)),*];
    };
}

limits! {
    NAME = 253 "bytes", "The name of a group, queue, class, role, owner or simulated thing";
    KEY = 317 "bytes", "The name of a resource, and a key or value in a pod's rules";
    USER = 1_024 "bytes", "`muster.dev/user`";
    HINT = 8_192 "bytes", "The text of a hint";
    TOPOLOGY_LEVELS = 16 "keys", "`muster.dev/prefer-topology`, `muster.dev/max-domains`, and the topology of one part";
    RUNTIME = 87_600 "hours", "`muster.dev/max-runtime`";
    LATER_TIMEOUT = 24 "hours", "`muster.dev/later-members-timeout`";
    LATER_SETS = 64 "entries", "`laterMembers`";
    LATER_MEMBERS = 20_000 "members", "The members of one gang that come later";
    MEMBERS = 200_000 "members", "`minMember`, `muster.dev/min-member`, and the minimum of one role";
    ROLES = 256 "roles", "`minRoleMember`, `minTaskMember` and `muster.dev/role-topology`";
    PARTS = 4_096 "parts", "A PodGroup's `parts`";
    PART_DEPTH = 8 "levels", "The tree of parts";
    RESOURCES = 256 "resources", "`minResources`, a Queue's `guaranteed` or `limit`, and a pod's requests";
    QUEUE_NAMESPACES = 10_000 "namespaces", "A Queue's `namespaces`";
    FLAVORS = 256 "flavors", "A Queue's `flavors`";
    QUEUE_WEIGHT = 1_000_000 "", "A Queue's `weight`";
    QUEUE_DEPTH = 16 "levels", "The tree of Queues";
    LABELS = 1_024 "labels", "A pod's labels";
    OWNERS = 64 "owners", "A pod's `ownerReferences`";
    TOLERATIONS = 256 "tolerations", "A pod's tolerations";
    HOST_PORTS = 1_024 "host ports", "A pod's host ports";
    CLAIMS = 256 "claims", "The volume and resource claims of a pod";
    DEVICE_REQUESTS = 256 "requests", "The requests and alternatives in all of a pod's resource claims";
    SELECTOR = 4_096 "bytes", "A device selector that Muster evaluates itself";
    SELECTOR_LISTS = 256 "lists", "The different lists of device selectors that it follows at one time";
    NODE_TERMS = 1_024 "terms", "A pod's required node affinity, or its preferred node affinity";
    POD_TERMS = 32 "terms", "A pod's required pod affinity, its anti-affinity, or its hard spread";
    REQUIREMENTS = 128 "requirements", "One selector";
    VALUES = 10_000 "values", "The keys, values and namespaces in any one of a pod's kinds of rule";
    WORKLOAD_PODS = 10_000 "pods", "A workload that Muster runs";
    NESTING = 48 "levels", "Nesting in a PodGroup, a Queue or an object of a snapshot";
    MESSAGE = 512 "bytes", "A message about a refused object";
    FILE = 1_024 "MiB", "A file that a command reads";
    WHAT_IF_PODS = 150_000 "pods", "All that `what-if` submits";
    WHAT_IF_NODES = 10_000 "nodes", "All that `what-if` adds";
    SIMULATED_NODES = 200_000 "nodes", "The cluster in `simulate`";
    SIMULATED_QUEUES = 2_000 "queues", "The queues of a scenario";
    SIMULATED_GANGS = 1_000_000 "gangs", "A scenario or a job log";
    SCENARIO_PODS = 10_000_000 "pods", "`members` times `count`, over a whole scenario";
    PODS_AT_ONCE = 200_000 "pods", "What waits or runs at one time in `simulate`";
    COPIES = 3_000_000 "labels and resources", "All the pods or nodes that a command makes as copies";
}

/// Times saturate here, in the year 9000. What is added afterwards cannot reach the year 10000, which RFC 3339 lacks.
pub const LAST_TIME: DateTime<Utc> = DateTime::from_timestamp(221_845_392_000, 0).expect("it is a date");

impl Limit {
    pub fn check(self, field: impl Display, count: usize) -> Result<(), String> {
        self.admit(count).map_err(|fault| format!("{field}: {fault}"))
    }

    /// For a caller that names the field itself.
    pub fn admit(self, count: usize) -> Result<(), String> {
        let Self { most, unit } = self;
        match unit {
            _ if count <= most => Ok(()),
            "" => Err(format!("{count} is above the limit of {most}")),
            _ => Err(format!("{count} {unit}, and the limit is {most}")),
        }
    }
}

/// The number of a map's resources, and the length of their names.
pub fn check_resources(field: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<(), String> {
    let (count, longest) = names.into_iter().fold((0, 0), |(count, most), it| (count + 1, it.as_ref().len().max(most)));
    RESOURCES.check(field, count)?;
    KEY.check(format_args!("{field}: the name of a resource"), longest)
}

/// A declared run time. A longer one is as good as endless, so it saturates and is not refused.
pub fn runtime(declared: TimeDelta) -> TimeDelta {
    declared.min(TimeDelta::hours(RUNTIME.most as i64))
}

/// A time that a user wrote, brought to where sums and differences cannot overflow.
pub fn time(written: DateTime<Utc>) -> DateTime<Utc> {
    written.clamp(DateTime::UNIX_EPOCH, LAST_TIME)
}

/// `start + length`, saturating at [`LAST_TIME`].
pub fn after(start: DateTime<Utc>, length: TimeDelta) -> DateTime<Utc> {
    start.checked_add_signed(length).map_or(LAST_TIME, |end| end.min(LAST_TIME)).max(start)
}

/// A message that may quote what a user wrote. Its middle goes, since the field comes first and the advice last.
pub fn brief(message: String) -> String {
    cut(message, MESSAGE.most)
}

pub fn cut(text: String, most: usize) -> String {
    if text.len() <= most {
        return text;
    }
    let half = (most - "...".len()) / 2;
    format!("{}...{}", &text[..text.floor_char_boundary(half)], &text[text.ceil_char_boundary(text.len() - half)..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_in_the_docs_has_every_limit_and_no_other() {
        let (_, rest) = include_str!("../../docs/reference.md").split_once("\n## Limits\n").unwrap();
        let (section, _) = rest.split_once("\n## ").unwrap();
        let rows = section.lines().filter(|line| line.starts_with("| ")).skip(1);
        let cells = rows.map(|row| row.split('|').map(str::trim).collect::<Vec<_>>());
        let listed: Vec<_> = cells.map(|cells| (cells[1], cells[2].replace(',', ""))).collect();
        let stated = ALL.iter().map(|(what, it)| (*what, format!("{} {}", it.most, it.unit).trim_end().to_owned()));
        assert_eq!(listed, stated.collect::<Vec<_>>());
    }

    #[test]
    fn a_long_message_keeps_both_its_ends() {
        let message = brief(format!("spec.parent: {:?} cannot be a name", "é".repeat(900_000)));
        assert!(message.len() <= MESSAGE.most, "{message}");
        assert!(message.starts_with("spec.parent: \"éé") && message.ends_with("éé\" cannot be a name"), "{message}");
    }

    #[test]
    fn times_saturate_and_never_go_back() {
        let (hour, latest) = (TimeDelta::hours(1), DateTime::<Utc>::MAX_UTC);
        assert_eq!(after(DateTime::UNIX_EPOCH, hour), DateTime::UNIX_EPOCH + hour);
        assert_eq!(after(DateTime::UNIX_EPOCH, TimeDelta::MAX).to_rfc3339(), "9000-01-01T00:00:00+00:00");
        assert_eq!([after(LAST_TIME, hour), after(latest, hour), time(latest)], [LAST_TIME, latest, LAST_TIME]);
    }
}
