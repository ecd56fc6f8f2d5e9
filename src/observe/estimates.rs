//! How good the start times have been. Each gang that starts is judged by the first that it was given.

use chrono::TimeDelta;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::scheduling::model::{Start, Time};

/// An estimate is not rewritten for less, and pods take a moment to exit.
const SLACK: TimeDelta = TimeDelta::seconds(30);

const RESULTS: [&str; 3] = ["by_likely", "by_cautious", "late"];

pub struct Estimates {
    results: Family<[(&'static str, &'static str); 2], Counter>,
    errors: Family<[(&'static str, &'static str); 1], Histogram>,
}

impl Estimates {
    pub(super) fn new(registry: &mut Registry) -> Self {
        let errors = Family::new_with_constructor((|| Histogram::new(exponential_buckets(10.0, 3.0, 11))) as fn() -> _);
        let estimates = Self { results: Family::default(), errors };
        let Self { results, errors } = &estimates;
        registry.register("start_estimates", "Gangs that had an estimate, by which time they started", results.clone());
        registry.register("start_estimate_error_seconds", "Distance of a start from its likely time", errors.clone());
        for is_learned in [false, true] {
            let basis = ("basis", Start { is_learned, ..Start::declared(Time::default()) }.basis());
            RESULTS.iter().for_each(|result| drop(results.get_or_create(&[basis, ("result", result)])));
            drop(errors.get_or_create(&[basis]));
        }
        estimates
    }

    pub fn judge(&self, estimate: Start, started: Time) {
        let missed = [estimate.likely, estimate.cautious].iter().filter(|time| started > **time + SLACK).count();
        let basis = ("basis", estimate.basis());
        self.results.get_or_create(&[basis, ("result", RESULTS[missed])]).inc();
        self.errors.get_or_create(&[basis]).observe((started - estimate.likely).abs().as_seconds_f64());
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::text::encode_registry;

    use super::*;

    #[test]
    fn a_start_counts_by_the_first_time_that_it_kept() {
        let (mut registry, mut text) = (Registry::default(), String::new());
        let (estimates, at) = (Estimates::new(&mut registry), |minutes| Time::default() + TimeDelta::minutes(minutes));
        for started in [0, 10, 11, 20, 21] {
            estimates.judge(Start { likely: at(10), cautious: at(20), is_learned: true }, at(started));
        }
        encode_registry(&mut text, &registry).unwrap();
        for (result, count) in RESULTS.iter().zip([2, 2, 1]) {
            assert!(text.contains(&format!("{{basis=\"Learned\",result=\"{result}\"}} {count}\n")), "{text}");
        }
        assert!(text.contains("error_seconds_sum{basis=\"Learned\"} 1920.0"), "{text}");
    }
}
