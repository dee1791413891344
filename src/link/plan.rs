//! A batch of one-sided work, checked and reduced to addresses.

use std::iter::Peekable;
use std::sync::Arc;

use smallvec::SmallVec;

use super::local_keys::LocalKeys;
use super::wire::{Descriptor, Endpoint, Rights};
use crate::base::{Gid, Lkey, Result, bail};
use crate::device::{LocalKey, Remote, Sge};
use crate::engine::Rail;
use crate::memory::{Range, Region};

/// Which way one-sided work moves bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the peer's memory.
    Write,
    /// From it.
    Read,
}

/// Pieces of our memory, and the one run of the peer's that they are moved to or from.
#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    /// In order.
    pub local: &'a [Range],
    /// A region that the peer exposed.
    pub remote: &'a Descriptor,
    /// Where in it the run starts.
    pub offset: u64,
}

/// A run of our memory and a run of the peer's, of any one length.
#[derive(Clone, Copy)]
pub struct Step {
    addr: u64,
    lkey: Lkey,
    len: u64,
    pub(super) remote: Remote,
}

/// Steps are made as they are posted, so a batch costs no memory for its length.
pub struct Plan {
    pub(super) direction: Direction,
    steps: Peekable<Box<dyn Iterator<Item = Step> + Send>>,
    taken: u64,
    _regions: Regions,
}

/// The regions that a plan uses, held so that they stay registered.
#[derive(Default)]
pub struct Regions(SmallVec<[(Arc<Region>, LocalKey); 1]>);

/// What a link needs of the memory in a plan.
pub(crate) struct PlanScope {
    /// Our memory is registered in its adapter's shared domain.
    pub rail: Arc<Rail>,
    /// The owner on the peer's descriptors.
    owner: u64,
    pub(super) peer_gid: Gid,
    /// Set if the link may have paths on several of our ports.
    local_keys: Option<Arc<LocalKeys>>,
}

impl Step {
    /// `len` bytes from where `local` starts, and as many at `remote`.
    #[inline]
    pub fn new(local: Sge, len: u64, remote: Remote) -> Self {
        Self { addr: local.addr, lkey: local.lkey, len, remote }
    }

    /// The `len` bytes that are `skip` bytes into our run, paired with another of the peer's.
    #[inline]
    pub fn part(self, skip: u64, len: u64, remote: Remote) -> Self {
        Self { addr: self.addr + skip, len, remote, ..self }
    }
}

impl PlanScope {
    pub(super) fn new(
        rail: &Arc<Rail>,
        peer: &Endpoint,
        local_keys: Option<Arc<LocalKeys>>,
    ) -> Self {
        let owner = if peer.group == 0 { peer.nonce } else { peer.group };
        Self { rail: rail.clone(), owner, peer_gid: peer.address.gid, local_keys }
    }

    /// Whether its work may go by other ports than `rail`, and so must be in regions.
    pub(crate) fn spans_ports(&self) -> bool {
        self.local_keys.is_some()
    }

    /// How the link's work requests name a region.
    #[inline]
    pub(super) fn key_of(&self, region: &Region) -> Result<LocalKey> {
        let key = region.mr(&self.rail.adapter.pd)?;
        if let Some(local_keys) = &self.local_keys {
            local_keys.note(region, key);
        }
        Ok(key)
    }

    /// Checks that `region` may be the local side, and holds it in `regions`.
    #[inline]
    pub(crate) fn local(
        &self,
        region: &Arc<Region>,
        direction: Direction,
        regions: &mut Regions,
    ) -> Result<LocalKey> {
        if direction == Direction::Read && !region.area().is_writable() {
            bail!(Arg, "cannot read into a region that was registered as read-only");
        }
        if let Some((last, key)) = regions.0.last()
            && Arc::ptr_eq(last, region)
        {
            return Ok(*key);
        }
        self.key_of(region).inspect(|&key| regions.0.push((region.clone(), key)))
    }

    /// Refuses what the peer's device would, since its refusal ends the link.
    #[inline]
    pub(crate) fn check_remote(&self, remote: &Descriptor, direction: Direction) -> Result<()> {
        self.check_owner(remote)?;
        let (wanted, name) = match direction {
            Direction::Write => (Rights::Write, "writing"),
            Direction::Read => (Rights::Read, "reading"),
        };
        if !remote.rights.allows(wanted) {
            bail!(Arg, "the peer did not expose that region for {name}");
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn check_owner(&self, remote: &Descriptor) -> Result<()> {
        if remote.owner != self.owner {
            bail!(
                Arg,
                "the descriptor was not made by this link's peer, for this link or its group"
            );
        }
        Ok(())
    }
}

impl Plan {
    /// For steps that have been checked, in memory that `regions` or the caller holds.
    pub fn new(
        direction: Direction,
        steps: impl Iterator<Item = Step> + Send + 'static,
        regions: Regions,
    ) -> Self {
        let steps: Box<dyn Iterator<Item = Step> + Send> =
            Box::new(steps.filter(|step| step.len > 0));
        Self { direction, steps: steps.peekable(), taken: 0, _regions: regions }
    }

    pub(super) fn of(
        scope: &PlanScope,
        direction: Direction,
        batch: &[Transfer<'_>],
    ) -> Result<Self> {
        let (mut steps, mut regions) = (SmallVec::<[Step; 1]>::new(), Regions::default());
        if steps.try_reserve(batch.iter().map(|transfer| transfer.local.len()).sum()).is_err() {
            bail!(Internal, "there is no memory for a batch of {}", batch.len());
        }
        for &Transfer { local, remote, mut offset } in batch {
            scope.check_remote(remote, direction)?;
            for range in local {
                let (len, size) = (range.size(), remote.len);
                if offset > size || len > size - offset {
                    bail!(Arg, "{len} bytes at offset {offset} do not fit in the peer's {size}");
                }
                let mr = scope.local(range.region(), direction, &mut regions)?;
                steps.push(Step::new(mr.sge(range.offset(), 0), len, remote.at(offset)));
                offset += len;
            }
        }
        Ok(Self::new(direction, steps.into_iter(), regions))
    }

    /// How many bytes have been taken.
    pub(super) fn taken(&self) -> u64 {
        self.taken
    }

    /// Where the next bytes are in the peer's memory. `None` when all have been taken.
    pub(super) fn next_place(&mut self) -> Option<Remote> {
        self.steps.peek().map(|step| step.remote)
    }

    /// Takes up to `max` of the next bytes, if they are at `place`.
    pub(super) fn take_at(&mut self, place: Remote, max: u32) -> Option<Sge> {
        let step = self.steps.peek_mut().filter(|step| step.remote == place && max > 0)?;
        let len = step.len.min(max.into());
        let sge = Sge { addr: step.addr, len: len as u32, lkey: step.lkey };
        *step = step.part(len, step.len - len, Remote { addr: place.addr + len, ..place });
        self.taken += len;
        self.steps.next_if(|step| step.len == 0);
        Some(sge)
    }
}
