//! `rc_layout`: memory described as blocks.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;

use crate::base::{Result, Status, bail, error};
use crate::blocks::{Layout, Shape, Split};
use crate::ffi::link::group::rc_link_group;
use crate::ffi::link::transfer::rights;
use crate::ffi::link::{or_default, rc_bytes, rc_link};
use crate::ffi::pointers::{
    Growable, free_handle, held, input, inputs, new_handle, output, outputs, read_growable,
    write_growable,
};
use crate::ffi::region::rc_range;
use crate::ffi::status::guard;
use crate::link::Audience;

/// Blocks of one shape, in your memory or a peer's.
pub struct rc_layout(pub(super) Arc<Layout>);

/// How a layout is divided. Two layouts match if they have the same `layers`, `format` and `rows`,
/// and the same `layer_bytes` times `shards`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_layout_shape {
    /// sizeof(rc_layout_shape).
    pub struct_size: usize,
    /// How many blocks there are. Their ids count from 0.
    pub blocks: u32,
    /// Layers in each; 1 by default, and at most 4,096.
    pub layers: u32,
    /// Bytes in one layer of one block.
    pub layer_bytes: u64,
    /// Your own name for what the bytes mean, such as a type and a model.
    pub format: u64,
    /// Bytes from the start of one block to that of the next, in each range. By default there is no
    /// gap between them.
    pub block_stride: u64,
    /// A whole layer is this many rows, which tensor parallelism cuts alike; 1 by default. For a
    /// layer of [2][tokens][heads][head size] that is split by heads, it is twice the tokens.
    pub rows: u32,
    /// Each row is cut into this many equal pieces; 1 by default. `layer_bytes` counts only the
    /// pieces that this layout holds.
    pub shards: u32,
    /// The piece of each row that this layout holds, from 0.
    pub shard: u32,
    /// Must be 0.
    pub reserved: u32,
}

// SAFETY: it starts with its size, and zeros are valid in every field.
unsafe impl Growable for rc_layout_shape {
    const FIRST_SIZE: usize = 32;
}

impl rc_layout_shape {
    fn to_shape(self) -> Result<Shape> {
        let Self { blocks, layer_bytes, format, block_stride, shard, .. } = self;
        if self.reserved != 0 {
            bail!(Arg, "the shape's reserved must be 0, not {}", self.reserved);
        }
        let [layers, rows, shards] =
            [self.layers, self.rows, self.shards].map(|it| or_default(it, 1));
        let split = Split { rows, shards, shard };
        Ok(Shape { blocks, layers, layer_bytes, format, is_layered: false, block_stride, split })
    }
}

/// Describes your memory. With one range, each block is contiguous and holds its layers in order.
/// With one for each layer, each range holds that layer of every block. The regions are in use
/// until the layout is destroyed. A range that is too short gives RC_E_SHORT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_layout_create(
    shape: *const rc_layout_shape,
    ranges: *const rc_range,
    count: usize,
    out: *mut *mut rc_layout,
) -> c_int {
    guard(|| {
        input(shape.cast::<usize>(), "shape")?;
        let shape = read_growable(shape, "shape")?.to_shape()?.in_ranges(count)?;
        let planes = inputs(ranges, count, "ranges")?.iter().map(|range| range.checked());
        new_handle(out, || Layout::new(shape, planes.collect::<Result<_>>()?).map(rc_layout))
    })
}

/// Gives a layout's shape. Its `block_stride` is 0 if it was left to the default.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_layout_get_shape(
    layout: *const rc_layout,
    shape: *mut rc_layout_shape,
) -> c_int {
    guard(|| {
        let Shape { blocks, layers, layer_bytes, format, block_stride, split, .. } =
            input(layout, "layout")?.0.shape();
        let Split { rows, shards, shard } = split;
        write_growable(shape, "shape", || {
            Ok(rc_layout_shape {
                struct_size: 0,
                blocks,
                layers,
                layer_bytes,
                format,
                block_stride,
                rows,
                shards,
                shard,
                reserved: 0,
            })
        })
    })
}

/// Lets the peer of an open link reach all of each of a layout's regions, not only the layout's
/// ranges, until they are revoked or the link ends. `access` is `RC_ACCESS_READ`, `RC_ACCESS_WRITE`
/// or both, and the link needs `RC_LINK_EXPOSES`. It waits for each registration, and a failure
/// exposes nothing new.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_layout_expose(
    layout: *const rc_layout,
    link: *mut rc_link,
    access: u32,
) -> c_int {
    guard(|| input(layout, "layout")?.0.expose(&input(link, "link")?.link, rights(access)?))
}

/// Takes each of a layout's regions back from a link's peer. After RC_OK the peer cannot touch
/// them, and the link ends if it tries. It waits for each deregistration.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_layout_revoke(layout: *const rc_layout, link: *mut rc_link) -> c_int {
    guard(|| input(layout, "layout")?.0.revoke(&held(link, "link")?.link))
}

/// Writes a layout's metadata, and gives its length. With a link that it is exposed to, the peer
/// can copy to and from it; with NULL there is only its shape. A `capacity` of 0 only gives the
/// length. Any other that is too short gives RC_E_SHORT, and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_layout_export(
    layout: *const rc_layout,
    link: *mut rc_link,
    bytes: *mut c_void,
    capacity: usize,
    len: *mut usize,
) -> c_int {
    guard(|| {
        let audience = link.as_ref().map(|link| &link.link as &dyn Audience);
        let room = outputs(bytes.cast(), capacity, "bytes")?;
        export(input(layout, "layout")?, audience, (room, Status::Short), output(len, "len")?)
    })
}

/// `room` comes with the status to give if it is too short.
fn export(
    layout: &rc_layout,
    audience: Option<&dyn Audience>,
    (room, too_short): (&mut [MaybeUninit<u8>], Status),
    len: &mut MaybeUninit<usize>,
) -> Result<()> {
    let (metadata, capacity) = (layout.0.export(audience)?, room.len());
    if (1..metadata.len()).contains(&capacity) {
        let error =
            error!(Short, "the layout's metadata has {} bytes, not {capacity}", metadata.len());
        return Err(error.with_status(too_short));
    }
    room.iter_mut().zip(&metadata).for_each(|(to, &byte)| _ = to.write(byte));
    len.write(metadata.len());
    Ok(())
}

/// Lets the peers of a group's links reach all of each of a layout's regions, not only the layout's
/// ranges, until they are revoked. `access` is `RC_ACCESS_READ`, `RC_ACCESS_WRITE` or both. It waits
/// for each registration, and a failure exposes nothing new.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_layout_expose_to_group(
    layout: *const rc_layout,
    group: *mut rc_link_group,
    access: u32,
) -> c_int {
    guard(|| input(layout, "layout")?.0.expose(&input(group, "group")?.0, rights(access)?))
}

/// Takes each of a layout's regions back from a group. After RC_OK no peer can touch them, and the
/// link of one that tries ends. It waits for each deregistration.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_layout_revoke_from_group(
    layout: *const rc_layout,
    group: *mut rc_link_group,
) -> c_int {
    guard(|| input(layout, "layout")?.0.revoke(&input(group, "group")?.0))
}

/// Writes the metadata of a layout that is exposed to a group, and gives its length. The peer of
/// any of the group's links can import it, whoever passes it on. A `capacity` of 0 only gives the
/// length. Any other that is too short gives RC_E_TRUNC, and changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_layout_export_to_group(
    layout: *const rc_layout,
    group: *mut rc_link_group,
    bytes: *mut c_void,
    capacity: usize,
    len: *mut usize,
) -> c_int {
    guard(|| {
        let (group, room) = (&input(group, "group")?.0, outputs(bytes.cast(), capacity, "bytes")?);
        export(input(layout, "layout")?, Some(group), (room, Status::Trunc), output(len, "len")?)
    })
}

/// Reads a peer's metadata. Unless `like` is NULL, a layout that does not match it gives RC_E_ARG,
/// naming the field.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_layout_import(
    metadata: rc_bytes,
    like: *const rc_layout,
    out: *mut *mut rc_layout,
) -> c_int {
    guard(|| {
        let like = like.as_ref().map(|like| &*like.0);
        new_handle(out, || Layout::import(metadata.get("metadata")?, like).map(rc_layout))
    })
}

/// Frees a layout. Operations that were started with it go on, and what is exposed stays so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_layout_destroy(layout: *mut rc_layout) {
    free_handle(layout);
}
