//! Running gangs, the waiting ones that have an estimate, and NodeBookings, as bars on one time axis.

use chrono::TimeDelta;
use maud::{Markup, html};

use super::frame::Frame;
use super::scope::Scope;
use super::views::ClusterView;
use super::words;
use crate::human::{counted, duration};
use crate::scheduling::model::Time;
use crate::scheduling::{BookingView, GangSummary};

/// The seconds between two marks of the axis.
const STEPS: [i64; 14] = [15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400, 259_200, 604_800];

/// Steps before and after now.
const PAST: i32 = 2;
const FUTURE: i32 = 6;

/// How many times longer the axis may get for a booking.
const STRETCH: i32 = 8;

struct Bar<'a> {
    gang: &'a GangSummary,
    from: Time,
    until: Option<Time>,
    planned: bool,
}

struct Axis {
    now: Time,
    step: TimeDelta,
}

impl Axis {
    /// The shortest that shows every end, and if none is declared, every start. It reaches to the next booking too, unless
    /// that would leave the bars too short to read.
    fn over(bars: &[Bar], bookings: &[&BookingView], now: Time) -> Self {
        let last = bars.iter().map(|bar| bar.until.unwrap_or(bar.from) - now).max().filter(|it| it.num_seconds() > 0);
        let booked = bookings.first().map(|view| view.booking.end - now);
        let booked = booked.filter(|booked| last.is_none_or(|last| *booked / STRETCH <= last));
        let ahead = last.max(booked).filter(|it| it.num_seconds() > 0);
        let behind = || bars.iter().map(|bar| now - bar.from).max().unwrap_or_default();
        let needed = ahead.map_or_else(|| behind() / PAST, |ahead| ahead / FUTURE).num_seconds();
        let step = STEPS.into_iter().find(|step| *step > needed).unwrap_or(STEPS[STEPS.len() - 1]);
        Self { now, step: TimeDelta::seconds(step) }
    }

    /// In percent of the width.
    fn place(&self, at: Time) -> f64 {
        let steps = (at - self.now).as_seconds_f64() / self.step.as_seconds_f64() + f64::from(PAST);
        (100.0 * steps / f64::from(PAST + FUTURE)).clamp(0.0, 100.0)
    }

    fn marks(&self) -> impl Iterator<Item = (i32, String)> {
        (1 - PAST..FUTURE).map(|steps| (steps, length(self.place(self.now + self.step * steps))))
    }
}

fn length(percent: f64) -> String {
    format!("{percent:.2}%")
}

pub fn section(frame: &Frame, view: &ClusterView, scope: &Scope) -> Markup {
    let now = view.now;
    let running = view.running.iter().filter(|gang| scope.has_gang(gang)).map(|gang| {
        let from = gang.view.history.started.or(gang.since).unwrap_or(now);
        Bar { gang, from, until: gang.learned_end.or(gang.ends), planned: false }
    });
    let planned = view.waiting.iter().map(|it| &it.gang).filter(|gang| scope.has_gang(gang)).filter_map(|gang| {
        let from = gang.view.estimate.as_ref()?.time()?.max(now);
        Some(Bar {
            gang,
            from,
            until: gang.learned_length.or(gang.max_runtime).and_then(|it| from.checked_add_signed(it)),
            planned: true,
        })
    });
    let (mut bars, mut planned): (Vec<Bar>, Vec<Bar>) = (running.collect(), planned.collect());
    let total = bars.len() + planned.len();
    bars.sort_by_key(|bar| (bar.until.is_none(), bar.until));
    planned.sort_by_key(|bar| bar.from);
    bars.truncate(frame.rows());
    bars.extend(planned.into_iter().take(frame.rows()));
    let bookings = view.cluster.bookings.iter().filter(|it| scope.has_booking(&it.name, it.booking.queue.as_ref()));
    let bookings: Vec<&BookingView> = bookings.take(frame.rows()).collect();
    let (axis, is_empty) = (Axis::over(&bars, &bookings, now), bars.is_empty() && bookings.is_empty());
    html! {
        section.card #timeline {
            header {
                h2 { "Timeline" }
                ul.legend {
                    li.used { "running" } li.due { "time left" } li.planned { "planned" }
                    li.open { "no declared end" }
                    @if !bookings.is_empty() { li.reserved { "nodes set aside" } }
                }
            }
            @if is_empty && scope.is_all() {
                p.empty { "No gang runs. Gangs appear here once their pods name Muster as their scheduler." }
            } @else if is_empty {
                p.empty { "No running or planned gang matches." }
            } @else {
                div.scroll { table.timeline {
                    thead { tr {
                        th { "Gang" } th { "Queue" } th { "Size" }
                        th.wide { span.unseen { "Start" } (scale(&axis)) }
                        th.number { "Ends" }
                    } }
                    tbody {
                        @for bar in &bars { (row(frame, &axis, bar)) }
                        @for booking in &bookings { (booking_row(&axis, booking)) }
                    }
                } }
                (frame.more("timeline", bars.len(), total))
            }
        }
    }
}

fn scale(axis: &Axis) -> Markup {
    html! {
        svg.axis aria-hidden="true" {
            @for (steps, x) in axis.marks() {
                text x=(x) y="12" {
                    @match steps {
                        0 => "now",
                        1.. => { "+" (duration::spaced(axis.step * steps)) },
                        _ => { "−" (duration::spaced(axis.step * -steps)) },
                    }
                }
            }
        }
    }
}

fn row(frame: &Frame, axis: &Axis, Bar { gang, from, until, planned }: &Bar) -> Markup {
    let (left, now) = (axis.place(*from), axis.place(axis.now));
    let right = until.map_or(100.0, |until| axis.place(until));
    let piece = |class: &str, from: f64, to: f64| {
        html! { @if to > from { rect class=(class) x=(length(from)) y="7" width=(length(to - from)) height="14" rx="3" {} } }
    };
    let label = match planned {
        true => format!("planned to start in {}", duration::spaced(*from - axis.now)),
        false => format!("running for {}", duration::spaced(axis.now - *from)),
    };
    html! {
        tr {
            th scope="row" {
                (frame.subject(gang))
                @if let Some(down) = &gang.view.down { " " (words::down_badge(down)) }
                @if gang.view.history.backfilled { " " span.badge { "backfilled" } }
            }
            td { (frame.queue_link(&gang.view.queue)) }
            td { @if *planned { (words::size(gang)) } @else { (words::bound_size(gang)) } }
            td.wide {
                svg.track role="img" {
                    title { (label) }
                    @for (steps, x) in axis.marks() { line.now[steps == 0] x1=(x) x2=(x) y1="0" y2="100%" {} }
                    @match (planned, until) {
                        (true, Some(_)) => (piece("planned", left, right)),
                        (true, None) => (piece("open", left, right)),
                        (false, Some(_)) => { (piece("due", left, right)) (piece("used", left, now)) },
                        (false, None) => { (piece("open", left, right)) (piece("used", left, now)) },
                    }
                }
            }
            td.number {
                @match until {
                    Some(until) if *until < axis.now => span.late { "overdue " (duration::spaced(axis.now - *until)) },
                    Some(until) if gang.learned_end.is_some() || gang.learned_length.is_some() => {
                        (words::moment(*until, axis.now)) " " span.faint { "(learned)" }
                    },
                    Some(until) => (words::moment(*until, axis.now)),
                    None => span.faint { "not declared" },
                }
            }
        }
    }
}

fn booking_row(axis: &Axis, BookingView { name, booking, nodes, still_running }: &BookingView) -> Markup {
    let (left, right) = (axis.place(booking.start), axis.place(booking.end));
    let label = match booking.start > axis.now {
        true => format!("set aside in {}", duration::spaced(booking.start - axis.now)),
        false => "set aside now".to_owned(),
    };
    html! {
        tr.booking {
            th scope="row" {
                (name) " " span.badge { "booking" }
                @if !still_running.is_empty() { " " span.badge.warn { (still_running.len()) " still running" } }
            }
            td { (booking.queue.as_deref().unwrap_or("–")) }
            td { (counted(nodes.len(), "node")) }
            td.wide {
                svg.track role="img" {
                    title { (label) }
                    @for (steps, x) in axis.marks() { line.now[steps == 0] x1=(x) x2=(x) y1="0" y2="100%" {} }
                    rect.reserved x=(length(left)) y="7" width=(length(right - left)) height="14" rx="3" {}
                }
            }
            td.number { (words::moment(booking.end, axis.now)) }
        }
    }
}
