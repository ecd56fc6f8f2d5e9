//! What was used over a period, from the runs that are known one by one and the daily totals of older ones.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use anyhow::Context;
use chrono::{NaiveDate, TimeDelta, Utc};
use serde::Serialize;

use super::records::{Filter, Records, Run, Stay, ensure_installed, specs, user_name};
use crate::api::daily_usage::{DailyUsageSpec, MONTH_LABEL, Span, UsageTotal};
use crate::api::gang_run::GangRunSpec;
use crate::api::limits;
use crate::api::resources::{DAILY_USAGE, GANG_RUN};
use crate::api::usage::{MOST_DAYS, by_day, midnight};
use crate::json::parse_to_depth;
use crate::k8s::{ApiError, Pages};
use crate::scheduling::model::{PODS, Set, Time};
use crate::snapshot::{Gap, Object, Reader, Snapshot, kinds};

/// How often the records are read while the server keeps folding them.
const MOST_READS: usize = 4;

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
            let span: Span = spec.date.parse().map_err(|fault| format!("date: {fault}"))?;
            Ok((&*object.namespace, span, spec))
        });
        let present: Set<(&str, Span)> = days.iter().map(|(namespace, span, _)| (*namespace, *span)).collect();
        // A month's total stands for all its days.
        let holder = |namespace: &str, span: Span| match present.contains(&(namespace, span.month())) {
            true => span.month(),
            false => span,
        };
        days.retain(|(namespace, span, _)| holder(namespace, *span) == *span && touches(*span, period));

        let mut groups: BTreeMap<Group, UsageTotal> = BTreeMap::new();
        let mut count = |namespace: &str, total: &UsageTotal| {
            groups.entry(Group::of(by, namespace, total)).or_default().add(total);
        };
        let (mut folded, mut cut) = (Set::default(), BTreeSet::new());
        for (namespace, span, spec) in &days {
            folded.extend(spec.folded.iter().map(|name| (*namespace, *span, &**name)));
            for total in spec.totals.iter().filter(|it| filter.admits(namespace, &it.queue, it.user.as_deref())) {
                count(namespace, total);
                if times(*span).start < period.start || times(*span).end > period.end {
                    cut.insert(*span);
                }
            }
        }
        for Run { namespace, record, spec, stays } in runs {
            let Some(name) = record else {
                so_far(spec, &stays, period).iter().for_each(|total| count(&namespace, total));
                continue;
            };
            for (date, total) in within(&spec, period) {
                if !folded.contains(&(&*namespace, holder(&namespace, Span::Day(date)), &*name)) {
                    count(&namespace, &total);
                }
            }
        }
        notes.extend(cut.iter().map(|span| {
            let unit = if *span == span.month() { "month" } else { "day" };
            format!("older runs of {span} are kept as a {unit}'s total, which counts whole")
        }));

        let mut total = UsageTotal::default();
        groups.values().for_each(|group| total.add(group));
        let rows = groups.into_iter().map(|(group, total)| Row { group, figures: Figures::of(total) }).collect();
        let until = if period.end == limits::LAST_TIME { snapshot.taken.max(period.start) } else { period.end };
        Ok(Self { since: period.start, until, rows, total: Figures::of(total), notes })
    }
}

/// Adds the GangRuns, and the totals that touch the period, as they were at one moment. A run that was folded between
/// the two lists could be missed or counted twice, so the totals must be the same before and after.
pub async fn add_records(
    reader: &Reader,
    snapshot: &mut Snapshot,
    period: &Range<Time>,
    scope: Option<&str>,
    home: &str,
) -> anyhow::Result<()> {
    ensure_installed(reader, &kinds::RECORDS).await?;
    let query = selectors(period, Utc::now());
    let (mut before, mut tries) = (read_totals(reader, &query, scope, home).await?, 1);
    loop {
        let runs = reader.capture([GANG_RUN].into_iter(), scope, home).await?;
        let totals = read_totals(reader, &query, scope, home).await?;
        let [old, new] = [&before, &totals].map(|part| part.objects.iter().map(Object::value));
        // On the last try, the totals' own lists of folded runs have to do.
        if old.eq(new) || tries == MOST_READS {
            snapshot.extend(runs);
            snapshot.extend(totals);
            return Ok(());
        }
        (before, tries) = (totals, tries + 1);
    }
}

/// They name what to leave out, so that a total with no label is read too: whole months, and the days of the others.
fn selectors(period: &Range<Time>, now: Time) -> String {
    let kept = Span::Day((now - TimeDelta::days(MOST_DAYS)).date_naive()).month().days().start.iter_days();
    let unwanted = kept.take_while(|day| *day <= now.date_naive()).map(Span::Day).filter(|it| !touches(*it, period));
    let (days, whole): (Vec<Span>, Vec<Span>) = unwanted.partition(|day| touches(day.month(), period));
    let months: BTreeSet<Span> = whole.into_iter().map(Span::month).collect();
    let labels: Vec<String> = months.iter().map(|month| format!("{MONTH_LABEL}!={month}")).collect();
    let names: Vec<String> = days.iter().map(|day| format!("metadata.name!={day}")).collect();
    let pairs = [("labelSelector", labels.join(",")), ("fieldSelector", names.join(","))];
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// Where the whole cluster is forbidden, `home` is read instead.
async fn read_totals(reader: &Reader, query: &str, scope: Option<&str>, home: &str) -> anyhow::Result<Snapshot> {
    let list = async |namespace: Option<&str>| {
        let path = format!("{}?{query}", DAILY_USAGE.collection(namespace));
        let (mut pages, mut objects) = (Pages::new(&reader.api, &path), Vec::new());
        while let Some(page) = pages.next_page().await? {
            for item in page {
                let value = parse_to_depth(item.get(), limits::NESTING.most).map_err(ApiError::unreadable)?;
                objects.push(Object::new(DAILY_USAGE, &value));
            }
        }
        Ok::<_, ApiError>(objects)
    };
    let (mut part, resource) = (Snapshot::default(), DAILY_USAGE.full_name());
    for namespace in [scope].into_iter().chain(scope.is_none().then_some(Some(home))) {
        match list(namespace).await {
            Err(error) if error.code() == Some(403) => {
                part.gaps.push(Gap { resource: resource.clone(), namespace: namespace.map(Into::into) });
            }
            listed => {
                part.objects = listed.with_context(|| format!("cannot list {resource}"))?;
                break;
            }
        }
    }
    Ok(part)
}

fn times(span: Span) -> Range<Time> {
    midnight(span.days().start)..midnight(span.days().end)
}

fn touches(span: Span, period: &Range<Time>) -> bool {
    times(span).start < period.end && times(span).end > period.start
}

/// What a run that is under way has in the period: its start, and the hours of each member.
fn so_far(run: GangRunSpec, stays: &[Stay], period: &Range<Time>) -> Option<UsageTotal> {
    let mut total = UsageTotal { queue: run.queue.clone(), user: run.user.clone(), ..UsageTotal::default() };
    within(&GangRunSpec { resources: BTreeMap::new(), ..run }, period).iter().for_each(|(_, day)| total.add(day));
    for Stay { times, amounts } in stays {
        let hours = (times.end.min(period.end) - times.start.max(period.start)).as_seconds_f64() / 3600.0;
        for (name, amount) in amounts.iter().filter(|(_, amount)| hours > 0.0 && *amount > 0.0) {
            *total.resource_hours.entry(name.to_string()).or_default() += amount * hours;
        }
    }
    (total.runs > 0 || !total.resource_hours.is_empty()).then_some(total)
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
