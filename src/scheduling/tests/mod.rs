//! The core under a model of everything around it: stories with one point each, and seeded runs with faults.

mod build;
mod faults;
mod gangs;
mod planning;
mod preemption;
mod properties;
mod sharing;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use rand::SeedableRng;
use rand::rngs::SmallRng;

/// Runs `case` for seeds from 0. `MUSTER_SEEDS=N` sets how many, and `MUSTER_SEED=N` replays one with a trace.
fn for_seeds(usual: u64, mut case: impl FnMut(SmallRng)) {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a whole number"));
    let seeds = setting("MUSTER_SEED").map_or(0..setting("MUSTER_SEEDS").unwrap_or(usual), |seed| seed..seed + 1);
    for seed in seeds {
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| case(SmallRng::seed_from_u64(seed)))) {
            eprintln!("failed with seed {seed}: replay it with MUSTER_SEED={seed}");
            resume_unwind(panic);
        }
    }
}
