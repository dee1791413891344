//! Two live ends of a link. The input decides what each does, and what is done to their packets.
#![no_main]
#![allow(dead_code, reason = "the simulation's own tests use the rest")]

#[path = "../../../tests/link_sim/choices.rs"]
mod choices;
#[path = "../../../tests/link_sim/hostile.rs"]
mod hostile;
#[path = "../../../tests/link_sim/memory.rs"]
mod memory;
#[path = "../../../tests/link_sim/network/mod.rs"]
mod network;
#[path = "../../../tests/link_sim/world/mod.rs"]
mod world;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((first, script)) = bytes.split_first() else { return };
    world::run(choices::Choices::Scripted(Vec::from(script).into_iter()), first % 4 != 0);
});
