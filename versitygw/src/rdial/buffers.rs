//! The gateway's staging buffers. One is allocated before its port is known and outlives its
//! transfer, so each is a region, which every port can use.

use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use rcgate::base::{Moment, Mutex, Result, bail, error};
use rcgate::engine::{BackgroundJob, Fabric, Pool};
use rcgate::memory::{Area, Region, size_class};

/// The ABI's limit.
const MAX_LEN: u64 = u32::MAX as u64;
/// As much as versitygw lets its sessions stage.
const MAX_IDLE_BYTES: usize = 4 << 30;

#[derive(Default)]
struct Lists {
    /// By address, each with the length that was asked for.
    lent: HashMap<usize, (Arc<Region>, u64)>,
    /// By size, newest last, each with when it is to go.
    idle: HashMap<usize, Vec<(Arc<Region>, Moment)>>,
    idle_bytes: usize,
}

pub struct RegionPool {
    fabric: Arc<Fabric>,
    lists: Mutex<Lists>,
    sweeper: BackgroundJob,
}

impl RegionPool {
    pub fn new(fabric: &Arc<Fabric>) -> Arc<Self> {
        let sweep = |pool: &Arc<Self>| pool.sweep(Moment::precise());
        let pool = Arc::new_cyclic(|pool| Self {
            fabric: fabric.clone(),
            lists: Mutex::default(),
            sweeper: fabric.runtime.background_job(pool, sweep),
        });
        fabric.add_pool(Arc::downgrade(&pool) as Weak<dyn Pool>);
        pool
    }

    /// Gives a buffer's address. Like `malloc`, it may hold what the gateway freed.
    pub fn allocate(&self, len: u64) -> Result<usize> {
        if !(1..=MAX_LEN).contains(&len) {
            bail!(Arg, "a buffer takes 1 to {MAX_LEN} bytes, not {len}");
        }
        let size = size_class(len as usize);
        let idle = self.lists.lock().take_idle(size);
        let region = idle.map_or_else(|| self.make(size), Ok)?;
        let start = region.area().pointer(0, size)? as usize;
        self.lists.lock().lent.insert(start, (region, len));
        Ok(start)
    }

    /// The buffer at `start`, if it has `len` bytes.
    pub fn region(&self, start: usize, len: u64) -> Result<Arc<Region>> {
        match self.lists.lock().lent.get(&start) {
            Some((region, has)) if len <= *has => Ok(region.clone()),
            Some((_, has)) => bail!(Arg, "a buffer of {has} bytes cannot give {len}"),
            None => Err(not_lent()),
        }
    }

    pub fn free(&self, start: usize) -> Result<()> {
        let expiry = Moment::now().after(self.fabric.config.pool_idle_ms);
        let mut lists = self.lists.lock();
        let (region, _) = lists.lent.remove(&start).ok_or_else(not_lent)?;
        let (size, is_in_use) = (region.area().size(), Arc::strong_count(&region) > 1);
        if is_in_use || lists.idle_bytes + size > MAX_IDLE_BYTES {
            // Deregistering is slow.
            drop(lists);
            return Ok(());
        }
        lists.idle_bytes += size;
        lists.idle.entry(size).or_default().push((region, expiry));
        drop(lists);
        self.sweeper.run_by(expiry);
        Ok(())
    }

    fn make(&self, size: usize) -> Result<Arc<Region>> {
        let area = self.fabric.with_room(|| Area::map(size, None, None));
        let region = area.and_then(|area| self.fabric.register(area));
        region.map_err(|cause| error!(Limit, "{cause}"))
    }

    /// Unmaps the idle buffers that are to go by `now`, and says when the next is.
    fn sweep(&self, now: Moment) -> Moment {
        let (mut lists, mut expired, mut next) = (self.lists.lock(), Vec::new(), Moment::NEVER);
        for list in lists.idle.values_mut() {
            expired.extend(list.extract_if(.., |(_, expiry)| *expiry <= now));
            next = list.first().map_or(next, |(_, expiry)| next.min(*expiry));
        }
        lists.idle_bytes -= expired.iter().map(|(region, _)| region.area().size()).sum::<usize>();
        drop(lists);
        next
    }
}

impl Lists {
    fn take_idle(&mut self, size: usize) -> Option<Arc<Region>> {
        let (region, _) = self.idle.get_mut(&size)?.pop()?;
        self.idle_bytes -= size;
        Some(region)
    }
}

impl Pool for RegionPool {
    fn empty(&self) {
        self.sweep(Moment::NEVER);
    }

    /// The fabric takes regions off a lost adapter by itself.
    fn forget_lost(&self) {}
}

fn not_lent() -> rcgate::base::Error {
    error!(Arg, "that is not a buffer from rdial_alloc or rdial_read")
}
