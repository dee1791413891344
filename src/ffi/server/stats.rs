//! A server's statistics, as a struct and as text.

use std::ffi::{c_char, c_int};

use super::{rc_server, serve};
use crate::base::bail;
use crate::ffi::pointers::{Growable, output, outputs, write_growable};
use crate::server::Histogram;

/// A buffer of this size always holds `rc_server_metrics`'s text.
pub const RC_METRICS_BYTES: usize = 32768;

/// Times by powers of two. Where the kernel's clock source is slow to read (hpet or acpi_pm), only
/// one session in 16 is timed.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_histogram {
    /// Bucket n counts times of up to 2^n microseconds that are in no earlier one. The last has no
    /// upper bound.
    pub buckets: [u64; 28],
    /// All the times together.
    pub total_ns: u64,
}

/// How often each limit has given RC_E_LIMIT.
#[repr(C)]
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each is named for its option")]
pub struct rc_refusals {
    pub max_sessions: u64,
    pub max_qps: u64,
    pub max_staging_bytes: u64,
    pub max_user_sessions: u64,
    pub max_user_qps: u64,
    pub max_user_staging_bytes: u64,
    pub max_ready_slots: u64,
    pub max_stage_slots: u64,
    pub draining: u64,
}

/// A server's counts. `qp_pool_*`, `retired_runs`, `ring_refusals` and `poisoned` are for its whole
/// device.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_stats {
    /// sizeof(rc_stats).
    pub struct_size: usize,
    /// Sessions now, by a snapshot's state. One that has ended but is pinned counts as reaping.
    pub sessions: [u64; 5],
    /// Sessions so far, by `RC_END_*` up to RC_END_WIRE_FAILED. Any later reason has a field of its
    /// own at the end of the struct, so that the fields between never move.
    pub ended: [u64; 7],
    /// Bytes moved by sessions that have ended, by `RC_OP_*`.
    pub bytes: [u64; 2],
    /// Refusals, by limit. Any later limit has a field of its own at the end of the struct.
    pub refusals: rc_refusals,
    /// Queue pairs for sending that were ready in the pool.
    pub qp_pool_hits: u64,
    /// Queue pairs for sending that a request had to wait for.
    pub qp_pool_misses: u64,
    /// Buffers that were ready in the pool.
    pub buffer_pool_hits: u64,
    /// Buffers that a request had to wait for.
    pub buffer_pool_misses: u64,
    /// The staging quota in use.
    pub staged_bytes: u64,
    /// Buffers in use, idle or poisoned.
    pub pinned_bytes: u64,
    /// Runs of PSNs in the retired ring; a session leaves two.
    pub retired_runs: u64,
    /// Objects that the device has failed to destroy, and that are being retried.
    pub poisoned: u64,
    /// Time in PREPARE.
    pub prepare: rc_histogram,
    /// Time from PREPARE's end to READY.
    pub wait: rc_histogram,
    /// Time in READY.
    pub transfer: rc_histogram,
    /// Time from READY's end to the session's.
    pub finish: rc_histogram,
    /// How often the retired ring, or a principal's share of it, has given RC_E_LIMIT.
    pub ring_refusals: u64,
    /// Token transfers now.
    pub token_transfers: u64,
    /// Token transfers that moved every byte and were finished.
    pub tokens_done: u64,
    /// Token transfers that were cancelled, drained or given up.
    pub tokens_cancelled: u64,
    /// Token transfers that timed out, could not reach their client or had a window fail.
    pub tokens_failed: u64,
    /// Tokens that were declined for their address or their wire.
    pub tokens_declined: u64,
    /// Bytes of the token transfers that are done, by `RC_OP_*`.
    pub token_bytes: [u64; 2],
    /// v3 connections that have been dialled.
    pub token_dials: u64,
    /// v3 connections that are idle now.
    pub token_kept_connections: u64,
}

// SAFETY: it starts with its size, and holds only integers.
unsafe impl Growable for rc_stats {
    const FIRST_SIZE: usize = 1184;
}

/// Reads the server's counts. It costs the same however many sessions are open.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_stats(server: *mut rc_server, out: *mut rc_stats) -> c_int {
    serve(server, |server| {
        let stats = server.stats();
        let histogram = |Histogram { buckets, total_ns }| rc_histogram { buckets, total_ns };
        let [prepare, wait, transfer, finish] = stats.latency.map(histogram);
        let tokens = stats.tokens;
        let [done, cancelled, shut_down, failed @ ..] = tokens.ended;
        let [
            max_sessions,
            max_qps,
            max_staging_bytes,
            max_user_sessions,
            max_user_qps,
            max_user_staging_bytes,
            max_ready_slots,
            max_stage_slots,
            draining,
            ring_refusals,
        ] = stats.refusals;
        let stats = rc_stats {
            struct_size: 0,
            sessions: stats.sessions,
            ended: std::array::from_fn(|reason| stats.ended[reason]),
            bytes: stats.bytes,
            refusals: rc_refusals {
                max_sessions,
                max_qps,
                max_staging_bytes,
                max_user_sessions,
                max_user_qps,
                max_user_staging_bytes,
                max_ready_slots,
                max_stage_slots,
                draining,
            },
            qp_pool_hits: stats.qp_pool[0],
            qp_pool_misses: stats.qp_pool[1],
            buffer_pool_hits: stats.buffer_pool[0],
            buffer_pool_misses: stats.buffer_pool[1],
            staged_bytes: stats.staged_bytes,
            pinned_bytes: stats.pinned_bytes,
            retired_runs: stats.retired_runs,
            poisoned: stats.poisoned,
            prepare,
            wait,
            transfer,
            finish,
            ring_refusals,
            token_transfers: tokens.open,
            tokens_done: done,
            tokens_cancelled: cancelled + shut_down,
            tokens_failed: failed.iter().sum(),
            tokens_declined: tokens.declined,
            token_bytes: tokens.bytes,
            token_dials: tokens.dials,
            token_kept_connections: tokens.kept_connections,
        };
        write_growable(out, "out", || Ok(stats))
    })
}

/// Writes the server's counts in Prometheus's text format, with a NUL, and their length to `len`.
/// If they do not fit it gives RC_E_TRUNC and writes nothing. RC_METRICS_BYTES is always enough.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_metrics(
    server: *mut rc_server,
    text: *mut c_char,
    capacity: usize,
    len: *mut usize,
) -> c_int {
    serve(server, |server| {
        let (room, len) = (outputs(text, capacity, "text")?, output(len, "len")?);
        let metrics = server.stats().to_string();
        if metrics.len() >= capacity {
            bail!(Trunc, "the metrics need {} bytes, not {capacity}", metrics.len() + 1);
        }
        room.iter_mut()
            .zip(metrics.bytes().chain([0]))
            .for_each(|(to, it)| _ = to.write(it as c_char));
        len.write(metrics.len());
        Ok(())
    })
}
