//! A layout as a peer sees it.

use super::VERSION;
use crate::base::{Result, bail};
use crate::link::Descriptor;
use crate::link::wire::{NO_EXTENSIONS, Reader, put};

const MAGIC: &[u8] = b"rcgB";

/// How memory is divided into blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// How many blocks there are.
    pub blocks: u32,
    /// Layers in each.
    pub layers: u32,
    /// Bytes in one layer of one block.
    pub layer_bytes: u64,
    /// The application's own name for what the bytes mean, such as a type and a model.
    pub format: u64,
    /// Each layer has a plane of memory to itself, rather than each block being contiguous.
    pub is_layered: bool,
}

/// Consecutive layers of a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layers {
    /// The first.
    pub first: u32,
    /// How many; 0 means all from the first on.
    pub count: u32,
}

/// A shape, and where its planes are if they are exposed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// Checked.
    pub shape: Shape,
    /// One for each plane, or none.
    pub planes: Vec<Descriptor>,
}

impl Shape {
    /// The most layers that a block has.
    pub const MAX_LAYERS: u32 = 4096;

    /// The shape of a layout that is given `ranges` ranges: one, or one for each layer.
    pub fn in_ranges(self, ranges: usize) -> Result<Self> {
        let shape = Self { is_layered: ranges > 1, ..self };
        shape.check_planes(ranges).map(|()| shape)
    }

    /// Refuses a shape with no bytes, or with too many to count.
    pub fn check(&self) -> Result<()> {
        let Self { blocks, layers, layer_bytes, .. } = *self;
        if !(1..=Self::MAX_LAYERS).contains(&layers) {
            bail!(Arg, "a layout's layers must be from 1 to {}, not {layers}", Self::MAX_LAYERS);
        }
        match layer_bytes.checked_mul(u64::from(blocks) * u64::from(layers)) {
            Some(1..) => Ok(()),
            Some(0) if blocks == 0 => bail!(Arg, "a layout's blocks cannot be 0"),
            _ => bail!(Arg, "a layout's layer_bytes cannot be {layer_bytes}"),
        }
    }

    /// As [`Self::check`], for a layout that is given this many ranges.
    pub(crate) fn check_planes(&self, count: usize) -> Result<()> {
        self.check()?;
        if count != self.planes() {
            let layers = self.layers;
            bail!(
                Arg,
                "a layout needs one range or one for each of its {layers} layers, not {count}"
            );
        }
        Ok(())
    }

    /// Refuses a shape whose blocks cannot stand in for ours, naming the field.
    pub fn check_match(&self, other: &Self) -> Result<()> {
        for (field, ours, theirs) in [
            ("layers", self.layers.into(), other.layers.into()),
            ("layer_bytes", self.layer_bytes, other.layer_bytes),
            ("format", self.format, other.format),
        ] {
            if ours != theirs {
                bail!(
                    Arg,
                    "the layouts do not match: {field} is {ours} in one, {theirs} in the other"
                );
            }
        }
        Ok(())
    }

    /// Checks a range of layers, and gives it its count.
    pub fn resolve(&self, Layers { first, count }: Layers) -> Result<Layers> {
        if first >= self.layers || count > self.layers - first {
            bail!(
                Arg,
                "{count} layers from layer {first} are not among the layout's {}",
                self.layers
            );
        }
        Ok(Layers { first, count: if count == 0 { self.layers - first } else { count } })
    }

    /// Refuses an id that is not a block's.
    #[inline]
    pub fn check_block(&self, block: u32) -> Result<()> {
        if block >= self.blocks {
            bail!(Arg, "there is no block {block} in a layout of {}", self.blocks);
        }
        Ok(())
    }

    /// How many runs of memory it is in.
    pub fn planes(&self) -> usize {
        if self.is_layered { self.layers as usize } else { 1 }
    }

    /// Bytes in each of them.
    pub fn plane_bytes(&self) -> u64 {
        self.bytes(self.layers) * u64::from(self.blocks) / self.planes() as u64
    }

    /// Bytes in this many layers of one block.
    #[inline]
    pub fn bytes(&self, layers: u32) -> u64 {
        self.layer_bytes * u64::from(layers)
    }

    /// The plane that holds a layer of a block, and where.
    #[inline]
    pub fn locate(&self, block: u32, layer: u32) -> (usize, u64) {
        if self.is_layered {
            (layer as usize, self.layer_bytes * u64::from(block))
        } else {
            (0, self.bytes(self.layers) * u64::from(block) + self.bytes(layer))
        }
    }
}

impl Layers {
    /// Splits resolved layers into runs that are contiguous in memory.
    pub fn runs(self, is_layered: bool) -> impl Iterator<Item = Self> + Send + Clone {
        let count = if is_layered { 1 } else { self.count };
        (self.first..self.first + self.count)
            .step_by(count as usize)
            .map(move |first| Self { first, count })
    }
}

impl Metadata {
    /// Appends it to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let Shape { blocks, layers, layer_bytes, format, is_layered } = self.shape;
        out.extend_from_slice(MAGIC);
        put!(out, VERSION, u8::from(is_layered), u8::from(!self.planes.is_empty()));
        put!(out, blocks, layers, layer_bytes, format, NO_EXTENSIONS);
        self.planes.iter().for_each(|plane| plane.encode(out));
    }

    /// Reads exactly one.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::new(bytes, "layout");
        let metadata = Self::read(&mut reader)?;
        reader.end().map(|()| metadata)
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self> {
        reader.magic(MAGIC)?;
        reader.version(VERSION)?;
        let (is_layered, is_exposed) = (reader.flag("arrangement")?, reader.flag("exposure")?);
        let (blocks, layers) = (reader.u32()?, reader.u32()?);
        let shape =
            Shape { blocks, layers, layer_bytes: reader.u64()?, format: reader.u64()?, is_layered };
        reader.extensions()?;
        shape.check()?;
        let planes = (0..if is_exposed { shape.planes() } else { 0 }).map(|_| {
            let plane = Descriptor::parse(reader.bytes(Descriptor::BYTES)?)?;
            if plane.len == shape.plane_bytes() {
                Ok(plane)
            } else {
                Err(reader.invalid("plane size", plane.len))
            }
        });
        Ok(Self { shape, planes: planes.collect::<Result<_>>()? })
    }
}
