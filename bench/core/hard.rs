//! The hard cases: how long one step keeps the core, what a gang costs at rest, and how those grow.

use chrono::TimeDelta;

use crate::hard_cases::{CASES, Input, Run, SUBJECT, queued};
use crate::scheduling::Core;

pub const NODES: usize = 5000;

/// Each figure is the least of this many runs, since other work on the machine can only add to it.
const RUNS: usize = 3;

/// How long the core has to come to rest, which is less than `maxScheduleTime`, and how long it is then watched.
const SETTLING: TimeDelta = TimeDelta::seconds(25);
const REST: TimeDelta = TimeDelta::minutes(10);

/// In milliseconds of the thread's CPU time.
struct Costs {
    longest_step: f64,
    /// From the first pod's arrival until the core is at rest.
    settling: f64,
    /// Absent for a gang that does not wait.
    at_rest: Option<f64>,
}

fn cpu_time(_: &Core) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec.unsigned_abs() * 1_000_000_000 + time.tv_nsec.unsigned_abs()
}

fn measure_once(input: Input) -> (Costs, &'static str) {
    let millis = |nanos: u64| nanos as f64 / 1e6;
    let mut run = Run::new(input.cluster, cpu_time);
    run.submit(input.gangs);
    run.pass(SETTLING);
    let ((longest, settling), outcome) = (run.take_costs(), run.outcome(SUBJECT));
    let waits = !matches!(outcome, "Starting" | "Preempting");
    if waits {
        run.pass(REST);
    }
    let (longest_at_rest, at_rest) = run.take_costs();
    let longest_step = millis(longest.max(longest_at_rest));
    (Costs { longest_step, settling: millis(settling), at_rest: waits.then_some(millis(at_rest)) }, outcome)
}

fn measure(input: impl Fn() -> Input) -> (Costs, &'static str) {
    let runs = (0..RUNS).map(|_| measure_once(input()));
    let least = runs.reduce(|(one, outcome), (other, _)| {
        let at_rest = one.at_rest.zip(other.at_rest).map(|(one, other)| one.min(other));
        let longest_step = one.longest_step.min(other.longest_step);
        (Costs { longest_step, settling: one.settling.min(other.settling), at_rest }, outcome)
    });
    least.expect("there is a run")
}

/// Prints the cases whose names contain `filter`.
pub fn print_gangs(filter: &str) {
    println!("| On 5,000 nodes | Outcome | Longest step | Until at rest | Against 500 nodes | At rest |");
    println!("|---|---|---|---|---|---|");
    for case in CASES.iter().filter(|case| case.name.contains(filter)) {
        let (small, _) = measure(|| (case.build)(NODES / 10));
        let (Costs { longest_step, settling, at_rest }, outcome) = measure(|| (case.build)(NODES));
        let share = |cost: f64| format!("{:.2}%", 100.0 * cost / REST.num_milliseconds() as f64);
        let (name, growth, at_rest) = (case.name, settling / small.settling, at_rest.map(share).unwrap_or_default());
        println!("| {name} | `{outcome}` | {longest_step:.0} ms | {settling:.0} ms | {growth:.1} | {at_rest} |");
    }
}

pub fn print_queues() {
    let cost = |nodes, gangs, queues, parent| measure(|| queued(nodes, gangs, queues, parent)).0;
    println!("| Waiting gangs | Longest step | Until at rest | Ratio | Against |");
    println!("|---|---|---|---|---|");
    let row = |name: &str, costs: &Costs, against: &str, base: &Costs| {
        let (Costs { longest_step, settling, .. }, ratio) = (costs, costs.settling / base.settling);
        println!("| {name} | {longest_step:.0} ms | {settling:.0} ms | {ratio:.1} | {against} |");
    };
    let (plain, flat) = (cost(NODES, 2000, 0, None), cost(NODES, 2000, 200, None));
    row("2,000 in 200 queues", &flat, "no queues", &plain);
    row("2,000 in 200 queues with one parent", &cost(NODES, 2000, 200, Some("all")), "no queues", &plain);
    row("2,000 in 200 queues", &flat, "500 nodes", &cost(NODES / 10, 2000, 200, None));
    row("20,000 in 200 queues", &cost(NODES, 20_000, 200, None), "2,000 in 200", &flat);
    row("2,000 in 2,000 queues", &cost(NODES, 2000, 2000, None), "2,000 in 200", &flat);
    row("20,000 in 2,000 queues", &cost(NODES, 20_000, 2000, None), "2,000 in 200", &flat);
}
