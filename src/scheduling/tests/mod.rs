//! The core under a model of everything around it: stories with one point each, and seeded runs with faults.

mod autoscalers;
mod bounded;
mod build;
mod claim_faults;
mod claims;
mod edits;
mod fast_path;
mod faults;
mod flavors;
mod gangs;
mod guarantees;
mod hard_cases;
mod holds;
mod learning;
mod packing;
mod parts;
mod parts_faults;
mod parts_planning;
mod peers;
mod planning;
mod preemption;
mod preferences;
mod properties;
mod records;
mod reservations;
mod restarts;
mod sampling;
mod sharing;
mod shortfalls;
mod stages;
mod tenants;
mod ungrouped;
mod users;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use rand::SeedableRng;
use rand::rngs::SmallRng;

/// Runs `case` for each seed. `MUSTER_SEEDS=0..1000` chooses others, and `MUSTER_SEED=7` replays one with a trace.
fn for_seeds(usual: u64, mut case: impl FnMut(SmallRng)) {
    let number = |text: &str| text.parse::<u64>().expect("a seed is a whole number");
    let seeds = match (std::env::var("MUSTER_SEED"), std::env::var("MUSTER_SEEDS")) {
        (Ok(seed), _) => number(&seed)..number(&seed) + 1,
        (_, Ok(range)) => range.split_once("..").map(|(from, to)| number(from)..number(to)).expect("a range, FROM..TO"),
        _ => 0..usual,
    };
    for seed in seeds {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| case(SmallRng::seed_from_u64(seed)))) {
            eprintln!("failed with seed {seed}: replay it with MUSTER_SEED={seed}");
            resume_unwind(panic);
        }
    }
}
