//! What the tests that move bytes share. Each test binary uses a part of it.
#![allow(dead_code, unsafe_code)]

pub mod faulty;
mod faulty_tokens;
pub mod rig;
pub mod sweep;

use std::time::{Duration, Instant};
use std::{env, thread};

use rcgate::base::{Result, Status};

pub fn server_device() -> String {
    env::var("TEST_SERVER_DEVICE").unwrap_or("soft".into())
}

pub fn client_device() -> String {
    env::var("TEST_CLIENT_DEVICE").unwrap_or("soft".into())
}

/// Waits for background work. The limit is only there to turn a hang into a failure.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(30), "never happened: {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Asserts a failure with this status, whose message has `naming` in it.
#[track_caller]
pub fn refused<T>(result: Result<T>, status: Status, naming: &str) {
    let failure = result.err().unwrap_or_else(|| panic!("it should have failed with {status:?}"));
    assert_eq!(failure.status, status, "{failure}");
    assert!(failure.message.contains(naming), "{naming:?} is not in: {failure}");
}

/// Bytes that differ for each seed and have no short period.
pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut block = vec![0; len.min(4099)];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(len.div_ceil(4099));
    bytes.truncate(len);
    bytes
}
