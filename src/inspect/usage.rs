//! What was used over a period, from the runs that are known one by one and the daily totals of older ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use chrono::{NaiveDate, TimeDelta};
use serde::Serialize;

use super::records::{Filter, Records, Run, specs, user_name};
use crate::api::daily_usage::{DailyUsageSpec, UsageTotal};
use crate::api::gang_run::GangRunSpec;
use crate::api::limits;
use crate::api::resources::DAILY_USAGE;
use crate::api::usage::{by_day, midnight};
use crate::scheduling::model::{PODS, Set, Time};
use crate::snapshot::Snapshot;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Grouping {
    Queue,
    Namespace,
    User,
}

#[derive(Serialize)]
pub struct Usage {
    pub since: Time,
    pub until: Time,
    pub rows: Vec<Row>,
    pub total: Figures,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub group: Group,
    #[serde(flatten)]
    pub figures: Figures,
}

/// It has the parts that the rows are grouped by.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Group {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    /// Those that started in the period. The waits are theirs.
    pub runs: i64,
    pub wait_seconds: f64,
    pub mean_wait_seconds: Option<f64>,
    pub longest_wait_seconds: Option<f64>,
    pub evictions: i64,
    pub resource_hours: BTreeMap<String, f64>,
    pub lost_resource_hours: BTreeMap<String, f64>,
}

impl Usage {
    pub fn of(snapshot: &Snapshot, by: &[Grouping], filter: &Filter, period: &Range<Time>) -> anyhow::Result<Self> {
        let Records { runs, mut notes } = Records::of(snapshot, filter)?;
        let mut days = specs(snapshot, DAILY_USAGE, filter, &mut notes, |object, spec: DailyUsageSpec| {
            let date = spec.date.parse::<NaiveDate>().ok().filter(|it| limits::time(midnight(*it)) == midnight(*it));
            let date = date.ok_or_else(|| format!("date: {:?} is not a day such as 2026-01-31", spec.date))?;
            Ok((&*object.namespace, date, spec))
        });
        let span = |date: NaiveDate| midnight(date)..midnight(date) + TimeDelta::days(1);
        days.retain(|(_, date, _)| span(*date).start < period.end && span(*date).end > period.start);

        let mut groups: BTreeMap<Group, UsageTotal> = BTreeMap::new();
        let mut count = |namespace: &str, total: &UsageTotal| {
            groups.entry(Group::of(by, namespace, total)).or_default().add(total);
        };
        let (mut folded, mut cut) = (Set::default(), BTreeSet::new());
        for (namespace, date, spec) in &days {
            folded.extend(spec.folded.iter().map(|name| (*namespace, *date, &**name)));
            for total in spec.totals.iter().filter(|it| filter.admits(namespace, &it.queue, it.user.as_deref())) {
                count(namespace, total);
                if span(*date).start < period.start || span(*date).end > period.end {
                    cut.insert(*date);
                }
            }
        }
        for Run { namespace, record, spec } in &runs {
            for (date, total) in within(spec, period) {
                if !record.as_deref().is_some_and(|name| folded.contains(&(&**namespace, date, name))) {
                    count(namespace, &total);
                }
            }
        }
        notes.extend(
            cut.iter().map(|date| format!("older runs of {date} are kept as a day's total, which counts whole")),
        );

        let mut total = UsageTotal::default();
        groups.values().for_each(|group| total.add(group));
        let rows = groups.into_iter().map(|(group, total)| Row { group, figures: Figures::of(total) }).collect();
        let until = if period.end == limits::LAST_TIME { snapshot.taken.max(period.start) } else { period.end };
        Ok(Self { since: period.start, until, rows, total: Figures::of(total), notes })
    }
}

/// The part of a run that lies in the period, day by day.
fn within(run: &GangRunSpec, period: &Range<Time>) -> Vec<(NaiveDate, UsageTotal)> {
    if run.start_time >= period.end || run.end_time < period.start {
        return Vec::new();
    }
    let (start_time, end_time) = (run.start_time.max(period.start), run.end_time.min(period.end));
    let mut days = by_day(&GangRunSpec { start_time, end_time, ..run.clone() });
    for (_, total) in &mut days {
        if !period.contains(&run.start_time) {
            (total.runs, total.wait_seconds, total.longest_wait_seconds) = (0, 0.0, 0.0);
        }
        if !period.contains(&run.end_time) {
            total.evictions = 0;
        }
    }
    days.retain(|(_, total)| total.runs + total.evictions > 0 || !total.resource_hours.is_empty());
    days
}

impl Group {
    fn of(by: &[Grouping], namespace: &str, total: &UsageTotal) -> Self {
        Self {
            queue: by.contains(&Grouping::Queue).then(|| total.queue.clone()),
            namespace: by.contains(&Grouping::Namespace).then(|| namespace.to_owned()),
            user: by.contains(&Grouping::User).then(|| user_name(namespace, total.user.as_deref())),
        }
    }
}

impl Figures {
    fn of(mut total: UsageTotal) -> Self {
        total.resource_hours.remove(PODS);
        total.lost_resource_hours.remove(PODS);
        Self {
            runs: total.runs,
            wait_seconds: total.wait_seconds,
            mean_wait_seconds: (total.runs > 0).then(|| total.wait_seconds / total.runs as f64),
            longest_wait_seconds: (total.runs > 0).then_some(total.longest_wait_seconds),
            evictions: total.evictions,
            resource_hours: total.resource_hours,
            lost_resource_hours: total.lost_resource_hours,
        }
    }
}
