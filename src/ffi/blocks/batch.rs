//! `rc_batch`: a worker's request, at the gateway.

use std::ffi::{c_int, c_void};
use std::ptr;

use crate::base::{Result, error};
use crate::blocks::{Answer, Batch, Extent, Fetch, Verdict};
use crate::engine::Sink;
use crate::ffi::contract::rc_principal_id;
use crate::ffi::link::completion::{RC_OPERATION_ANSWER, RC_OPERATION_FETCH};
use crate::ffi::link::rc_bytes;
use crate::ffi::pointers::{Gift, free_handle, held, input, inputs, output};
use crate::ffi::queue::Delivery;
use crate::ffi::region::rc_range;
use crate::ffi::status::guard;
use crate::memory::Range;

/// A batch of keys, to be answered in any order and from any thread. It may outlive its link.
pub struct rc_batch {
    pub(in crate::ffi) info: rc_batch_info,
    batch: Batch,
    sink: Sink<Delivery>,
    _keys: Vec<rc_bytes>,
}

/// What a batch asks. It lasts until `rc_batch_destroy`. The fields after `count` are 0 for a has.
#[repr(C)]
pub struct rc_batch_info {
    /// Yours, to answer and destroy.
    pub batch: *mut rc_batch,
    /// An `RC_BLOCKS_*` value.
    pub verb: u32,
    /// The `principal` of its link's `rc_link_opts`.
    pub principal: rc_principal_id,
    /// A key's index is its place here.
    pub keys: *const rc_bytes,
    /// How many keys.
    pub count: usize,
    /// Bytes in a whole block of the worker's.
    pub block_bytes: u64,
    /// Where in each block the layers that move start.
    pub offset: u64,
    /// Bytes in the layers that move.
    pub len: u64,
    /// Bytes in one layer.
    pub layer_bytes: u64,
    /// The `format` of the worker's layout.
    pub format: u64,
}

/// Your answer for one key.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_answer {
    /// The key's place in the batch.
    pub index: u32,
    /// An `RC_KEY_*` value.
    pub verdict: u32,
    /// For a has that is done, the object's size. For a get from staging, the bytes that you
    /// staged.
    pub size: u64,
    /// For a get that is done, the object's bytes from the batch's `offset` on, at most `len` of
    /// them. With a NULL region they come from the key's staging buffer.
    pub source: rc_range,
}

/// Where one key of a put is fetched to.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_fetch {
    /// The key's place in the batch.
    pub index: u32,
    /// Room for the batch's `len` bytes. With a NULL region they go to a staging buffer.
    pub into: rc_range,
}

impl rc_batch {
    pub(super) fn gift(batch: Batch, sink: Sink<Delivery>) -> Gift<Self> {
        let keys: Vec<_> = batch.keys().map(rc_bytes::of).collect();
        let Extent { block_bytes, offset, len, layer_bytes, format } = batch.extent();
        let info = rc_batch_info {
            batch: ptr::null_mut(),
            verb: batch.verb() as u32,
            principal: rc_principal_id { id: batch.principal().0 },
            keys: keys.as_ptr(),
            count: keys.len(),
            block_bytes,
            offset,
            len,
            layer_bytes,
            format,
        };
        Gift::new(Self { info, batch, sink, _keys: keys }, |it| &mut it.info.batch)
    }

    /// A list of answers or fetches.
    unsafe fn list<'a, T>(&self, first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
        self.batch.check_count(count, name)?;
        inputs(first, count, name)
    }

    fn done(&self, tag: u64, operation: u32) -> impl FnOnce(Result<()>) + Send + 'static {
        let sink = self.sink.clone();
        move |result| sink.push(Delivery::completion(tag, operation, result.map(|()| 0)))
    }
}

unsafe fn unless_staged(range: &rc_range) -> Result<Option<Range>> {
    (!range.region.is_null()).then(|| range.checked()).transpose()
}

/// Lends a key's staging buffer of the batch's `len` bytes, until you answer the key or destroy the
/// batch. For a get, fill it; it gives RC_E_LIMIT at a limit, and waits for a registration if the
/// pool has no buffer ready. For a put it gives RC_E_STATE until the bytes have been fetched whole.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_batch_staging(
    batch: *mut rc_batch,
    index: u32,
    bytes: *mut *mut c_void,
) -> c_int {
    guard(|| {
        let (batch, bytes) = (&input(batch, "batch")?.batch, output(bytes, "bytes")?);
        bytes.write(batch.staging(index)?.pointer(0, 0)?.cast());
        Ok(())
    })
}

/// Starts to read the bytes of some of a put's keys. If it completes with RC_OK they are whole:
/// store them, then answer. Otherwise those keys have failed, and what was read must not be used.
/// A range shorter than the batch's `len` gives RC_E_SHORT. Staging gives RC_E_LIMIT at a limit,
/// and waits for a registration if the pool has no buffer ready. After the link's
/// `RC_EVENT_LINK_CLOSED` it gives RC_E_STALE. A refusal changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_batch_fetch(
    batch: *mut rc_batch,
    fetches: *const rc_fetch,
    count: usize,
    tag: u64,
) -> c_int {
    guard(|| {
        let batch = held(batch, "batch")?;
        let fetches = batch.list(fetches, count, "fetches")?.iter();
        let fetches =
            fetches.map(|it| Ok(Fetch { index: it.index, into: unless_staged(&it.into)? }));
        batch.batch.fetch(fetches.collect::<Result<_>>()?, batch.done(tag, RC_OPERATION_FETCH))
    })
}

/// Answers some keys, each once. It completes on the link's queue when their sources are free; a
/// failure there means that the worker did not get every answer. RC_OK means that they were sent: a
/// worker that has given up a put may no longer be waiting. After the link's `RC_EVENT_LINK_CLOSED`
/// it gives RC_E_STALE. A refusal changes nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_batch_answer(
    batch: *mut rc_batch,
    answers: *const rc_answer,
    count: usize,
    tag: u64,
) -> c_int {
    guard(|| {
        let batch = held(batch, "batch")?;
        let answers = batch.list(answers, count, "answers")?.iter().map(|it| {
            let unknown = || error!(Arg, "verdict {} is not an RC_KEY_* value", it.verdict);
            let verdict = Verdict::new(it.verdict).ok_or_else(unknown)?;
            Ok(Answer {
                index: it.index,
                verdict,
                size: it.size,
                source: unless_staged(&it.source)?,
            })
        });
        batch.batch.answer(answers.collect::<Result<_>>()?, batch.done(tag, RC_OPERATION_ANSWER))
    })
}

/// Frees a batch, and fails the keys that have no answer. Answers that are under way go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_batch_destroy(batch: *mut rc_batch) {
    free_handle(batch);
}
