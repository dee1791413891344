//! A device's shards, each with its own lock, thread, QPs and connections.
//!
//! A QP is in its completion queue's shard. Queues that one thread polls share a shard, so that
//! their frames share packets. Others are spread out, so that threads seldom share a lock or a
//! socket.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::Instant;

use hashbrown::HashMap;

use super::connection::listen;
use super::cq::SoftCq;
use super::frame::{SHARDS, ShardId};
use super::network::{Network, ShardAddress};
use super::progress::Progress;
use super::regions::{RegionCache, RegionTable, SoftMr};
use super::state::ShardState;
use crate::base::{Error, Mutex, Result, error, spawn_thread};

pub(super) struct Shards {
    /// Where the first one listens for them all.
    pub address: SocketAddr,
    shards: Vec<Arc<Progress>>,
    threads: Vec<JoinHandle<()>>,
    regions: Arc<RegionTable>,
    turns: AtomicUsize,
    /// The shard of each poller, for as long as it has a queue.
    pollers: Mutex<HashMap<usize, Weak<ShardId>>>,
}

pub(super) fn cannot_open(address: IpAddr, cause: std::io::Error) -> Error {
    error!(Internal, "cannot open soft on {address}: {cause}")
}

impl Shards {
    pub(super) fn new(ip: IpAddr) -> Result<Self> {
        let failed = |cause| cannot_open(ip, cause);
        let listener = listen(ip).map_err(failed)?;
        let (address, regions) = (listener.local_addr().map_err(failed)?, RegionTable::new());
        let (opened, connections) = (Instant::now(), Arc::<AtomicUsize>::default());
        let make = |shard, listener, others| {
            let own = ShardAddress { device: address, shard };
            let network = Network::new(own, listener, connections.clone());
            let cache = RegionCache::new(&regions, shard);
            let state = ShardState::new(network.map_err(failed)?, cache);
            Ok(Arc::new(Progress::new(state, opened, others)))
        };
        let others = (1..SHARDS).map(|shard| make(ShardId::of(shard), None, Vec::new()));
        let mut shards = others.collect::<Result<Vec<_>>>()?;
        shards.insert(0, make(ShardId::of(0), Some(listener), shards.clone())?);

        let mut all = Self {
            address,
            shards,
            threads: Vec::new(),
            regions,
            turns: 0.into(),
            pollers: Mutex::default(),
        };
        for shard in all.shards.clone() {
            all.threads.push(spawn_thread("rcgate-soft", move || shard.run())?);
        }
        Ok(all)
    }

    pub(super) fn get(&self, shard: ShardId) -> &Progress {
        &self.shards[shard.index()]
    }

    /// A queue that has no poller takes the next shard in turn.
    pub(super) fn of_cq(&self, cq: &SoftCq) -> ShardId {
        **cq.shard.get_or_init(|| ShardId::of(self.turns.fetch_add(1, Relaxed) as u32).into())
    }

    /// A new poller takes the shard that has the fewest.
    pub(super) fn of_poller(&self, poller: usize) -> Arc<ShardId> {
        let mut pollers = self.pollers.lock();
        if let Some(shard) = pollers.get(&poller).and_then(Weak::upgrade) {
            return shard;
        }
        let mut counts = [0; SHARDS as usize];
        pollers
            .retain(|_, shard| shard.upgrade().map(|shard| counts[shard.index()] += 1).is_some());
        let emptiest = (0..SHARDS).min_by_key(|&shard| counts[shard as usize]).unwrap_or(0);
        let shard = Arc::new(ShardId::of(emptiest));
        pollers.insert(poller, Arc::downgrade(&shard));
        shard
    }

    /// Has a shard's own thread take over from whoever was polling it.
    pub(super) fn end_polling(&self, shard: ShardId) {
        if self.get(shard).end_polling() {
            self.threads[shard.index()].thread().unpark();
        }
    }

    /// Gives its key.
    pub(super) fn add_region(&self, region: SoftMr) -> Result<u32> {
        self.regions.insert(region)
    }

    /// Afterwards no shard touches its memory.
    pub(super) fn remove_region(&self, key: u32) {
        let Some(region) = self.regions.remove(key) else { return };
        for &shard in &region.users {
            self.get(shard).with(|state| {
                state.context.network.copy_borrowed(|borrowed| borrowed.span.key == key);
                state.context.regions.forget(key);
            });
        }
    }
}

impl Drop for Shards {
    fn drop(&mut self) {
        self.shards.iter().for_each(|shard| shard.close());
        self.threads.iter().for_each(|thread| thread.thread().unpark());
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}
