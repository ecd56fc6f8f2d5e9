//! What the DailyUsages of the last weeks say of each queue's and each user's use.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use chrono::TimeDelta;
use rustc_hash::FxBuildHasher;
use serde::Deserialize;

use super::meta::Meta;
use crate::api::daily_usage::{DailyUsageSpec, MONTH_LABEL, Span, UsageTotal};
use crate::api::limits::{NAME, RESOURCES, USER};
use crate::api::usage::{MOST_DAYS, midnight};
use crate::scheduling::Event;
use crate::scheduling::model::{PastUse, Text, Time, user_or_namespace};

/// With a half-life of a week, use of this long ago has 1/256 of its weight.
const REACH: TimeDelta = TimeDelta::weeks(8);

pub struct FoldedUse {
    now: Time,
    /// By namespace.
    spans: BTreeMap<(Text, Span), Vec<PastUse>>,
}

#[derive(Deserialize)]
struct Record<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    spec: DailyUsageSpec,
}

impl FoldedUse {
    pub fn new(now: Time) -> Self {
        Self { now, spans: BTreeMap::new() }
    }

    /// A label selector that leaves out the months that are too old, and so keeps the objects that have no label.
    pub fn selector(&self) -> String {
        let month = |days_ago| Span::Day((self.now - TimeDelta::days(days_ago)).date_naive()).month();
        let old: BTreeSet<Span> = (0..=MOST_DAYS).map(month).filter(|it| *it < month(REACH.num_days())).collect();
        format!("{MONTH_LABEL} notin ({})", old.iter().map(Span::to_string).collect::<Vec<_>>().join(","))
    }

    /// Passes over a DailyUsage that cannot be read, or is too old.
    pub fn add(&mut self, json: &str) {
        let Ok(Record { metadata: Meta { namespace, .. }, spec }) = serde_json::from_str(json) else { return };
        let Ok(span) = spec.date.parse::<Span>() else { return };
        let (from, to) = (midnight(span.days().start), midnight(span.days().end).min(self.now));
        if to <= from || to < self.now - REACH {
            return;
        }
        let is_sound = |total: &&UsageTotal| {
            let user = total.user.as_ref().map_or(0, String::len);
            total.queue.len() <= NAME.most && user <= USER.most && total.resource_hours.len() <= RESOURCES.most
        };
        let totals = spec.totals.iter().filter(is_sound).map(|total| PastUse {
            id: FxBuildHasher.hash_one((&namespace, span, &total.queue, &total.user)),
            queue: total.queue.as_str().into(),
            user: user_or_namespace(total.user.as_deref(), &namespace),
            from,
            to,
            seconds: PastUse::from_hours(&total.resource_hours),
        });
        // No use under a GangRun's own id makes the core take that record, if it still exists, for a repeat.
        let counted = spec.folded.iter().map(|name| PastUse {
            id: super::run::record_id(&namespace, name),
            queue: Text::default(),
            user: Text::default(),
            from,
            to,
            seconds: Vec::new(),
        });
        let used = totals.chain(counted).collect();
        self.spans.insert((namespace, span), used);
    }

    /// It must reach the core before the GangRuns do.
    pub fn into_event(self) -> Event {
        let is_in_its_month = |(namespace, span): &(Text, Span)| {
            *span != span.month() && self.spans.contains_key(&(namespace.clone(), span.month()))
        };
        let counted = self.spans.iter().filter(|(key, _)| !is_in_its_month(key));
        Event::FoldedUse(counted.flat_map(|(_, used)| used).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decode;
    use crate::scheduling::{Core, Settings};

    fn day(date: &str, gpu_hours: u32, folded: &[&str]) -> String {
        let totals = [json!({"queue": "lab", "user": "ada", "resourceHours": {"nvidia.com/gpu": gpu_hours}})];
        let spec = json!({"date": date, "totals": totals, "folded": folded});
        json!({"metadata": {"namespace": "team", "name": date}, "spec": spec}).to_string()
    }

    /// Ada's recent use of GPUs at the start of 10 March, with a half-life of a day.
    fn recent(days: &[String], runs: &[&str]) -> f64 {
        let now = "2026-03-10T00:00:00Z".parse().unwrap();
        let mut folded = FoldedUse::new(now);
        days.iter().for_each(|json| folded.add(json));
        let runs = runs.iter().map(|name| {
            let spec = json!({
                "podGroup": "train", "queue": "lab", "user": "ada", "minMember": 1, "members": 1, "nodes": [],
                "resources": {"nvidia.com/gpu": "8"}, "memberResources": {}, "outcome": "Succeeded",
                "submitTime": "2026-03-09T00:00:00Z", "startTime": "2026-03-09T00:00:00Z", "endTime": now,
            });
            decode::Record::parse(&json!({"metadata": {"namespace": "team", "name": name}, "spec": spec}).to_string())
                .unwrap()
                .event()
        });
        let queue = json!({"metadata": {"name": "lab"}, "spec": {"usageHalfLife": "24h"}}).to_string();
        let first = [decode::queue(&queue).unwrap().2, folded.into_event()];
        let mut core = Core::new(Settings::default());
        core.handle(first.into_iter().chain(runs).chain([Event::Synced]), now);
        core.ledger().queues().recent_use("lab", Some(&"ada".into())).map(|(_, mean)| mean).sum()
    }

    #[test]
    fn each_use_counts_once_whether_in_a_run_a_day_or_a_month() {
        let yesterday = |folded| day("2026-03-09", 8 * 24, folded);
        for (days, runs, expected) in [
            (vec![], &["a"][..], 4.0),
            (vec![yesterday(&[]), "{}".into(), day("soon", 1, &[]), day("2026-03-11", 99, &[])], &[], 4.0),
            (vec![yesterday(&["a"])], &["a"], 4.0),
            (vec![yesterday(&["a"])], &["a", "b"], 8.0),
            (vec![yesterday(&[]), day("2026-03", 8 * 24 * 9, &[])], &[], 8.0 * (1.0 - 0.5_f64.powi(9))),
        ] {
            let mean = recent(&days, runs);
            assert!((mean - expected).abs() < 1e-6, "{mean} from {days:?} and {runs:?}");
        }
    }
}
