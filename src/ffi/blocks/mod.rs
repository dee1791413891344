//! A worker's calls: has, get and put by key, and copies by id.

pub mod batch;
pub mod layout;
pub mod server;

use std::ffi::c_int;

use layout::rc_layout;

use super::device::rc_device;
use super::event::Detail;
use super::link::completion::RC_OPERATION_COPY;
use super::link::{op_options, rc_bytes, rc_link};
use super::pointers::{Growable, held, input, inputs, read_growable};
use super::queue::{Delivery, rc_queue};
use super::status::guard;
use crate::base::{Result, bail};
use crate::blocks::wire::Request;
use crate::blocks::{self, Blocks, Layers, Results, Verb};
use crate::device::WorkStatus;

/// A batch asks whether the gateway has each key.
pub const RC_BLOCKS_HAS: u32 = 1;
/// A batch asks for each key's bytes, into a block.
pub const RC_BLOCKS_GET: u32 = 2;
/// A batch asks that a block be stored under each key.
pub const RC_BLOCKS_PUT: u32 = 3;

/// The key is there, its bytes have landed, or it is stored.
pub const RC_KEY_DONE: u32 = 0;
/// The gateway says that it has no such key.
pub const RC_KEY_MISSING: u32 = 1;
/// The gateway does not allow the key.
pub const RC_KEY_DENIED: u32 = 2;
/// The key has no other verdict. A get's block may hold anything, and a put may or may not be
/// stored.
pub const RC_KEY_FAILED: u32 = 3;

/// The most keys in a batch, and the most blocks in a copy.
pub const RC_MAX_KEYS: usize = 16384;
/// The most bytes in a key. A batch's keys have at most 2 MiB together.
pub const RC_MAX_KEY_BYTES: usize = 1024;
const _: () =
    assert!(RC_MAX_KEYS == Request::MAX_KEYS && RC_MAX_KEY_BYTES == Request::MAX_KEY_BYTES);

/// What may be added to a batch or a copy.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_blocks_opts {
    /// sizeof(rc_blocks_opts).
    pub struct_size: usize,
    /// The time allowed; 0 is 30 s, and `RC_NEVER` is none. A local copy has none.
    pub timeout_ms: u64,
    /// The first layer that moves.
    pub first_layer: u32,
    /// How many layers move; 0 is all from the first on.
    pub layer_count: u32,
    /// If not 0, the peer gets `RC_EVENT_LANDED` once a copy to it or from it has landed.
    pub notify: u32,
    /// Shown in the peer's `RC_EVENT_LANDED`.
    pub immediate: u32,
}

// SAFETY: it starts with its size, and every field takes zeros as its default.
unsafe impl Growable for rc_blocks_opts {
    const FIRST_SIZE: usize = 32;
}

/// What became of one key.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_key_result {
    /// An `RC_KEY_*` value.
    pub verdict: u32,
    /// If it is done: the bytes stored, for a has, and otherwise the bytes moved.
    pub size: u64,
}

/// How a batch ended. Nothing touches its blocks any more.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_blocks_result {
    /// An `RC_BLOCKS_*` value.
    pub verb: u32,
    /// An `RC_WC_*` value. A deadline shows as `RC_WC_RESP_TIMEOUT_ERR`, and any other failure that
    /// the device had no part in as `RC_WC_WR_FLUSH_ERR`.
    pub work_status: u32,
    /// One for each key, in order. They are valid whatever the event's status.
    pub keys: *const rc_key_result,
    /// How many keys.
    pub count: usize,
}

impl rc_blocks_opts {
    fn layers(&self) -> Layers {
        Layers { first: self.first_layer, count: self.layer_count }
    }

    unsafe fn without_notice(opts: *const Self) -> Result<Self> {
        let opts = read_growable(opts, "opts")?;
        if opts.notify != 0 {
            bail!(Arg, "notify is only for a copy to or from a peer");
        }
        Ok(opts)
    }
}

fn delivery(tag: u64, Results { verb, keys, failure }: Results) -> Delivery {
    let keys = keys.iter().map(|key| rc_key_result { verdict: key.verdict as u32, size: key.size });
    let (keys, status) = (keys.collect::<Vec<_>>(), failure.as_ref().map(|it| it.work_status));
    let WorkStatus(work_status) = status.unwrap_or(WorkStatus::SUCCESS);
    let lent =
        rc_blocks_result { verb: verb as u32, work_status, keys: keys.as_ptr(), count: keys.len() };
    Delivery::new(tag, failure.map(|it| it.error), Detail::BlocksDone { lent, _keys: keys })
}

unsafe fn blocks<'a>(
    layout: *const rc_layout,
    ids: *const u32,
    count: usize,
) -> Result<Blocks<'a>> {
    Ok(Blocks {
        layout: &input(layout, "a layout")?.0,
        ids: inputs(ids, count, "a list of block ids")?,
    })
}

unsafe fn ask(
    verb: Verb,
    link: *mut rc_link,
    (keys, count): (*const rc_bytes, usize),
    (layout, ids): (*const rc_layout, *const u32),
    (opts, tag): (*const rc_blocks_opts, u64),
) -> c_int {
    guard(|| {
        let (rc_link { link, sink }, opts) =
            (&*held(link, "link")?, rc_blocks_opts::without_notice(opts)?);
        Request::check_count(count)?;
        let keys = inputs(keys, count, "keys")?.iter().map(|key| key.get("a key"));
        let (keys, sink) = (keys.collect::<Result<Vec<_>>>()?, sink.clone());
        let (options, done) =
            (op_options(tag, opts.timeout_ms), move |it| sink.push(delivery(tag, it)));
        match verb {
            Verb::Has => blocks::has(link, &keys, options, done),
            Verb::Get => {
                blocks::get(link, &keys, blocks(layout, ids, count)?, opts.layers(), options, done)
            }
            Verb::Put => {
                blocks::put(link, &keys, blocks(layout, ids, count)?, opts.layers(), options, done)
            }
        }
    })
}

/// Asks the link's gateway which keys it has. The batch ends once, with `RC_EVENT_BLOCKS_DONE`, and
/// `rc_link_cancel` takes its tag. More than `RC_MAX_KEYS` gives RC_E_LIMIT. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_blocks_has(
    link: *mut rc_link,
    keys: *const rc_bytes,
    count: usize,
    opts: *const rc_blocks_opts,
    tag: u64,
) -> c_int {
    ask(Verb::Has, link, (keys, count), (std::ptr::null(), std::ptr::null()), (opts, tag))
}

/// Has the link's gateway write each key's bytes to the block whose id has the same index. The
/// layout must be exposed to the link with `RC_ACCESS_WRITE`.
///
/// The batch ends once, with `RC_EVENT_BLOCKS_DONE`, and `rc_link_cancel` takes its tag.
/// More than `RC_MAX_KEYS` gives RC_E_LIMIT. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_blocks_get(
    link: *mut rc_link,
    keys: *const rc_bytes,
    layout: *const rc_layout,
    ids: *const u32,
    count: usize,
    opts: *const rc_blocks_opts,
    tag: u64,
) -> c_int {
    ask(Verb::Get, link, (keys, count), (layout, ids), (opts, tag))
}

/// Has the link's gateway read each block, and store it under the key that has the same index. The
/// layout must be exposed to the link with `RC_ACCESS_READ`.
///
/// The batch ends once, with `RC_EVENT_BLOCKS_DONE`, and `rc_link_cancel` takes its tag.
/// More than `RC_MAX_KEYS` gives RC_E_LIMIT. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_blocks_put(
    link: *mut rc_link,
    keys: *const rc_bytes,
    layout: *const rc_layout,
    ids: *const u32,
    count: usize,
    opts: *const rc_blocks_opts,
    tag: u64,
) -> c_int {
    ask(Verb::Put, link, (keys, count), (layout, ids), (opts, tag))
}

/// Starts to copy blocks between two layouts of yours in host memory, on one of the device's
/// threads. It completes once, on `queue`. The layouts must match. If they are different shards,
/// the bytes that both hold are copied. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_blocks_copy(
    device: *mut rc_device,
    queue: *mut rc_queue,
    from: *const rc_layout,
    from_ids: *const u32,
    to: *const rc_layout,
    to_ids: *const u32,
    count: usize,
    opts: *const rc_blocks_opts,
    tag: u64,
) -> c_int {
    guard(|| {
        let (engine, sink) = (&held(device, "device")?.0, input(queue, "queue")?.sink());
        let (from, to) = (blocks(from, from_ids, count)?, blocks(to, to_ids, count)?);
        let done = move |len| sink.push(Delivery::completion(tag, RC_OPERATION_COPY, len));
        blocks::copy_locally(engine, from, to, rc_blocks_opts::without_notice(opts)?.layers(), done)
    })
}

/// Starts to copy blocks, in either direction, between a layout of yours and one that was imported
/// from the link's peer. It completes once, as a write or a read on the link. The layouts must
/// match. If they are different shards, the bytes that both hold are copied. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_blocks_copy_peer(
    link: *mut rc_link,
    from: *const rc_layout,
    from_ids: *const u32,
    to: *const rc_layout,
    to_ids: *const u32,
    count: usize,
    opts: *const rc_blocks_opts,
    tag: u64,
) -> c_int {
    guard(|| {
        let (link, opts) = (&held(link, "link")?.link, read_growable(opts, "opts")?);
        let (from, to) = (blocks(from, from_ids, count)?, blocks(to, to_ids, count)?);
        let immediate = (opts.notify != 0).then_some(opts.immediate);
        blocks::copy_with_peer(
            link,
            from,
            to,
            opts.layers(),
            immediate,
            op_options(tag, opts.timeout_ms),
        )
    })
}
