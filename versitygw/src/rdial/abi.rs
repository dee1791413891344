//! The exported functions. A failure is a negative errno.

use std::ffi::{c_char, c_int, c_long, c_void};
use std::net::SocketAddr;
use std::ptr;

use rcgate::base::{Result, Rkey, bail};
use rcgate::device::Remote;
use rcgate::ffi::pointers::{free_handle, into_handle, output};

use super::dialer::{DialHandle, Dialer};
use crate::arguments::ip_address;
use crate::report::logged;

/// To a transfer 0 means the server's default, and it has no "for ever" but 49 days.
fn milliseconds(timeout_ms: c_int) -> u64 {
    u32::try_from(timeout_ms).unwrap_or(u32::MAX).max(1).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdial_dial(
    ip: *const c_char,
    port: u16,
    timeout_ms: c_int,
    out: *mut *mut DialHandle,
) -> c_int {
    let arguments = logged("rdial_dial", || {
        let out = output(out, "out")?.write(ptr::null_mut());
        Ok((DialHandle::new(SocketAddr::new(ip_address(ip)?, port)), out))
    });
    let Ok((mut handle, out)) = arguments else { return -libc::EINVAL };
    if let Err(failure) = logged("rdial_dial", || handle.connect(milliseconds(timeout_ms))) {
        return -handle.errno(failure.status);
    }
    *out = into_handle(handle);
    0
}

/// It swaps queue pair numbers over TCP, for an emulator that has no RDMA CM.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdial_dial_oob(
    _ip: *const c_char,
    _port: u16,
    _timeout_ms: c_int,
    out: *mut *mut DialHandle,
) -> c_int {
    let _ = logged::<()>("rdial_dial_oob", || {
        output(out, "out")?.write(ptr::null_mut());
        bail!(Arg, "the oob transport is not served; use RDMA CM")
    });
    -libc::EOPNOTSUPP
}

unsafe fn transfer(
    function: &str,
    handle: *mut DialHandle,
    len: u64,
    body: impl FnOnce(&mut DialHandle) -> Result<()>,
) -> c_long {
    let Some(handle) = handle.as_mut() else { return (-libc::EINVAL).into() };
    if let Some(errno) = handle.earlier_errno() {
        return (-errno).into();
    }
    match logged(function, || body(handle)) {
        Ok(()) => len as c_long,
        Err(failure) => (-handle.errno(failure.status)).into(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdial_read(
    handle: *mut DialHandle,
    rkey: u32,
    addr: u64,
    len: u64,
    timeout_ms: c_int,
    staging: *mut *mut c_void,
) -> c_long {
    transfer("rdial_read", handle, len, |handle| {
        let (staging, from) = (output(staging, "staging_out")?, Remote { addr, rkey: Rkey(rkey) });
        staging.write(handle.read(from, len, milliseconds(timeout_ms))? as *mut _);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdial_write(
    handle: *mut DialHandle,
    staging: *const c_void,
    rkey: u32,
    addr: u64,
    len: u64,
    timeout_ms: c_int,
) -> c_long {
    transfer("rdial_write", handle, len, |handle| {
        handle.write(
            staging as usize,
            Remote { addr, rkey: Rkey(rkey) },
            len,
            milliseconds(timeout_ms),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdial_alloc(len: u64) -> *mut c_void {
    logged("rdial_alloc", || Dialer::get()?.buffers.allocate(len)).unwrap_or(0) as *mut _
}

#[unsafe(no_mangle)]
extern "C" fn rdial_free(staging: *mut c_void) {
    if !staging.is_null() {
        let _ = logged("rdial_free", || Dialer::get()?.buffers.free(staging as usize));
    }
}

/// A transfer has stopped by the time that its call returns, so there is nothing to wait for.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdial_close(handle: *mut DialHandle, _timeout_ms: c_int) {
    free_handle(handle);
}
