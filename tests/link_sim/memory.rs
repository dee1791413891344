//! One end's memory, which knows what a device may touch.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use rcgate::base::Lkey;
use rcgate::device::Sge;
use rcgate::link::{Buffer, Buffers};
use rcgate::memory::Area;

const BYTES: usize = 16 << 20;
pub const MAX_BLOCK: usize = 256 << 10;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; 2 * MAX_BLOCK];
    fastrand::Rng::with_seed(0).fill(&mut bytes);
    bytes
});

thread_local! {
    /// Kept between runs, since mapping would take longer than a run does.
    static AREAS: [Arc<Area>; 2] = [(); 2].map(|()| Area::map(BYTES, None, None).unwrap());
    /// The same offsets as device memory: the CPU fails to reach them this way.
    static DEVICE: Arc<Area> = {
        let fd = File::open("/dev/null").unwrap().into();
        Area::of_dma_buf(fd, 0, BYTES, true).unwrap()
    };
}

/// Bytes that differ for each key.
pub fn pattern(key: usize, len: usize) -> &'static [u8] {
    &NOISE[key * 4099 % MAX_BLOCK..][..len]
}

pub fn sge(addr: usize) -> Sge {
    Sge { addr: addr as u64, len: 0, lkey: Lkey(0) }
}

/// What a message's buffers are made of.
#[derive(Clone, Copy, PartialEq)]
pub enum MemoryKind {
    Plain,
    Registered,
    Device,
    /// Device memory and plain memory in turn.
    Mixed,
}

/// Addresses are offsets, and none is used twice in a run.
pub struct Memory {
    area: Arc<Area>,
    used: usize,
    /// The start and the end of each block that is lent to the link.
    lent: BTreeMap<usize, usize>,
}

impl Memory {
    pub fn new(side: usize) -> Self {
        Self { area: AREAS.with(|areas| areas[side].clone()), used: 0, lent: BTreeMap::new() }
    }

    pub fn is_nearly_full(&self) -> bool {
        self.used > BYTES / 2
    }

    pub fn lend(&mut self, contents: &[u8]) -> Range<usize> {
        let block = self.used..self.used + contents.len();
        self.write(block.start, contents);
        self.lent.insert(block.start, block.end);
        self.used = block.end + 1;
        block
    }

    pub fn take_back(&mut self, block: &Range<usize>) {
        self.lent.remove(&block.start);
    }

    pub fn is_lent(&self, start: usize, len: usize) -> bool {
        self.lent.range(..=start).next_back().is_some_and(|(_, &end)| start + len <= end)
    }

    pub fn read(&self, block: Range<usize>) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.area.append_to(block.start, block.len(), &mut bytes).unwrap();
        bytes
    }

    pub fn write(&self, start: usize, bytes: &[u8]) {
        self.area.write(start, bytes).unwrap();
    }

    pub fn buffers(&self, block: &Range<usize>, pieces: usize, kind: MemoryKind) -> Buffers {
        let at = |piece| block.start + block.len() * piece / pieces;
        let area = |piece: usize| match (kind, piece % 2) {
            (MemoryKind::Device, _) | (MemoryKind::Mixed, 1) => DEVICE.with(Arc::clone),
            _ => self.area.clone(),
        };
        let piece = |piece| Buffer::Plain(area(piece), at(piece)..at(piece + 1));
        let mut buffers: Buffers = (0..pieces).map(piece).collect();
        buffers.locate_with(|piece| match piece {
            Buffer::Plain(area, part) if kind == MemoryKind::Registered || !area.is_on_host() => {
                Some(sge(part.start))
            }
            _ => None,
        });
        buffers
    }
}
