//! Logs in the Standard Workload Format: `;` starts a comment, and each row is a job of 18 numbers, -1 where unknown.
//!
//! A processor becomes a node, and a job a gang with a member on each.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, ensure};
use chrono::TimeDelta;

use super::trace::{self, EPOCH, Job, Origin, Trace};
use crate::api::limits::{self, NAME, SIMULATED_GANGS, SIMULATED_NODES};
use crate::api::names::MUSTER;
use crate::scheduling::model::{CPU, GangSpec, Labels, PODS, Resources, Shape, Shared, Text};
use crate::scheduling::{RefreshScope, Settings};

const FIELDS: [&str; 18] = [
    "job number",
    "submit time",
    "wait time",
    "run time",
    "processors given",
    "CPU time",
    "memory used",
    "processors requested",
    "time requested",
    "memory requested",
    "status",
    "user",
    "group",
    "application",
    "queue",
    "partition",
    "preceding job",
    "think time",
];

/// Three centuries, in seconds.
const LONGEST: f64 = 1e10;

struct Row<'a> {
    number: &'a str,
    submit: f64,
    run: f64,
    size: f64,
    requested: f64,
    user: f64,
}

/// Whether the first thing in the text is a comment or a row of this format.
pub fn is_like(text: &str) -> bool {
    let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
    first.is_some_and(|line| line.starts_with(|c: char| c == ';' || c.is_ascii_digit()))
}

/// Without `nodes`, the log's header says how many there are. A row with no requested time is left out unless
/// `keeps_undeclared`.
pub fn parse(name: &str, text: &str, nodes: Option<usize>, keeps_undeclared: bool) -> anyhow::Result<Trace> {
    let mut rows = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let fields: Vec<&str> = line.split([';', '#']).next().unwrap_or_default().split_whitespace().collect();
        if !fields.is_empty() {
            rows.push(row(&fields).map_err(|fault| anyhow!("{name}: line {number}: {}", limits::brief(fault)))?);
            SIMULATED_GANGS.check(format_args!("{name}: line {number}"), rows.len()).map_err(anyhow::Error::msg)?;
        }
    }
    ensure!(!rows.is_empty(), "{name} has no jobs");
    let nodes = nodes.or_else(|| header(text, "MaxProcs")).or_else(|| header(text, "MaxNodes"));
    let nodes = nodes.with_context(|| format!("{name} has no MaxProcs in its header; pass --nodes"))?;
    let most = SIMULATED_NODES.most;
    ensure!(nodes <= most, "{name} is of {nodes} processors, and the most is {most}; pass --nodes");
    let mut skipped = BTreeMap::new();
    rows.retain(|row| {
        let Some(cause) = row.unusable(nodes, keeps_undeclared) else { return true };
        *skipped.entry(cause).or_default() += 1;
        false
    });
    let causes = || skipped.iter().map(|(cause, count)| format!("{count} with {cause}")).collect::<Vec<_>>().join(", ");
    ensure!(!rows.is_empty(), "{name} has no job that can be replayed on {nodes} nodes: {}", causes());
    rows.sort_by(|one, other| one.submit.total_cmp(&other.submit));

    let whole = Resources::from_iter([(CPU, 1000), (PODS, 1)]);
    let shape = Shared::new(Shape { scheduler: MUSTER.into(), requests: whole.clone(), ..Shape::default() });
    let namespace = Text::from("default");
    let span = |seconds: f64| TimeDelta::milliseconds((seconds * 1000.0).ceil() as i64);
    let job = |(index, row): (usize, &Row)| {
        let members = row.size as usize;
        let requested = Some(row.requested).filter(|seconds| *seconds > 0.0);
        let spec = Box::new(GangSpec {
            max_runtime: requested.map(|seconds| limits::runtime(span(seconds))),
            ..GangSpec::quorum_of(members)
        });
        Job {
            // Some logs use a number twice.
            key: trace::gang_key(&namespace, &format!("{}.{index}", row.number)),
            submitted: EPOCH + span(row.submit),
            runtime: Some(span(row.run.min(requested.unwrap_or(LONGEST)))),
            user: (row.user >= 0.0).then(|| row.user.to_string().into()),
            quorum: members,
            origin: Origin::New { spec, members, shape: shape.clone(), priority: 0 },
        }
    };
    Ok(Trace {
        dra_devices: Resources::default(),
        start: EPOCH + span(rows[0].submit),
        // With one priority and one queue, only reasons depend on the refresh, and nobody reads them.
        settings: Settings { refresh: RefreshScope::None, ..Settings::default() },
        cluster: (0..nodes)
            .map(|index| trace::node(&format!("node-{index}"), whole.clone(), Labels::default()))
            .collect(),
        departures: Vec::new(),
        jobs: rows.iter().enumerate().map(job).collect(),
        skipped: skipped.into_iter().collect(),
    })
}

fn header(text: &str, key: &str) -> Option<usize> {
    let value = |line: &str| {
        let rest = line.trim().strip_prefix(';')?.trim().strip_prefix(key)?.trim().strip_prefix(':')?;
        rest.split_whitespace().next()?.parse().ok().filter(|count| *count > 0)
    };
    text.lines().find_map(value)
}

fn row<'a>(fields: &[&'a str]) -> Result<Row<'a>, String> {
    if fields.len() < FIELDS.len() {
        return Err(format!("a job has 18 fields, separated by spaces or tabs, and this row has {}", fields.len()));
    }
    NAME.check("field 1 (job number)", fields[0].len())?;
    let mut values = [0.0; FIELDS.len()];
    for (index, (text, meaning)) in fields.iter().zip(FIELDS).enumerate() {
        let fault = |what: &str| format!("field {} ({meaning}): {text:?} {what}", index + 1);
        let value =
            text.parse().ok().filter(|value: &f64| value.is_finite()).ok_or_else(|| fault("is not a number"))?;
        let (is_time, is_size) = ([1, 3, 8].contains(&index), [4, 7].contains(&index));
        if (is_time || is_size) && value < 0.0 && value != -1.0 {
            return Err(fault("is negative; write -1 for unknown"));
        } else if is_time && value > LONGEST {
            return Err(fault("is too long a time; times are in seconds"));
        } else if is_size && value.fract() != 0.0 {
            return Err(fault("is not a whole number"));
        }
        values[index] = value;
    }
    let [_, submit, _, run, given, _, _, asked, requested, _, _, user, ..] = values;
    Ok(Row { number: fields[0], submit, run, size: if asked > 0.0 { asked } else { given }, requested, user })
}

impl Row<'_> {
    fn unusable(&self, nodes: usize, keeps_undeclared: bool) -> Option<&'static str> {
        let causes = [
            (self.submit < 0.0, "no submit time"),
            (self.run <= 0.0, "no run time"),
            (self.size <= 0.0, "no size"),
            (self.requested <= 0.0 && !keeps_undeclared, "no requested time"),
            (self.size > nodes as f64, "more processors than there are nodes"),
        ];
        causes.into_iter().find_map(|(holds, cause)| holds.then_some(cause))
    }
}
