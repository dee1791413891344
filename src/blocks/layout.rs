//! Memory described as blocks: ours, or a peer's.

use std::sync::Arc;

use hashbrown::HashSet;

use super::wire::{Layers, Metadata, Shape};
use crate::base::{Result, bail};
use crate::link::{Audience, Descriptor, Rights};
use crate::memory::{Range, Region};

enum Planes {
    Ours(Vec<Range>),
    /// None, if the peer exported only the shape.
    Peers(Vec<Descriptor>),
}

/// Blocks of one shape, and the memory that they are in.
pub struct Layout {
    shape: Shape,
    planes: Planes,
}

/// Some of a layout's blocks.
#[derive(Clone, Copy)]
pub struct Blocks<'a> {
    /// Where they are.
    pub layout: &'a Arc<Layout>,
    /// Which they are.
    pub ids: &'a [u32],
}

impl Layout {
    /// Describes our own memory: one range, or one for each layer if the shape is layered.
    pub fn new(shape: Shape, planes: Vec<Range>) -> Result<Arc<Self>> {
        shape.check_planes(planes.len())?;
        let needed = shape.plane_bytes();
        if let Some(index) = planes.iter().position(|plane| plane.size() < needed) {
            let size = planes[index].size();
            bail!(Short, "the layout needs {needed} bytes in range {index}, which has {size}");
        }
        Ok(Arc::new(Self { shape, planes: Planes::Ours(planes) }))
    }

    /// Reads what a peer exported, and refuses it unless its blocks are like those of `ours`.
    pub fn import(bytes: &[u8], ours: Option<&Self>) -> Result<Arc<Self>> {
        let Metadata { shape, planes } = Metadata::parse(bytes)?;
        ours.map_or(Ok(()), |ours| ours.shape.check_match(&shape))?;
        Ok(Arc::new(Self { shape, planes: Planes::Peers(planes) }))
    }

    /// Its shape as bytes, and with an `audience` that it is exposed to, the way to its memory.
    pub fn export(&self, audience: Option<&dyn Audience>) -> Result<Vec<u8>> {
        let planes = audience.map_or(Ok(Vec::new()), |audience| self.descriptors(audience))?;
        let mut bytes = Vec::new();
        Metadata { shape: self.shape, planes }.encode(&mut bytes);
        Ok(bytes)
    }

    /// Exposes each of its regions, whole. A failure exposes nothing new.
    pub fn expose(&self, to: &dyn Audience, rights: Rights) -> Result<()> {
        let new: Vec<_> = self.regions()?.filter(|region| to.descriptor(region).is_err()).collect();
        let exposed = self.regions()?.try_for_each(|region| to.expose(region, rights).map(drop));
        exposed.inspect_err(|_| new.iter().for_each(|region| _ = to.revoke(region)))
    }

    /// Revokes each of its regions.
    pub fn revoke(&self, from: &dyn Audience) -> Result<()> {
        self.regions()?.try_for_each(|region| from.revoke(region))
    }

    /// How it is divided.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub(super) fn ours(&self) -> Result<&[Range]> {
        match &self.planes {
            Planes::Ours(planes) => Ok(planes),
            Planes::Peers(_) => bail!(Arg, "the layout is a peer's, and one of ours is needed"),
        }
    }

    pub(super) fn peers(&self) -> Result<&[Descriptor]> {
        match &self.planes {
            Planes::Peers(planes) if !planes.is_empty() => Ok(planes),
            Planes::Peers(_) => bail!(Arg, "the peer exported its layout without a link"),
            Planes::Ours(_) => bail!(Arg, "both layouts are ours, and one of the peer's is needed"),
        }
    }

    /// Its planes, as they are exposed to `audience`.
    pub(super) fn descriptors(&self, audience: &dyn Audience) -> Result<Vec<Descriptor>> {
        let describe = |plane: &Range| {
            let whole = audience.descriptor(plane.region())?;
            Ok(Descriptor {
                start: whole.at(plane.offset()),
                len: self.shape.plane_bytes(),
                ..whole
            })
        };
        self.ours()?.iter().map(describe).collect()
    }

    fn regions(&self) -> Result<impl Iterator<Item = &Arc<Region>>> {
        Ok(self.ours()?.iter().map(Range::region))
    }
}

impl Blocks<'_> {
    /// Checks blocks that are to be read, and resolves `layers`.
    pub(super) fn check(&self, layers: Layers) -> Result<Layers> {
        self.ids.iter().try_for_each(|&id| self.layout.shape.check_block(id))?;
        self.layout.shape.resolve(layers)
    }

    /// Checks blocks that are to be written, and gives them as a set.
    pub(super) fn check_distinct(&self) -> Result<HashSet<u32>> {
        let mut seen = HashSet::with_capacity(self.ids.len());
        match self.ids.iter().find(|&&id| !seen.insert(id)) {
            Some(id) => bail!(Arg, "block {id} is named twice as a destination"),
            None => Ok(seen),
        }
    }
}
