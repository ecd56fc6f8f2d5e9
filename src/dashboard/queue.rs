//! One queue and those below it: their quotas, their use over time, and their work.

use chrono::TimeDelta;
use maud::{Markup, html};

use super::frame::Frame;
use super::scope::Scope;
use super::views::ClusterView;
use super::{home, nodes, runs, shares, timeline, words};
use crate::human::duration;
use crate::scheduling::QueueView;
use crate::scheduling::model::{Amount, Time};

const BARS: i32 = 60;
const SHORTEST: TimeDelta = TimeDelta::minutes(10);
const LONGEST: TimeDelta = TimeDelta::days(7);

pub fn page(frame: &Frame, view: &ClusterView, name: &str, queue: &QueueView) -> Markup {
    let scope = Scope::of_queue(view, name);
    let content = html! {
        nav.title {
            h1 { span.faint { "Queue " } (name) }
            @if let Some(parent) = &queue.queue.spec.parent { span { "in " (frame.queue_link(parent)) } }
            a href={ (frame.root) "#queues" } { "All queues" }
        }
        div.pair { (over_time(frame, view, &scope, queue)) (shares::section(frame, view, &scope)) }
        (home::waiting(frame, view, &scope))
        (timeline::section(frame, view, &scope))
        (runs::section(frame, view, &scope))
    };
    frame.around(&format!("Queue {name}"), content)
}

/// The mean amount in use in each of [`BARS`] equal steps from `from` to `to`.
fn means(stays: &[(Time, Time, Amount)], from: Time, to: Time) -> Vec<f64> {
    let step = (to - from) / BARS;
    let mean = |bar: i32| {
        let (begin, end) = (from + step * bar, from + step * (bar + 1));
        let overlap = |(start, stop, amount): &(Time, Time, Amount)| {
            (end.min(*stop) - begin.max(*start)).as_seconds_f64().max(0.0) * *amount as f64
        };
        stays.iter().map(overlap).sum::<f64>() / step.as_seconds_f64()
    };
    (0..BARS).map(mean).collect()
}

/// The most that was in use at one moment since `from`.
fn most(stays: &[(Time, Time, Amount)], from: Time) -> Amount {
    let recent = stays.iter().filter(|(_, stop, _)| *stop > from);
    let mut changes = Vec::from_iter(recent.flat_map(|&(start, stop, amount)| [(start, amount), (stop, -amount)]));
    changes.sort_unstable();
    let add = |(now, most): (Amount, Amount), (_, change): (Time, Amount)| (now + change, most.max(now + change));
    changes.into_iter().fold((0, 0), add).1
}

fn over_time(frame: &Frame, view: &ClusterView, scope: &Scope, queue: &QueueView) -> Markup {
    let (now, (_, resource)) = (view.now, frame.resource(view));
    let ended =
        view.runs.iter().filter(|run| scope.has_run(run)).map(|it| (it.started, it.ended, it.resources.get(resource)));
    let running = view.running.iter().filter(|gang| scope.has_gang(gang));
    let running = running.filter_map(|gang| Some((gang.view.history.started?, now, gang.holds.get(resource))));
    let stays = Vec::from_iter(ended.chain(running));
    let first = stays.iter().map(|(start, ..)| *start).min().unwrap_or(now).min(now - SHORTEST);
    let from = first.max(now - LONGEST).max(view.horizon.unwrap_or(first)).min(now - TimeDelta::seconds(1));
    let means = means(&stays, from, now);
    let guaranteed = queue.queue.guaranteed.get(resource).copied();
    let peak = means.iter().copied().fold(0.0, f64::max);
    let top = peak.max(guaranteed.unwrap_or(0) as f64).max(1.0);
    let share = |value: f64| format!("{:.2}%", 100.0 * value);
    let summary =
        format!("gangs used at most {} {}", words::amount(resource, most(&stays, from)), words::unit(resource));
    html! {
        section.card #use {
            header { h2 { "Use over time" } span.faint { (summary) } (nodes::choice(frame, view, "use")) }
            div.body {
                svg.chart role="img" {
                    title { (summary) " in the last " (duration::spaced(now - from)) }
                    @for (bar, mean) in (0..).zip(&means).filter(|(_, mean)| **mean > 0.0) {
                        rect.used x=(share(f64::from(bar) / f64::from(BARS))) width=(share(0.9 / f64::from(BARS)))
                            y=(share(1.0 - mean / top)) height=(share(mean / top)) {}
                    }
                    @if let Some(at) = guaranteed { rect.guarantee y=(share(1.0 - at as f64 / top)) width="100%" height="1" {} }
                }
                p.ends.faint { (words::moment(from, now)) span { "now" } }
                p.note.faint {
                    "Each bar is a mean over the gangs that run or have a record, at their full size. Pods in no gang are left out."
                    @if let Some(at) = guaranteed { " The line is the guarantee, " (words::amount(resource, at)) "." }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_counts_in_each_step_for_the_time_that_it_lasts_there() {
        let at = |seconds| Time::default() + TimeDelta::seconds(seconds);
        let stays = [(at(-50), at(15), 8), (at(10), at(20), 2)];
        assert_eq!(means(&stays, at(0), at(600))[..3], [8.0, 6.0, 0.0]);
        assert_eq!([0, 16].map(|from| most(&stays, at(from))), [10, 2]);
    }
}
