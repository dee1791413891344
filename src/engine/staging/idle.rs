//! A pool's free lists, and the choices among them. No verbs are called here.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use hashbrown::HashMap;

use super::BufferKind;
use super::buffer::Buffer;
use super::free_list::{FreeList, RecycleStep};
use crate::base::{Moment, Principal};
use crate::engine::Rail;

/// A buffer of up to this size is unmapped in about a millisecond.
const QUICK_TO_EVICT: usize = 16 << 20;

/// Buffers that can stand in for each other.
#[derive(Clone)]
pub(crate) struct BufferClass {
    pub rail: Arc<Rail>,
    pub kind: BufferKind,
    pub size: usize,
}

impl BufferClass {
    pub(super) fn new(rail: &Arc<Rail>, kind: BufferKind, size: usize) -> Self {
        Self { rail: rail.clone(), kind, size }
    }

    fn count_in(&self, counts: &HashMap<(BufferKind, usize), usize>) -> usize {
        counts.get(&(self.kind, self.size)).copied().unwrap_or(0)
    }

    /// A rail that is opened again is another rail.
    fn key(&self) -> (*const Rail, BufferKind, usize) {
        (Arc::as_ptr(&self.rail), self.kind, self.size)
    }
}

impl PartialEq for BufferClass {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for BufferClass {}

impl Hash for BufferClass {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

#[derive(Default)]
pub(crate) struct IdleBuffers {
    lists: HashMap<BufferClass, FreeList>,
    /// The last user of each idle buffer that is off its list, being made, renewed or unmapped.
    pub in_work: Vec<Option<Principal>>,
    /// How many buffers of a kind and size each port keeps, however long they are idle.
    pub warm: HashMap<(BufferKind, usize), usize>,
}

impl IdleBuffers {
    pub(super) fn list(&mut self, class: &BufferClass) -> &mut FreeList {
        self.lists.entry_ref(class).or_insert_with(|| FreeList::new(class.size))
    }

    /// Gives the count that it replaces.
    pub(super) fn set_warm(&mut self, kind: BufferKind, size: usize, count: usize) -> usize {
        let key = (kind, size);
        if count == 0 { self.warm.remove(&key) } else { self.warm.insert(key, count) }.unwrap_or(0)
    }

    /// How many more buffers `class` needs to be warm.
    pub(super) fn missing(&mut self, class: &BufferClass) -> usize {
        class.count_in(&self.warm).saturating_sub(self.list(class).len())
    }

    pub(crate) fn take_all(&mut self) -> HashMap<BufferClass, FreeList> {
        std::mem::take(&mut self.lists)
    }

    /// The lists of adapters that are lost.
    pub(crate) fn take_lost(&mut self) -> Vec<(BufferClass, FreeList)> {
        self.lists.extract_if(|class, _| class.rail.adapter.is_lost()).collect()
    }

    /// The buffer that has been idle longest, unless that would take long to unmap for the sake of
    /// one of `size` bytes.
    pub(crate) fn evict_for(&mut self, size: usize) -> Option<Buffer> {
        let non_empty = self.lists.iter_mut().filter(|(_, list)| list.len() > 0);
        let is_slow = |class: &BufferClass| class.size > size.max(QUICK_TO_EVICT);
        non_empty.min_by_key(|(class, list)| (is_slow(class), list.oldest()))?.1.evict()
    }

    /// The largest buffer that `principal` used last.
    pub(crate) fn evict_own(&mut self, principal: Principal) -> Option<Buffer> {
        let with_own = self.lists.iter_mut().filter(|(_, list)| list.has_one_of(principal));
        with_own.max_by_key(|(class, _)| class.size)?.1.evict_one_of(principal)
    }

    /// What the recycler should do now, or else when it should come again.
    pub(crate) fn next_step(
        &mut self,
        now: Moment,
        idle_ms: u64,
        may_grow: bool,
        max_exposed: usize,
    ) -> Result<(BufferClass, RecycleStep), Moment> {
        let is_exposed = |class: &BufferClass| class.kind == BufferKind::OnePeer;
        let exposed_lists = self.lists.iter().filter(|(class, _)| is_exposed(class));
        let exposed: usize = exposed_lists.map(|(_, list)| list.len()).sum();
        let mut later = Moment::NEVER;
        for (class, list) in &mut self.lists {
            let warm = class.count_in(&self.warm);
            if exposed > max_exposed
                && is_exposed(class)
                && list.len() > warm
                && let Some(buffer) = list.evict()
            {
                return Ok((class.clone(), RecycleStep::Discard(buffer)));
            }
            match list.next_step(now, idle_ms, may_grow && exposed < max_exposed, warm) {
                Ok(step) => return Ok((class.clone(), step)),
                Err(due) => later = later.min(due),
            }
        }
        Err(later)
    }
}
