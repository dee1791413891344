//! A layout as a peer sees it.

use super::{Split, VERSION};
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
    /// Bytes from the start of one block to that of the next, in a plane. 0 leaves no gap.
    pub block_stride: u64,
    /// Which part of the model's layers it holds.
    pub split: Split,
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
    pub(crate) const MAX_LAYERS: u32 = 4096;

    /// Whole layers, with nothing between them, in one plane.
    pub fn packed(blocks: u32, layers: u32, layer_bytes: u64) -> Self {
        let split = Split::WHOLE;
        Self { blocks, layers, layer_bytes, format: 0, is_layered: false, block_stride: 0, split }
    }

    /// The shape of a layout that is given `ranges` ranges: one, or one for each layer.
    pub(crate) fn in_ranges(self, ranges: usize) -> Result<Self> {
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
            Some(1..) => {}
            Some(0) if blocks == 0 => bail!(Arg, "a layout's blocks cannot be 0"),
            _ => bail!(Arg, "a layout's layer_bytes cannot be {layer_bytes}"),
        }
        let (stride, least) = (self.stride(), self.block_bytes_in_plane());
        if stride < least {
            bail!(Arg, "a layout's block_stride is {stride}, but a block takes {least} bytes");
        }
        if stride.checked_mul(blocks.into()).is_none() {
            bail!(Arg, "a layout's block_stride cannot be {stride}");
        }
        self.split.check(layer_bytes)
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

    /// Refuses a shape whose blocks are not of the same layers as ours, naming the field.
    pub(crate) fn check_match(&self, other: &Self) -> Result<()> {
        let whole = |shape: &Self| shape.layer_bytes * u64::from(shape.split.shards);
        let is_split = self.split.shards > 1 || other.split.shards > 1;
        let size = if is_split { "layer_bytes times shards" } else { "layer_bytes" };
        for (field, ours, theirs) in [
            ("layers", self.layers.into(), other.layers.into()),
            (size, whole(self), whole(other)),
            ("rows", self.split.rows.into(), other.split.rows.into()),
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
    pub(crate) fn resolve(&self, Layers { first, count }: Layers) -> Result<Layers> {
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
    pub(crate) fn check_block(&self, block: u32) -> Result<()> {
        if block >= self.blocks {
            bail!(Arg, "there is no block {block} in a layout of {}", self.blocks);
        }
        Ok(())
    }

    /// How many runs of memory it is in.
    pub fn planes(&self) -> usize {
        if self.is_layered { self.layers as usize } else { 1 }
    }

    /// Bytes in each of them, up to the end of the last block.
    pub fn plane_bytes(&self) -> u64 {
        self.stride() * u64::from(self.blocks - 1) + self.block_bytes_in_plane()
    }

    /// Bytes in this many layers of one block.
    #[inline]
    pub fn bytes(&self, layers: u32) -> u64 {
        self.layer_bytes * u64::from(layers)
    }

    /// The plane that holds a layer of a block, and where.
    #[inline]
    pub fn locate(&self, block: u32, layer: u32) -> (usize, u64) {
        let start = self.stride() * u64::from(block);
        if self.is_layered { (layer as usize, start) } else { (0, start + self.bytes(layer)) }
    }

    #[inline]
    fn stride(&self) -> u64 {
        if self.block_stride == 0 { self.block_bytes_in_plane() } else { self.block_stride }
    }

    #[inline]
    fn block_bytes_in_plane(&self) -> u64 {
        self.bytes(if self.is_layered { 1 } else { self.layers })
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
        let Shape { blocks, layers, layer_bytes, format, is_layered, block_stride, split } =
            self.shape;
        out.extend_from_slice(MAGIC);
        put!(out, VERSION, u8::from(is_layered), u8::from(!self.planes.is_empty()));
        put!(out, blocks, layers, layer_bytes, format, block_stride);
        put!(out, split.rows, split.shards, split.shard, NO_EXTENSIONS);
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
        let shape = Shape {
            blocks: reader.u32()?,
            layers: reader.u32()?,
            layer_bytes: reader.u64()?,
            format: reader.u64()?,
            is_layered,
            block_stride: reader.u64()?,
            split: Split { rows: reader.u32()?, shards: reader.u32()?, shard: reader.u32()? },
        };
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
