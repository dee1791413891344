//! `rc_server`: making one, and its callbacks and slots.

pub mod operate;
pub mod prepare;
pub mod ready;
pub mod sessions;
pub mod stats;
pub mod stream;

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::contract::*;
use super::device::{log_sink, rc_device};
use super::pointers::{Opaque, c_text, free_handle, input, new_handle, output, text_field};
use super::status::guard;
use crate::base::{Logger, Result, SessionId, report};
use crate::engine::{Config, Engine};
use crate::memory::{QuotaLimits, Usage};
use crate::server::{Ended, Options, Server, ServerShared, TerminalSink};

/// The gateway's end: sessions, their buffers and their transfers.
pub struct rc_server(Server);

/// Runs an exported function's body as a call that `rc_server_destroy` waits for.
#[inline(always)]
pub(super) unsafe fn serve(
    server: *mut rc_server,
    body: impl FnOnce(&Arc<ServerShared>) -> Result<()>,
) -> c_int {
    guard(|| body(&input(server, "server")?.0.call()))
}

/// The same for a body that cannot fail.
unsafe fn apply(server: *mut rc_server, body: impl FnOnce(&Arc<ServerShared>)) -> c_int {
    serve(server, |server| {
        body(server);
        Ok(())
    })
}

impl rc_str_in {
    /// Text that is no id names no session, which is not a bad argument.
    #[inline]
    unsafe fn session_id(self) -> Result<Option<SessionId>> {
        self.bytes("the session id").map(SessionId::parse)
    }
}

/// Where 0 means that there is no limit.
fn unless_zero<T: Default + PartialEq>(value: T, otherwise: T) -> T {
    if value == T::default() { otherwise } else { value }
}

impl rc_device_opts {
    fn options(&self) -> Options {
        let total =
            Usage { sessions: self.max_sessions, qps: self.max_qps, bytes: self.max_staging_bytes };
        let each = Usage {
            sessions: self.max_user_sessions,
            qps: unless_zero(self.max_user_qps, u32::MAX),
            bytes: self.max_user_staging_bytes,
        };
        let defaults = Options::default();
        Options {
            quotas: QuotaLimits { total, each },
            prepare_ms: unless_zero(self.t_prep_ms, u64::MAX),
            execute_ms: self.t_exec_ms,
            ready_slots: unless_zero(self.max_ready_slots, defaults.ready_slots),
            stage_slots: unless_zero(self.max_stage_slots, defaults.stage_slots),
        }
    }

    unsafe fn config(&self) -> Result<Config> {
        let (device, port) = (c_text(self.dev_name), unless_zero(self.port, 1));
        let mut config =
            Config { gid_hint: c_text(self.gid_hint), port, ..Config::from_environment()? };
        if !device.is_empty() {
            config.set_devices(&device)?;
        } else if !config.gid_hint.is_empty() {
            config.devices.clear();
        }
        if self.gid_index != 0 {
            config.set("gid_index", &self.gid_index.to_string())?;
        }
        Ok(config)
    }
}

/// Fills `opts` with versitygw's limits and timers, and no choice of device.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_device_opts_init(opts: *mut rc_device_opts) -> c_int {
    guard(|| {
        let Options {
            quotas: QuotaLimits { total, each },
            prepare_ms,
            execute_ms,
            ready_slots,
            stage_slots,
        } = Options::default();
        output(opts, "opts")?.write(rc_device_opts {
            gid_hint: std::ptr::null(),
            dev_name: std::ptr::null(),
            port: 1,
            gid_index: 0,
            max_sessions: total.sessions,
            max_user_sessions: each.sessions,
            max_staging_bytes: total.bytes,
            max_user_staging_bytes: each.bytes,
            max_qps: total.qps,
            max_user_qps: each.qps,
            t_prep_ms: prepare_ms,
            t_exec_ms: execute_ms,
            max_ready_slots: ready_slots,
            max_stage_slots: stage_slots,
        });
        Ok(())
    })
}

/// Opens a device and makes a server on it. `RCGATE_*` variables set what `opts` leaves open.
/// With no verbs library, no device or no match it gives RC_E_INTERNAL, and also prints why, since
/// no log sink can have been set yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_init(
    opts: *const rc_device_opts,
    out: *mut *mut rc_server,
) -> c_int {
    guard(|| {
        let opts = input(opts, "opts")?;
        new_handle(out, || {
            let engine = (opts.config().and_then(Engine::open))
                .inspect_err(|failure| report!(Logger::default(), Error, "{failure}"))?;
            Ok(rc_server(Server::owning(engine, opts.options())))
        })
    })
}

/// Makes a server on a device that is open already. Only the limits and timers in `opts` are read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_create(
    device: *mut rc_device,
    opts: *const rc_device_opts,
    out: *mut *mut rc_server,
) -> c_int {
    guard(|| {
        let (device, opts) = (input(device, "device")?, input(opts, "opts")?);
        new_handle(out, || Ok(rc_server(Server::new(&device.0, opts.options()))))
    })
}

/// Frees a server. It ends every session and token transfer, and waits for calls under way and for
/// every lease, view and successful READY to be finished. The calls that finish them may be made
/// meanwhile, and the log says which are missing. Results that still wait in a queue are not waited
/// for: they arrive as RC_E_STALE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_destroy(server: *mut rc_server) {
    guard(|| {
        if let Some(server) = server.as_ref() {
            server.0.shut_down();
        }
        Ok(())
    });
    free_handle(server);
}

/// Sends the server's log lines to `sink`, starting with one at level 0 that names its ports. A
/// server from `rc_server_init` sends its device's lines there too. With NULL they go where the
/// device's do. `ctx` must last until the server is destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_set_log_sink(
    server: *mut rc_server,
    sink: rc_log_fn,
    ctx: *mut c_void,
) {
    apply(server, |server| server.set_log_sink(log_sink(sink, ctx)));
}

/// Has `notify` called exactly once for each session, when it has ended and its quota is back. The
/// outcome is that of the session's last READY, or 0 if it had none or was cancelled during it. So
/// only the count of bytes tells whether they arrived. `ctx` must last until the server is
/// destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_server_set_terminal_notify(
    server: *mut rc_server,
    notify: rc_terminal_fn,
    ctx: *mut c_void,
) {
    let ctx = Opaque::new(ctx);
    let sink = notify.map(|notify| -> TerminalSink {
        Arc::new(move |ended: &Ended| {
            let id = text_field::<33>(ended.id.hex().as_bytes());
            notify(ctx.get(), id.as_ptr(), ended.outcome as c_int, ended.bytes);
        })
    });
    apply(server, |server| server.set_terminal_sink(sink));
}

/// Takes one of the `max_ready_slots`, or gives RC_E_LIMIT. You need none for a READY, which takes
/// its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_try_acquire_ready(server: *mut rc_server) -> c_int {
    serve(server, |server| server.ready_slots.lend())
}

/// Returns a slot from `rc_try_acquire_ready`. A surplus release is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_release_ready(server: *mut rc_server) {
    apply(server, |server| server.ready_slots.take_back());
}

/// Takes one of the `max_stage_slots`, or gives RC_E_LIMIT. They are only for a gateway to limit
/// its own staging with.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_try_acquire_stage(server: *mut rc_server) -> c_int {
    serve(server, |server| server.stage_slots.lend())
}

/// Returns a slot from `rc_try_acquire_stage`. A surplus release is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_release_stage(server: *mut rc_server) {
    apply(server, |server| server.stage_slots.take_back());
}
