//! Several paths under one [`Connection`], with no I/O.
//!
//! A *path* is a link's three queue pairs on one pair of ports. The connection still sees one send
//! queue, whose requests complete in order. Its writes and reads are spread over the paths that are
//! open. Its packets keep to one path at a time, and so do its rendezvous SENDs.
//!
//! A path that fails is *fenced*: both ends destroy its queue pairs, and each hears that the other
//! has. Only then is its unfinished work posted elsewhere, so nothing can land by it once that work
//! has completed. The ends agree on all this by [`Probe`]s.

mod keys;
mod probing;
mod stages;
mod traffic;

use std::collections::VecDeque;

use keys::KeyCache;
use probing::Pings;
use traffic::{PathQueue, Traffic};

use super::proto::{Connection, Pairing};
use super::wire::{Endpoint, PathStage, PathState, Probe, RegionKeys};
use crate::base::{Error, Moment};
use crate::device::{Remote, Sge};

/// Probes that can be on their way along one path, in one direction: a ping and a pong.
pub const PROBE_SLOTS: u8 = 2;

/// A bit for each path.
pub type PathSet = u32;

/// How many paths the two ends have agreed on.
#[derive(Clone, Copy, Debug)]
pub struct PathCount {
    /// Pairs of ports. Path `n` is on pair `n % pairs`.
    pub pairs: usize,
    /// Paths on each.
    pub qps_per_port: usize,
}

/// Where the NICs can use a piece of our memory.
#[derive(Clone, Copy)]
pub struct Placement {
    /// The paths whose devices have it registered.
    pub usable: PathSet,
    /// Those that are nearest to it, if any are known to be.
    pub near: PathSet,
}

/// What the owner knows of our memory.
pub trait Registry {
    /// For a piece that is in a request of the connection's.
    fn placement(&self, sge: &Sge) -> Placement;

    /// The keys of the exposed region that `at` is in.
    fn keys(&self, at: Remote) -> Option<RegionKeys>;
}

/// Control verbs for the owner to run on a path. A path has one job at a time. One that fails
/// leaves no queue pairs, and ends with [`Multipath::handle_stopped`].
#[derive(Clone, Debug)]
pub enum PathJob {
    /// Make its queue pairs, and call [`Multipath::handle_offered`].
    Offer,
    /// Make them and pair them with these, and call [`Multipath::handle_offered`].
    Accept(Endpoint),
    /// Pair those that were offered with these, and call [`Multipath::handle_paired`].
    Pair(Endpoint),
    /// For this reason, stop them, hand over their last completions and destroy them. Then call
    /// [`Multipath::handle_stopped`].
    Stop(Error),
}

#[derive(Default)]
struct Path {
    state: PathState,
    /// The domain of the peer's responder.
    peer_domain: u32,
    /// It has had queue pairs in this epoch, and is not fenced yet.
    needs_fence: bool,
    /// In any epoch.
    has_opened: bool,
    reopen_at: Moment,
    backoff_ms: u64,
    pings: Pings,
    queue: PathQueue,
}

/// The paths of one end of a link.
pub struct Multipath {
    now: Moment,
    /// The end that connected opens paths, and alone gives up a silent one. If both did that, each
    /// could give up the path that the other had kept.
    leads: bool,
    count: PathCount,
    paths: Vec<Path>,
    /// The peer's latest probe.
    peer: Probe,
    probes_sent: u64,
    probe_ms: u64,
    probe_at: Moment,
    traffic: Traffic,
    keys: KeyCache,
    jobs: VecDeque<(usize, PathJob)>,
    failures: u64,
}

impl PathCount {
    /// Enough pairs for the end with more ports to use them all, as far as both allow. `None` if
    /// one path will do, with the keys that descriptors have.
    pub(crate) fn agree(ours: &Endpoint, theirs: &Endpoint) -> Option<Self> {
        let pairs = ours.ports.max(theirs.ports).min(ours.max_ports).min(theirs.max_ports);
        let pairs = usize::from(pairs).clamp(1, Probe::MAX_PATHS);
        let qps_per_port = usize::from(ours.qps_per_port.min(theirs.qps_per_port));
        let count = Self { pairs, qps_per_port: qps_per_port.clamp(1, Probe::MAX_PATHS / pairs) };
        (count.paths() > 1 || ours.domain != 0 || theirs.domain != 0).then_some(count)
    }

    /// How many there are in all.
    pub fn paths(self) -> usize {
        self.pairs * self.qps_per_port
    }
}

impl Multipath {
    /// Starts with path 0 open, as `pairing` describes it, to a responder in `peer_domain`.
    /// `timeout_ms` is our own `peer_timeout_ms`.
    pub fn new(
        now: Moment,
        count: PathCount,
        pairing: &Pairing,
        peer_domain: u32,
        timeout_ms: u32,
    ) -> Self {
        let mut paths = Vec::from_iter((0..count.paths()).map(|_| Path::default()));
        let state = PathState { epoch: 0, stage: PathStage::Open };
        paths[0] =
            Path { state, peer_domain, needs_fence: true, has_opened: true, ..Path::default() };
        Self {
            now,
            leads: pairing.sends_first,
            count,
            peer: Probe {
                paths: paths.iter().map(|path| path.state).collect(),
                ..Probe::default()
            },
            paths,
            probes_sent: 0,
            probe_ms: probing::interval_ms(timeout_ms.min(pairing.peer_timeout_ms)),
            probe_at: if pairing.sends_first { now } else { Moment::NEVER },
            traffic: Traffic::new(pairing.send_depth),
            keys: KeyCache::default(),
            jobs: VecDeque::new(),
            failures: 0,
        }
    }

    /// The next job, and the path that it is for.
    #[inline]
    pub fn poll_job(&mut self) -> Option<(usize, PathJob)> {
        self.jobs.pop_front()
    }

    /// Whether a path on this pair of ports has ever been open.
    pub(crate) fn has_opened(&self, pair: usize) -> bool {
        self.paths.iter().skip(pair).step_by(self.count.pairs).any(|path| path.has_opened)
    }

    fn open_paths(&self) -> PathSet {
        let is_open = |path: &Path| PathSet::from(path.state.stage == PathStage::Open);
        self.paths.iter().enumerate().map(|(index, path)| is_open(path) << index).sum()
    }

    fn report_to(&self, connection: &mut Connection) {
        let open = self.open_paths().count_ones();
        connection.set_paths(open, open.div_ceil(self.count.qps_per_port as u32), self.failures);
    }
}

/// The paths in a set, lowest first.
fn members(set: PathSet) -> impl Iterator<Item = usize> + Clone {
    (0..(PathSet::BITS - set.leading_zeros()) as usize).filter(move |index| set >> index & 1 != 0)
}
