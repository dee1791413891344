//! `rc_device`: open ports and the threads that serve them.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use log::Level;

use super::config::rc_config;
use super::contract::rc_log_fn;
use super::pointers::{Opaque, free_handle, input, new_handle};
use super::status::{c_string, guard};
use crate::base::{LogLine, LogSink};
use crate::engine::{Config, Engine};

/// One or more RDMA ports, or the software device, with the threads and pools that servers,
/// clients and links on it share.
pub struct rc_device(pub(super) Arc<Engine>);

/// Opens the ports that `config` names. NULL is the same as a new config. With no "devices"
/// setting it takes the first device with an active port.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_device_create(
    config: *const rc_config,
    out: *mut *mut rc_device,
) -> c_int {
    guard(|| {
        let config =
            config.as_ref().map_or_else(Config::from_environment, |it| Ok(it.0.lock().clone()))?;
        new_handle(out, || Engine::open(config).map(rc_device))
    })
}

/// Sends the device's log lines to `sink`, or to standard error if it is NULL. `ctx` must last
/// until the device and everything made from it are destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_device_set_log_sink(
    device: *mut rc_device,
    sink: rc_log_fn,
    ctx: *mut c_void,
) -> c_int {
    guard(|| input(device, "device").map(|it| it.0.runtime.logger.set_sink(log_sink(sink, ctx))))
}

/// Gives up the handle. The ports close when everything made from it has been destroyed too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_device_destroy(device: *mut rc_device) {
    free_handle(device);
}

pub(super) unsafe fn log_sink(sink: rc_log_fn, ctx: *mut c_void) -> Option<LogSink> {
    let (sink, ctx) = (sink?, Opaque::new(ctx));
    Some(Arc::new(move |line: &LogLine<'_>| {
        let level = match line.level {
            Level::Error => 0,
            Level::Warn | Level::Info => 1,
            Level::Debug | Level::Trace => 2,
        };
        let (text, file) =
            (c_string(line.message.to_string()), c_string(line.origin.file().into()));
        sink(ctx.get(), level, text.as_ptr(), file.as_ptr(), line.origin.line() as c_int);
    }))
}
