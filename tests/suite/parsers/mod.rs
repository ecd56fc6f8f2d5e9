//! A quick, seeded version of the fuzz targets: samples from `seeds/` with a few random edits each.

mod checks;
mod objects;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

const PIECES: [&str; 20] = [
    "0",
    "9",
    ".",
    "-",
    "e",
    "Ei",
    "n",
    "h",
    "µ",
    " ",
    "\"",
    "\\",
    "null",
    "[]",
    "{}",
    ",",
    "e2147483647",
    "9223372036854775808",
    "99999999999999999999999999999999999999999",
    "0000000000000000000000000000000000000001",
];

fn mutate_and(check: fn(&[u8]) -> bool, parser: &str, rounds: usize) {
    let folder = format!("{}/tests/suite/parsers/seeds/{parser}", env!("CARGO_MANIFEST_DIR"));
    let mut seeds: Vec<Vec<u8>> =
        std::fs::read_dir(folder).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    seeds.sort();
    assert!(seeds.iter().all(|seed| check(seed)));
    let (mut random, mut accepted) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..rounds {
        let mut input = seeds.choose(&mut random).unwrap().clone();
        for _ in 0..random.random_range(1..=3) {
            let start = random.random_range(0..=input.len());
            let end = input.len().min(start + random.random_range(0..3));
            let piece = match random.random_range(0..4) {
                0 => vec![random.random()],
                1 => Vec::new(),
                _ => PIECES.choose(&mut random).unwrap().as_bytes().to_vec(),
            };
            input.splice(start..end, piece);
        }
        let read = std::panic::catch_unwind(|| check(&input));
        accepted += usize::from(read.unwrap_or_else(|_| panic!("the input was {}", input.escape_ascii())));
    }
    assert!(accepted > rounds / 20 && accepted < rounds, "{accepted} of {rounds} inputs were read");
}

#[test]
fn no_request_panics() {
    mutate_and(checks::request, "request", 4_000);
}

#[test]
fn any_quantity_is_refused_or_read_exactly() {
    mutate_and(checks::quantity, "quantity", 20_000);
}

#[test]
fn any_duration_is_refused_or_read_exactly() {
    mutate_and(checks::duration, "duration", 20_000);
}

#[test]
fn no_object_upsets_the_core() {
    let rounds: u64 = std::env::var("MUSTER_FUZZ_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    let binds = |seed: &u64| {
        let mut input = [0; 1024];
        StdRng::seed_from_u64(*seed).fill(&mut input);
        std::panic::catch_unwind(|| objects::objects(&input)).unwrap_or_else(|_| panic!("the seed was {seed}"))
    };
    let bound = (0..rounds).filter(binds).count() as u64;
    assert!(bound > rounds / 10, "pods were bound in {bound} of {rounds} runs");
}
