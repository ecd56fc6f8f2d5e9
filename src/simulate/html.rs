//! A comparison as one page that needs nothing else: the tables, and a timeline for each policy.

use super::replay::{Replay, Sample};
use super::score::{self, Comparison};
use super::trace::Trace;
use super::{tables, text};
use crate::api::limits;
use crate::human::duration;
use crate::scheduling::model::Time;

/// Of every chart, in its own units. A chart over time has one mean per unit.
const WIDTH: usize = 900;

/// The most jobs that get a bar each.
const BARS: usize = 200;

const STYLE: &str = "\
:root{color-scheme:light dark}body{font:15px/1.5 system-ui,sans-serif;max-width:920px;margin:2em auto;padding:0 1em}\
table{border-collapse:collapse}td,th{padding:.2em .9em;text-align:right;border-bottom:1px solid #8884}\
th:first-child{text-align:left;white-space:pre}tbody th{font-weight:400}figure{margin:1em 0}\
svg{display:block;width:100%;background:#8881}text{font-size:10px;fill:currentColor}\
.run{fill:#4a90d9}.wait{fill:#e0a030}.lost{fill:#d9534f}.axis{display:flex;justify-content:space-between;font-size:12px}";

pub fn render(title: &str, trace: &Trace, replays: &[Replay], comparison: &Comparison) -> String {
    let title = escape(title);
    let more =
        tables::of(comparison).into_iter().map(|it| format!("<h2>{}</h2>{}", escape(&it.title), table(&it.rows)));
    let tables: String = [table(&text::rows(comparison))].into_iter().chain(more).collect();
    let notes: String = text::notes(comparison).iter().map(|note| format!("<li>{}</li>", escape(note))).collect();
    let end = replays.iter().map(|replay| score::end_of(trace, replay)).max().unwrap_or(trace.start);
    let axis = Axis { start: trace.start, seconds: (end - trace.start).as_seconds_f64().max(1.0) };
    let timelines: String = replays.iter().map(|replay| timeline(trace, replay, &axis)).collect();
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
         <meta name=\"viewport\" content=\"width=device-width,initial-scale=1\"><title>muster simulate: {title}</title>\
         <style>{STYLE}</style></head>\n<body><h1>{title}</h1><p>{}</p>\n\
         {tables}<ul>{notes}</ul>\n{timelines}</body></html>\n",
        text::heading(comparison)
    )
}

fn table(rows: &[Vec<String>]) -> String {
    let head: String = rows[0].iter().map(|cell| format!("<th scope=\"col\">{}</th>", escape(cell))).collect();
    let row = |row: &Vec<String>| {
        let cells: String = row[1..].iter().map(|cell| format!("<td>{}</td>", escape(cell))).collect();
        format!("<tr><th scope=\"row\">{}</th>{cells}</tr>\n", escape(&row[0]))
    };
    let body: String = rows[1..].iter().map(row).collect();
    format!("<table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>\n")
}

/// Every policy has the same one, so that their charts compare.
struct Axis {
    start: Time,
    seconds: f64,
}

impl Axis {
    fn x(&self, time: Time) -> f64 {
        ((time - self.start).as_seconds_f64() / self.seconds).clamp(0.0, 1.0) * WIDTH as f64
    }

    fn figure(&self, caption: &str, height: usize, shapes: &str) -> String {
        let tick = |quarter: u8| format!("<span>{}</span>", duration::decimal(self.seconds * f64::from(quarter) / 4.0));
        format!(
            "<figure><figcaption>{caption}</figcaption><svg viewBox=\"0 0 {WIDTH} {height}\" role=\"img\" \
             aria-label=\"{caption}\">{shapes}</svg><div class=\"axis\">{}</div></figure>\n",
            (0..=4).map(tick).collect::<String>()
        )
    }

    fn means(&self, samples: &[Sample], value: impl Fn(&Sample) -> f64) -> Vec<f64> {
        let mut means = vec![0.0; WIDTH];
        let untils = samples.iter().skip(1).map(|next| self.x(next.at)).chain([WIDTH as f64]);
        for (sample, until) in samples.iter().zip(untils) {
            let from = self.x(sample.at);
            for (x, mean) in means.iter_mut().enumerate().take(until.ceil() as usize).skip(from as usize) {
                *mean += value(sample) * (until.min(x as f64 + 1.0) - from.max(x as f64));
            }
        }
        means
    }
}

fn timeline(trace: &Trace, replay: &Replay, axis: &Axis) -> String {
    let resource = trace.resource();
    let used = axis.means(&replay.samples, |sample| sample.used as f64);
    let waiting = axis.means(&replay.samples, |sample| sample.waiting as f64);
    let most = waiting.iter().copied().fold(1.0, f64::max);
    let mut section = format!("<h2>Timeline: {}</h2>\n", score::policy_name(replay.policy));
    let caption = format!("{} in use, from 0 to 100%", escape(resource));
    section += &axis.figure(&caption, 80, &area("run", &used, (trace.capacity(resource) as f64).max(1.0)));
    section += &axis.figure(&format!("Gangs waiting, from 0 to {most:.0}"), 80, &area("wait", &waiting, most));
    if trace.jobs.len() <= BARS {
        let caption = "Each gang: waiting in amber, running in blue, and runs that were evicted in red";
        section += &axis.figure(caption, 14 * trace.jobs.len(), &bars(trace, replay, axis));
    }
    section
}

fn area(class: &str, values: &[f64], top: f64) -> String {
    let steps: String = values.iter().map(|value| format!("V{:.1}h1", 80.0 - 80.0 * value / top)).collect();
    format!("<path class=\"{class}\" d=\"M0 80{steps}V80Z\"/>")
}

fn bars(trace: &Trace, replay: &Replay, axis: &Axis) -> String {
    let mut shapes = String::new();
    for (index, (job, result)) in trace.jobs.iter().zip(&replay.results).enumerate() {
        let bar = |class: &str, from: Time, until: Option<Time>| {
            let (x, y) = (axis.x(from), 14 * index + 1);
            let width = (until.map_or(WIDTH as f64, |until| axis.x(until)) - x).max(0.0);
            format!("<rect class=\"{class}\" x=\"{x:.1}\" y=\"{y}\" width=\"{width:.1}\" height=\"12\"/>")
        };
        let name = escape(&job.key.name);
        shapes += &format!(
            "<g><title>{name}: {} members</title>{}",
            job.members(),
            bar("wait", job.submitted, result.started)
        );
        shapes.extend(result.lost.iter().map(|(from, until)| bar("lost", *from, Some(*until))));
        if let Some(start) = result.started {
            shapes += &bar("run", start, job.runtime.map(|runtime| limits::after(start, runtime)));
        }
        let x = axis.x(job.submitted).min(WIDTH as f64 - 80.0) + 2.0;
        shapes += &format!("<text x=\"{x:.1}\" y=\"{}\">{name}</text></g>\n", 14 * index + 11);
    }
    shapes
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
