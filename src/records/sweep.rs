//! Keeping the DailyUsages within an age, a number and a size. The days of the oldest months are joined into one each.
//!
//! A month's total is created whole, and from then on stands for all its days. So the days' totals that a crash leaves
//! are only to be deleted.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tracing::warn;

use super::CALL;
use super::totals::{self, Existing};
use crate::api::daily_usage::{DailyUsageSpec, MONTH_LABEL, Span};
use crate::api::resources::DAILY_USAGE;
use crate::json::text;
use crate::k8s::{Api, ApiError, Pages};
use crate::scheduling::model::Set;

/// The most that all the DailyUsages take together, as JSON.
const MOST_BYTES: usize = 64 << 20;

/// What one namespace has of one month.
#[derive(Default)]
struct Month {
    has_total: bool,
    days: Vec<Span>,
    /// Of the days.
    bytes: usize,
    /// A day lists a GangRun that still exists, and that another day may lack.
    is_folding: bool,
}

/// Oldest first.
type Months = BTreeMap<(Span, String), Month>;

/// A namespace in which a write fails waits for the next sweep, and holds up no other.
pub async fn sweep(api: &Api, existing: &Existing, most: usize) -> Result<(), ApiError> {
    let (path, first) = (DAILY_USAGE.collection(None), totals::first_day_kept());
    let (mut months, mut failed, mut bytes) = (Months::new(), Set::default(), 0);
    let mut pages = Pages::new(api, &path);
    while let Some(page) = pages.next_page().await? {
        for item in page {
            let mut object: Value = serde_json::from_str(item.get()).unwrap_or_default();
            let Ok(mut spec) = totals::read(&object) else { continue };
            let Ok(span) = spec.date.parse::<Span>() else { continue };
            let [namespace, name] = ["namespace", "name"].map(|key| text(&object["metadata"][key]).to_owned());
            let (is_old, is_pruned) = (span.days().end <= first, existing.prune(&namespace, &mut spec.folded));
            if !is_old && name == spec.date {
                bytes += item.get().len();
                let month = months.entry((span.month(), namespace.clone())).or_default();
                month.note(span, item.get().len(), &spec);
            }
            let path = DAILY_USAGE.object(Some(&namespace), &name);
            let result = if failed.contains(&namespace) {
                continue;
            } else if is_old {
                api.delete(CALL, &path, &json!({})).await
            } else if is_pruned || object["metadata"]["labels"][MONTH_LABEL] != span.month().to_string() {
                totals::fill(&mut object, span, &spec);
                api.put(CALL, &path, &object).await
            } else {
                continue;
            };
            if result.is_err() {
                failed.insert(namespace);
            }
        }
    }
    for ((span, namespace), month) in choose(months, bytes, most) {
        if !failed.contains(&namespace)
            && let Err(error) = join(api, &namespace, span, &month).await
        {
            warn!(namespace, %error, "cannot join this namespace's old DailyUsages into monthly totals");
            failed.insert(namespace);
        }
    }
    Ok(())
}

impl Month {
    fn note(&mut self, span: Span, bytes: usize, spec: &DailyUsageSpec) {
        if span == span.month() {
            self.has_total = true;
        } else {
            self.days.push(span);
            self.bytes += bytes;
            self.is_folding |= !spec.folded.is_empty();
        }
    }
}

/// The months whose days are to go. One that cannot be joined now counts as if it were, so that no later one pays.
fn choose(mut months: Months, mut bytes: usize, most: usize) -> Months {
    let mut count: usize = months.values().map(|it| if it.has_total { 1 } else { it.days.len() }).sum();
    bytes -= months.values().filter(|it| it.has_total).map(|it| it.bytes).sum::<usize>();
    months.retain(|_, month| {
        if month.has_total || month.days.len() < 2 || count <= most && bytes <= MOST_BYTES {
            return month.has_total && !month.days.is_empty();
        }
        count -= month.days.len() - 1;
        bytes -= month.bytes - month.bytes / month.days.len();
        !month.is_folding
    });
    months
}

async fn join(api: &Api, namespace: &str, span: Span, month: &Month) -> Result<(), ApiError> {
    let path = |day: &Span| DAILY_USAGE.object(Some(namespace), &day.to_string());
    if !month.has_total {
        let mut spec = DailyUsageSpec { date: span.to_string(), ..DailyUsageSpec::default() };
        for day in &month.days {
            if let Some(object) = api.get_json(CALL, &path(day)).await? {
                spec.totals.extend(totals::read(&object)?.totals);
            }
        }
        totals::store(api, namespace, span, None, spec).await?;
    }
    for day in &month.days {
        match api.delete(CALL, &path(day), &json!({})).await {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of three months with ten days each, of this size.
    fn chosen(bytes: usize, most: usize) -> Vec<String> {
        let mut months = Months::new();
        for (month, day) in (1..=3).flat_map(|month| (1..=10).map(move |day| (month, day))) {
            let span: Span = format!("2026-{month:02}-{day:02}").parse().unwrap();
            months.entry((span.month(), "team".into())).or_default().note(span, bytes, &DailyUsageSpec::default());
        }
        choose(months, 30 * bytes, most).keys().map(|(span, _)| span.to_string()).collect()
    }

    #[test]
    fn the_oldest_months_are_joined_until_the_number_and_the_size_hold() {
        assert_eq!(chosen(100, 30), [""; 0]);
        assert_eq!(chosen(100, 21), ["2026-01"]);
        assert_eq!(chosen(100, 20), ["2026-01", "2026-02"]);
        assert_eq!(chosen(MOST_BYTES / 25, 30), ["2026-01"]);
    }
}
