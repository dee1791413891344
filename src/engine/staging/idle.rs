//! A pool's free lists, and the choices among them. No verbs are called here.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use hashbrown::HashMap;

use super::BufferKind;
use super::buffer::Buffer;
use super::free_list::{FreeList, RecycleStep};
use super::warm::WarmCounts;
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
    pub warm: WarmCounts,
}

impl IdleBuffers {
    pub(super) fn list(&mut self, class: &BufferClass) -> &mut FreeList {
        self.lists.entry_ref(class).or_insert_with(|| FreeList::new(class.size))
    }

    pub(crate) fn take_all(&mut self) -> HashMap<BufferClass, FreeList> {
        std::mem::take(&mut self.lists)
    }

    /// The lists of adapters that are lost.
    pub(crate) fn take_lost(&mut self) -> Vec<(BufferClass, FreeList)> {
        self.lists.extract_if(|class, _| class.rail.adapter.is_lost()).collect()
    }

    /// The buffer that has been idle longest, unless that would take long to unmap for the sake of
    /// one of `size` bytes. Warm ones go last.
    pub(crate) fn evict_for(&mut self, size: usize) -> Option<Buffer> {
        self.evict_oldest(size, is_ordinary).or_else(|| self.evict_oldest(size, Buffer::is_warm))
    }

    /// The buffer that has been idle longest, of those that are not warm.
    pub(super) fn evict_ordinary(&mut self) -> Option<Buffer> {
        self.evict_oldest(usize::MAX, is_ordinary)
    }

    fn evict_oldest(&mut self, size: usize, is_wanted: fn(&Buffer) -> bool) -> Option<Buffer> {
        let ranked = self.lists.iter_mut().filter_map(|(class, list)| {
            let is_slow = class.size > size.max(QUICK_TO_EVICT);
            Some(((is_slow, list.first(is_wanted)?.since), list))
        });
        ranked.min_by_key(|(rank, _)| *rank)?.1.evict(is_wanted)
    }

    /// The largest buffer that counts against `principal`.
    pub(crate) fn evict_own(&mut self, principal: Principal) -> Option<Buffer> {
        let is_own = |buffer: &Buffer| buffer.is_charged_to(principal);
        let with_own = self.lists.iter_mut().filter(|(_, list)| list.first(is_own).is_some());
        with_own.max_by_key(|(class, _)| class.size)?.1.evict(is_own)
    }

    /// A warm buffer of a class that has more than are wanted.
    pub(super) fn take_surplus_warm(&mut self) -> Option<(BufferClass, Buffer)> {
        let mut over = self.lists.iter_mut().filter(|(class, _)| self.warm.has_surplus(class));
        let (class, mut buffer) =
            over.find_map(|(class, list)| Some((class.clone(), list.evict(Buffer::is_warm)?)))?;
        // It stops counting now, so that no other thread frees one in its place.
        buffer.warm = None;
        Some((class, buffer))
    }

    /// What the recycler should do now, or else when it should come again.
    pub(crate) fn next_step(
        &mut self,
        now: Moment,
        idle_ms: u64,
        may_grow: bool,
        max_exposed: usize,
    ) -> Result<(BufferClass, RecycleStep), Moment> {
        if let Some((class, buffer)) = self.take_surplus_warm() {
            return Ok((class, RecycleStep::Discard(buffer)));
        }
        let is_exposed = |class: &BufferClass| class.kind == BufferKind::OnePeer;
        let exposed_lists = self.lists.iter().filter(|(class, _)| is_exposed(class));
        let exposed: usize = exposed_lists.map(|(_, list)| list.len()).sum();
        let mut later = Moment::NEVER;
        for (class, list) in &mut self.lists {
            if exposed > max_exposed
                && is_exposed(class)
                && let Some(buffer) = list.evict(is_ordinary)
            {
                return Ok((class.clone(), RecycleStep::Discard(buffer)));
            }
            match list.next_step(now, idle_ms, may_grow && exposed < max_exposed) {
                Ok(step) => return Ok((class.clone(), step)),
                Err(due) => later = later.min(due),
            }
        }
        Err(later)
    }
}

fn is_ordinary(buffer: &Buffer) -> bool {
    !buffer.is_warm()
}
