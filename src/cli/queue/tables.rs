//! The tables of `muster queue`.

use std::collections::BTreeSet;

use super::sweeps;
use crate::cli::output::{Page, is_main, requests};
use crate::human::{counted, duration};
use crate::inspect::listing::Listing;
use crate::inspect::pod_sets::{PodSet, WaitingPods};
use crate::inspect::{Amounts, QueueUse, Selection, StartTimes};
use crate::scheduling::Reason;
use crate::scheduling::model::{Start, Time};

/// A gang, or pods that bind one by one.
struct Waiter<'a> {
    turn: Option<u64>,
    /// As it is shown.
    turns: String,
    namespace: &'a str,
    name: String,
    queue: &'a str,
    size: String,
    requests: &'a Amounts,
    created: Option<Time>,
    reason: &'a str,
    message: &'a str,
    start: StartTimes,
}

pub fn write(page: &mut Page, listing: &Listing, scope: Option<&str>, selection: &Selection) {
    waiting(page, listing, scope, selection);
    running(page, listing, scope);
    let is_folded = |gangs: &[_]| sweeps::fold(gangs, page.wide).len() < gangs.len();
    if is_folded(&listing.waiting) || is_folded(&listing.running) {
        page.heading("A name with * is a sweep, and its row shows the first gang. -o wide lists each.");
    }
    queues(page, &listing.queues);
    flavors(page, &listing.queues);
    users(page, &listing.queues);
    let over: Vec<_> = listing.queues.iter().filter_map(|queue| queue.over_limit.as_ref()).collect();
    if !over.is_empty() {
        page.heading("Over the limit");
        for message in over {
            page.line(message);
        }
    }
    page.notes(&listing.notes);
}

/// As `explain` takes it.
fn title(set: &PodSet) -> String {
    match &*set.kind {
        "PodGroup" => set.name.clone(),
        kind => format!("{}/{}", kind.to_lowercase(), set.name),
    }
}

fn age(now: Time, created: Option<Time>) -> Option<String> {
    Some(created.map(|at| duration::compact(now - at)).unwrap_or_default())
}

fn waiter(pods: &WaitingPods, size: String) -> Waiter<'_> {
    Waiter {
        turn: pods.queue_position,
        turns: pods.queue_position.map(|turn| turn.to_string()).unwrap_or_default(),
        namespace: &pods.set.namespace,
        name: title(&pods.set),
        queue: &pods.set.queue,
        size,
        requests: &pods.set.requests,
        created: pods.set.creation_timestamp,
        reason: &pods.reason,
        message: &pods.message,
        start: pods.start,
    }
}

fn waiting(page: &mut Page, listing: &Listing, scope: Option<&str>, selection: &Selection) {
    let gangs = sweeps::fold(&listing.waiting, page.wide).into_iter().map(|sweep| {
        let gang = sweep.first();
        Waiter {
            turn: gang.queue_position,
            turns: sweep.turns(),
            namespace: &gang.namespace,
            name: sweep.name(),
            queue: &gang.queue,
            size: gang.min_member.to_string(),
            requests: &gang.requests,
            created: gang.creation_timestamp,
            reason: &gang.reason,
            message: &gang.message,
            start: gang.start,
        }
    });
    let (nothing, why) = (Amounts::new(), Reason::Suspended.to_string());
    let suspended = listing.suspended.iter().map(|it| Waiter {
        turn: None,
        turns: String::new(),
        namespace: &it.namespace,
        name: format!("{}/{}", it.kind.to_lowercase(), it.name),
        queue: &it.queue,
        size: String::new(),
        requests: &nothing,
        created: it.creation_timestamp,
        reason: Reason::Suspended.code(),
        message: &why,
        start: StartTimes::default(),
    });
    let members = listing.waiting_members.iter().map(|it| waiter(it, format!("+{}", counted(it.set.pods, "member"))));
    let pods = listing.waiting_pods.iter().map(|it| waiter(it, counted(it.set.pods, "pod")));
    let mut all: Vec<Waiter> = gangs.chain(members).chain(pods).chain(suspended).collect();
    all.sort_by_key(|it| it.turn.unwrap_or(u64::MAX));
    let gang = if selection.is_empty() { "gang" } else { "such gang" };
    match scope {
        _ if !all.is_empty() => page.heading("Waiting"),
        Some(namespace) => page.heading(&format!("No {gang} waits in namespace {namespace}.")),
        None => page.heading(&format!("No {gang} waits.")),
    }
    let is_learned = |it: &Waiter| it.start.estimate_basis == Some(Start::LEARNED);
    let shows_cautious = page.wide && all.iter().any(is_learned);
    let rows = all.iter().map(|it| {
        let start = format!("{}{}", if is_learned(it) { "~" } else { "" }, page.when(it.start.estimated_start_time));
        [
            ("TURN", Some(it.turns.clone())),
            ("NAMESPACE", scope.is_none().then(|| it.namespace.to_owned())),
            ("NAME", Some(it.name.clone())),
            ("QUEUE", Some(it.queue.to_owned())),
            ("SIZE", Some(it.size.clone())),
            ("REQUESTS", Some(requests(it.requests, page.wide))),
            ("AGE", age(page.now, it.created)),
            ("REASON", Some(it.reason.to_owned())),
            ("START", Some(start)),
            ("CAUTIOUS", shows_cautious.then(|| page.when(it.start.cautious_start_time))),
            ("MESSAGE", page.wide.then(|| it.message.to_owned())),
        ]
    });
    let rows = rows.collect();
    section(page, None, rows);
}

fn running(page: &mut Page, listing: &Listing, scope: Option<&str>) {
    let (wide, now) = (page.wide, page.now);
    let gangs = sweeps::fold(&listing.running, wide).into_iter().map(|sweep| {
        let gang = sweep.first();
        [
            ("NAMESPACE", scope.is_none().then(|| gang.namespace.clone())),
            ("NAME", Some(sweep.name())),
            ("QUEUE", Some(gang.queue.clone())),
            ("BOUND", Some(format!("{}/{}", gang.bound, gang.min_member))),
            ("REQUESTS", Some(requests(&gang.bound_requests, wide))),
            ("AGE", age(now, gang.creation_timestamp)),
            ("PHASE", Some(gang.phase.clone())),
            ("END", Some(page.when(gang.expected_end_time))),
            ("NODES", wide.then(|| gang.nodes.join(","))),
        ]
    });
    let gangs = gangs.collect();
    section(page, Some("Running"), gangs);
    let pods = listing.running_pods.iter().map(|set| {
        [
            ("NAMESPACE", scope.is_none().then(|| set.namespace.clone())),
            ("NAME", Some(title(set))),
            ("QUEUE", Some(set.queue.clone())),
            ("PODS", Some(set.pods.to_string())),
            ("REQUESTS", Some(requests(&set.requests, wide))),
            ("AGE", age(now, set.creation_timestamp)),
            ("NODES", wide.then(|| set.nodes.join(","))),
        ]
    });
    section(page, Some("Running in no gang"), pods.collect());
}

/// Those with a quota, and of those in use all, or without any quota the main ones. There is at least one, if nameless.
fn resources<'a>(used: &'a Amounts, quotas: &[&'a Amounts], wide: bool) -> BTreeSet<&'a str> {
    let mut resources: BTreeSet<&str> = quotas.iter().flat_map(|quota| quota.keys()).map(|it| &**it).collect();
    let any = resources.is_empty();
    resources.extend(used.keys().map(|it| &**it).filter(|name| wide || any && is_main(name, used)));
    if resources.is_empty() {
        resources.insert("");
    }
    resources
}

fn cell(amounts: &Amounts, resource: &str, absent: &str) -> Option<String> {
    Some(amounts.get(resource).map_or(absent, |amount| amount).to_owned())
}

fn queues(page: &mut Page, queues: &[QueueUse]) {
    let (mut rows, any_cap) = (Vec::new(), queues.iter().any(|queue| queue.max_priority.is_some()));
    for queue in queues {
        let quotas = [&queue.guaranteed, &queue.guaranteed_in_force, &queue.limit];
        rows.extend(resources(&queue.used, &quotas, page.wide).into_iter().map(|resource| {
            [
                ("QUEUE", Some(queue.name.clone())),
                ("PARENT", Some(queue.parent.clone().unwrap_or_default())),
                ("RESOURCE", Some(resource.to_owned())),
                ("USED", cell(&queue.used, resource, "0")),
                ("GUARANTEED", cell(&queue.guaranteed_in_force, resource, "")),
                ("LIMIT", cell(&queue.limit, resource, "")),
                ("MAX-PRIORITY", any_cap.then(|| queue.max_priority.map(|cap| cap.to_string()).unwrap_or_default())),
            ]
        }));
    }
    section(page, Some("Queues"), rows);
}

fn flavors(page: &mut Page, queues: &[QueueUse]) {
    let mut rows = Vec::new();
    for (queue, (name, flavor)) in queues.iter().flat_map(|queue| queue.flavors.iter().map(move |it| (queue, it))) {
        rows.extend(resources(&flavor.used, &[&flavor.guaranteed, &flavor.limit], page.wide).into_iter().map(
            |resource| {
                [
                    ("QUEUE", Some(queue.name.clone())),
                    ("FLAVOR", Some(name.clone())),
                    ("RESOURCE", Some(resource.to_owned())),
                    ("USED", cell(&flavor.used, resource, "0")),
                    ("GUARANTEED", cell(&flavor.guaranteed, resource, "")),
                    ("LIMIT", cell(&flavor.limit, resource, "")),
                ]
            },
        ));
    }
    section(page, Some("Flavors"), rows);
}

/// Unless the page is wide, a queue's only user is left out where no limit applies to them.
fn users(page: &mut Page, queues: &[QueueUse]) {
    let wide = page.wide;
    let shown = || queues.iter().filter(|queue| wide || queue.users.len() > 1 || !queue.per_user_limit.is_empty());
    let mut rows = Vec::new();
    for (queue, user) in shown().flat_map(|queue| queue.users.iter().map(move |user| (queue, user))) {
        rows.extend(resources(&user.used, &[&queue.per_user_limit], wide).into_iter().map(|resource| {
            [
                ("QUEUE", Some(queue.name.clone())),
                ("USER", Some(user.name.clone())),
                ("RESOURCE", Some(resource.to_owned())),
                ("USED", cell(&user.used, resource, "0")),
                ("LIMIT", cell(&queue.per_user_limit, resource, "")),
            ]
        }));
    }
    section(page, Some("Users"), rows);
    for queue in shown().filter(|queue| queue.user_count > queue.users.len() as u64) {
        page.line(&format!("Queue {} has {} users; these use most", queue.name, queue.user_count));
    }
}

fn section<const N: usize>(page: &mut Page, heading: Option<&str>, rows: Vec<[(&'static str, Option<String>); N]>) {
    if !rows.is_empty() {
        if let Some(heading) = heading {
            page.heading(heading);
        }
        page.table(rows);
    }
}
