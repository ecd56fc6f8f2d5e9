//! Amounts, times and reasons as the page shows them.

use chrono::SecondsFormat;
use maud::{Markup, html};

use crate::human::duration;
use crate::scheduling::model::{Amount, CPU, MEMORY, Resources, Time};
use crate::scheduling::{DownMembers, Estimate, GangSummary};

/// A time as its distance from now, which needs no time zone.
pub fn moment(at: Time, now: Time) -> Markup {
    let exact = at.to_rfc3339_opts(SecondsFormat::Secs, true);
    html! {
        time datetime=(exact) title=(exact) {
            @match (at - now).num_seconds() {
                0 => "now",
                1.. => { "in " (duration::spaced(at - now)) },
                _ => { (duration::spaced(now - at)) " ago" },
            }
        }
    }
}

pub fn start(gang: &GangSummary, now: Time) -> Markup {
    let Some(estimate) = &gang.view.estimate else { return html! { span.faint { "–" } } };
    html! {
        @match (estimate.start(), estimate) {
            (Some(start), _) if start.is_learned => {
                (moment(start.likely.max(now), now)) " "
                span.faint title=(estimate) { "(learned; cautiously " (moment(start.cautious.max(now), now)) ")" }
            },
            (Some(start), _) => span title=(estimate) { (moment(start.likely.max(now), now)) },
            (_, Estimate::NeverFits) => span.faint title=(estimate) { "never fits" },
            (_, Estimate::OverLimit) => span.faint title=(estimate) { "over the limit" },
            _ => span.faint title=(estimate) { "unknown" },
        }
    }
}

/// With thousands apart.
pub fn count(number: impl ToString) -> String {
    let mut text = number.to_string();
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

pub fn amount(resource: &str, amount: Amount) -> String {
    let rounded = |value: f64| format!("{value:.1}").trim_end_matches(".0").to_owned();
    match resource {
        CPU if amount % 1000 == 0 => count(amount / 1000),
        CPU if amount < 1000 => format!("{amount}m"),
        CPU => rounded(amount as f64 / 1000.0),
        MEMORY => {
            let units = [(50, "Pi"), (40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
            let (shift, unit) = units.into_iter().find(|(shift, _)| amount >> shift > 0).unwrap_or((0, ""));
            rounded(amount as f64 / f64::from(shift).exp2()) + unit
        }
        _ => count(amount),
    }
}

pub fn unit(resource: &str) -> &str {
    match resource {
        CPU => "CPU",
        _ if resource.ends_with("/gpu") => "GPU",
        _ => resource,
    }
}

/// Each of device, CPU and memory that is asked for, in that order.
pub fn requests(asks: &Resources) -> impl Iterator<Item = String> {
    let names = asks.device().map(|(name, _)| &**name).into_iter().chain([CPU, MEMORY]);
    names.filter(|name| asks.get(name) > 0).map(|name| format!("{} {}", amount(name, asks.get(name)), unit(name)))
}

pub fn size(gang: &GangSummary) -> String {
    let pods = format!("{} {}", count(gang.members), if gang.members == 1 { "pod" } else { "pods" });
    [pods].into_iter().chain(requests(&gang.asks).next()).collect::<Vec<_>>().join(" · ")
}

/// What a gang has on nodes, which for an elastic one may be less than it asks for.
pub fn bound_size(gang: &GangSummary) -> String {
    if gang.view.bound == gang.members {
        return size(gang);
    }
    let pods = format!("{} of {} pods", count(gang.view.bound), count(gang.members));
    [pods].into_iter().chain(requests(&gang.holds).next()).collect::<Vec<_>>().join(" · ")
}

/// The classes of the badge of a reason or an outcome: all is well, it only has to wait, it waits on a limit, or somebody must act.
pub fn badge(reason: &str) -> &'static str {
    match reason {
        "QuorumBound" | "Succeeded" | "Starting" | "WaitingForLaterMembers" => "badge good",
        "Queued" | "Provisioning" | "WaitingForMembers" | "WorkloadEnded" | "Held" | "Suspended" | "Deleted" => "badge",
        "InsufficientResources"
        | "MinResourcesUnavailable"
        | "QuotaExceeded"
        | "NoDomainFits"
        | "NodesBooked"
        | "SearchLimitReached"
        | "NoFlavorFits"
        | "NodeAvoided"
        | "ProvisioningFailed"
        | "Restarting"
        | "Evicted"
        | "Released"
        | "Preempting"
        | "Preempted" => "badge warn",
        _ => "badge bad",
    }
}

pub fn down_badge(down: &DownMembers) -> Markup {
    html! { span.badge.bad title=(down) { "node " (down.outage.words()) } }
}

/// `part` of `whole` as an SVG length.
pub fn percent(part: Amount, whole: Amount) -> String {
    format!("{:.2}%", (100.0 * part as f64 / whole.max(1) as f64).clamp(0.0, 100.0))
}

/// A key that sorts `node-9` before `node-10`.
pub fn natural(name: &str) -> (String, usize, String) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem.to_owned(), name.len(), name[stem.len()..].to_owned())
}
