//! What pinning memory needs of the host: a high enough limit, and safety across a fork.

use std::{env, fs};

use rcgate::server;
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};

use super::Check;
use crate::size::Size;

pub const MEMLOCK: &str = "memlock";
pub const FORK: &str = "fork";

const CAP_IPC_LOCK: u32 = 14;
/// The first Linux that copies pinned pages for a child, so that the parent keeps the device's.
const COPIES_ON_FORK: (u32, u32) = (5, 9);

pub fn locked_memory(staging: Size) -> Check {
    // Rounding buffers up to their size classes adds a quarter, and a page for each session.
    let pages = u64::from(server::Options::default().quotas.total.sessions) * page_size() as u64;
    let need = Size(staging.0.saturating_add(staging.0 / 4 + pages));
    let needs = format!("{staging} of staging needs {need}, plus the gateway's own regions");
    match getrlimit(Resource::Memlock).current.map(Size) {
        None => Check::pass(MEMLOCK, "there is no limit"),
        Some(limit) if may_lock_any_amount() => {
            Check::pass(MEMLOCK, format!("CAP_IPC_LOCK lifts the limit of {limit}"))
        }
        Some(limit) if limit >= need => {
            Check::pass(MEMLOCK, format!("the limit is {limit}; {needs}"))
        }
        Some(limit) => Check::warn(
            MEMLOCK,
            format!("the limit is {limit}, so sessions will fail under load: {needs}"),
            "use `ulimit -l unlimited`, LimitMEMLOCK=infinity in systemd or `--ulimit memlock=-1` \
             in Docker, or grant CAP_IPC_LOCK",
        ),
    }
}

pub fn fork_safety() -> Check {
    let release = proc_file("sys/kernel/osrelease");
    let mut numbers =
        release.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse().ok());
    let linux = format!("Linux {}", release.trim());
    if numbers.next().zip(numbers.next()).is_some_and(|version| version >= COPIES_ON_FORK) {
        return Check::pass(FORK, format!("{linux} copies pinned pages on fork"));
    }
    match ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"].iter().find(|name| env::var_os(name).is_some()) {
        Some(name) => Check::pass(FORK, format!("{name} keeps registered memory from children")),
        None => Check::warn(
            FORK,
            format!(
                "{linux} may not copy pinned pages on fork; rcgate's buffers are safe, but a \
                 region that the gateway registers can lose writes after it forks"
            ),
            "set RDMAV_FORK_SAFE=1, or use Linux 5.9 or later",
        ),
    }
}

/// The capability counts only in the first user namespace, which maps every id to itself.
fn may_lock_any_amount() -> bool {
    let status = proc_file("self/status");
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = effective.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
    let ids = proc_file("self/uid_map");
    effective.is_some_and(|bits| bits >> CAP_IPC_LOCK & 1 == 1)
        && (ids.is_empty() || ids.split_whitespace().eq(["0", "0", "4294967295"]))
}

fn proc_file(path: &str) -> String {
    fs::read_to_string(format!("/proc/{path}")).unwrap_or_default()
}
