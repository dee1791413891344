//! The link protocol from both ends, with simulated devices and a virtual clock.
//!
//! `LINK_SEEDS=FIRST..END` picks the seeds, as `scripts/simulate` does.

mod choices;
mod hostile;
mod memory;
mod network;
mod scenarios;
mod world;

use std::env;
use std::ops::Range;
use std::panic::catch_unwind;

use choices::Choices;
use world::Summary;

fn seeds() -> Range<u64> {
    let text = env::var("LINK_SEEDS").unwrap_or("0..400".into());
    let (first, end) = text.split_once("..").expect("LINK_SEEDS is FIRST..END");
    first.trim().parse().unwrap()..end.trim().parse().unwrap()
}

#[test]
fn every_seed_keeps_the_promises() {
    let mut total = Summary::default();
    for seed in seeds() {
        let run = catch_unwind(|| world::run(Choices::seeded(seed), seed % 4 == 3));
        let run = run.unwrap_or_else(|_| panic!("to repeat it: LINK_SEEDS={seed}..{}", seed + 1));
        total.succeeded += run.succeeded;
        total.failed += run.failed;
        total.closed_gracefully += run.closed_gracefully;
        total.path_failures += run.path_failures;
        total.tampered_with += run.tampered_with;
    }
    println!("seeds {:?}: {total:?}", seeds());
    let count = seeds().count();
    let is_varied = total.succeeded > count
        && total.failed > count
        && total.closed_gracefully > count / 4
        && total.tampered_with > count / 10
        && total.path_failures as usize > count / 20;
    assert!(count < 100 || is_varied, "the runs reach too little");
}
