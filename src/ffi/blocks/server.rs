//! `rc_block_server`: the staging that a gateway's links share.

use std::ffi::c_int;
use std::sync::Arc;

use super::batch::rc_batch;
use crate::base::Principal;
use crate::blocks::{Gateway, GatewayOptions, GatewayStats};
use crate::engine::Sink;
use crate::ffi::contract::rc_principal_id;
use crate::ffi::device::rc_device;
use crate::ffi::event::Detail;
use crate::ffi::link::or_default;
use crate::ffi::pointers::{
    Growable, free_handle, input, new_handle, output, read_growable, write_growable,
};
use crate::ffi::queue::Delivery;
use crate::ffi::status::guard;
use crate::link::Service;

/// Serves blocks on each link whose `rc_link_opts` name it, and keeps their staging within limits.
pub struct rc_block_server(Gateway);

/// A block server's limits on staging. A field that is 0 takes its default. A buffer counts as
/// whole pages, rounded up by at most a quarter.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_block_server_opts {
    /// sizeof(rc_block_server_opts).
    pub struct_size: usize,
    /// For everyone together; 1 GiB by default.
    pub max_staging_bytes: u64,
    /// For each principal; 256 MiB by default.
    pub max_user_staging_bytes: u64,
}

// SAFETY: it starts with its size, and every field takes zeros as its default.
unsafe impl Growable for rc_block_server_opts {
    const FIRST_SIZE: usize = 24;
}

/// What a block server has done on all its links.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_block_server_stats {
    /// sizeof(rc_block_server_stats).
    pub struct_size: usize,
    /// Batches that came as `RC_EVENT_BATCH`.
    pub batches: u64,
    /// Batches that their worker gave up, at a cancel or a deadline.
    pub batches_abandoned: u64,
    /// Requests that were malformed.
    pub bad_requests: u64,
    /// Keys by verdict, indexed by `RC_KEY_*`.
    pub keys: [u64; 4],
    /// Bytes of the keys of gets that were done.
    pub get_bytes: u64,
    /// Bytes of the keys of puts that were done.
    pub put_bytes: u64,
    /// Times that staging gave RC_E_LIMIT.
    pub staging_refusals: u64,
}

// SAFETY: it starts with its size, and zeros are valid in every field.
unsafe impl Growable for rc_block_server_stats {
    const FIRST_SIZE: usize = 88;
}

impl rc_block_server {
    pub(in crate::ffi) fn service(
        &self,
        principal: Principal,
        sink: Sink<Delivery>,
        tag: u64,
    ) -> Arc<dyn Service> {
        self.0.service(principal, move |batch| {
            sink.push(Delivery::new(tag, None, Detail::Batch(rc_batch::gift(batch, sink.clone()))));
        })
    }
}

/// Makes a block server for links on `device`. `opts` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_block_server_create(
    device: *mut rc_device,
    opts: *const rc_block_server_opts,
    out: *mut *mut rc_block_server,
) -> c_int {
    guard(|| {
        let (engine, opts) = (&input(device, "device")?.0, read_growable(opts, "opts")?);
        let default = GatewayOptions::default();
        let options = GatewayOptions {
            max_staging_bytes: or_default(opts.max_staging_bytes, default.max_staging_bytes),
            max_user_staging_bytes: or_default(
                opts.max_user_staging_bytes,
                default.max_user_staging_bytes,
            ),
        };
        new_handle(out, || Ok(rc_block_server(Gateway::new(engine, options))))
    })
}

/// Gives a principal a staging limit of its own, or with NULL the common one again. A lower limit
/// frees nothing that is in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_block_server_set_limit(
    server: *mut rc_block_server,
    principal: rc_principal_id,
    staging_bytes: *const u64,
) -> c_int {
    guard(|| {
        input(server, "server")?
            .0
            .set_limit(Principal(principal.id), staging_bytes.as_ref().copied());
        Ok(())
    })
}

/// Gives the bytes of staging that are in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_block_server_staged_bytes(
    server: *mut rc_block_server,
    bytes: *mut u64,
) -> c_int {
    guard(|| {
        output(bytes, "bytes")?.write(input(server, "server")?.0.staged_bytes());
        Ok(())
    })
}

/// Gives a block server's counters. Set `stats->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_block_server_get_stats(
    server: *mut rc_block_server,
    stats: *mut rc_block_server_stats,
) -> c_int {
    guard(|| {
        let GatewayStats {
            batches,
            batches_abandoned,
            bad_requests,
            keys,
            get_bytes,
            put_bytes,
            staging_refusals,
        } = input(server, "server")?.0.stats();
        write_growable(stats, "stats", || {
            Ok(rc_block_server_stats {
                struct_size: 0,
                batches,
                batches_abandoned,
                bad_requests,
                keys,
                get_bytes,
                put_bytes,
                staging_refusals,
            })
        })
    })
}

/// Gives up the handle on a block server. Links that use it go on being served.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_block_server_destroy(server: *mut rc_block_server) {
    free_handle(server);
}
