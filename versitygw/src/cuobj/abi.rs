//! The exported functions. A `cuobj_rdma_buffer_t *` is a number that the server gave out.

use std::ffi::{CStr, c_char, c_int, c_uint, c_ushort, c_void};
use std::ptr;

use rcgate::base::{Op, Result, Status};
use rcgate::ffi::pointers::{free_handle, input, into_handle};
use rcgate::memory::Area;
use rcgate::wire::MemoryToken;

use super::server::DcServer;
use super::telemetry;
use super::tunables::Tunables;
use crate::arguments::{c_str, ip_address};
use crate::report::logged;

const NO_CHANNEL: u16 = u16::MAX;

unsafe fn with<T>(
    function: &str,
    server: *mut DcServer,
    body: impl FnOnce(&DcServer) -> Result<T>,
) -> Result<T> {
    logged(function, || body(input(server, "the server")?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_create(
    ip: *const c_char,
    port: c_ushort,
    proto: c_uint,
) -> *mut DcServer {
    cuobj_server_create_with_config(ip, port, proto, ptr::null())
}

/// DC has no handshake, so nothing listens on the port.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_create_with_config(
    ip: *const c_char,
    _port: c_ushort,
    _proto: c_uint,
    tunables: *const Tunables,
) -> *mut DcServer {
    let made = logged("cuobj_server_create", || {
        let address = ip_address(ip)?;
        let tunables = tunables.as_ref().unwrap_or(&Tunables::DEFAULT);
        let server = DcServer::new(address, *tunables)?;
        telemetry::info(format_args!(
            "{} serves cuObject for {address}",
            env!("CARGO_PKG_VERSION")
        ));
        Ok(server)
    });
    made.map_or(ptr::null_mut(), into_handle)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_destroy(server: *mut DcServer) {
    free_handle(server);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_init_rdma_config(
    server: *mut DcServer,
    tunables: *const Tunables,
) -> c_int {
    let configure = |server: &DcServer| server.configure(*input(tunables, "the tunables")?);
    with("cuobj_server_init_rdma_config", server, configure).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_start_session(server: *mut DcServer) -> c_int {
    with("cuobj_server_start_session", server, DcServer::start).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_close_session(server: *mut DcServer) {
    let _ = with("cuobj_server_close_session", server, |server| {
        server.stop();
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_is_connected(server: *mut DcServer) -> c_int {
    server.as_ref().is_some_and(DcServer::is_started).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_alloc_host_buffer(
    _server: *mut DcServer,
    size: usize,
) -> *mut c_void {
    let (mut start, page) = (ptr::null_mut(), libc::sysconf(libc::_SC_PAGESIZE) as usize);
    if size > 0 && libc::posix_memalign(&mut start, page, size) == 0 {
        start
    } else {
        ptr::null_mut()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_free_host_buffer(start: *mut c_void) {
    libc::free(start);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_register_buffer(
    server: *mut DcServer,
    start: *mut c_void,
    size: usize,
) -> *mut c_void {
    let start = start as usize;
    let make_area = Box::new(move || Area::of_caller(start as *mut _, size, true));
    let buffer = with("cuobj_server_register_buffer", server, |server| server.register(make_area));
    ptr::without_provenance_mut(buffer.unwrap_or(0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_deregister_buffer(server: *mut DcServer, buffer: *mut c_void) {
    let _ =
        with("cuobj_server_deregister_buffer", server, |server| server.deregister(buffer.addr()));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_allocate_channel(server: *mut DcServer) -> u16 {
    server.as_ref().and_then(DcServer::allocate_channel).unwrap_or(NO_CHANNEL)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_free_channel(server: *mut DcServer, channel: u16) {
    if let Some(server) = server.as_ref() {
        server.free_channel(channel);
    }
}

#[allow(clippy::too_many_arguments, reason = "they are the ABI's")]
unsafe fn transfer(
    op: Op,
    server: *mut DcServer,
    key: *const c_char,
    buffer: *mut c_void,
    remote: u64,
    size: usize,
    token: *const c_char,
    channel: u16,
) -> isize {
    let function =
        if op == Op::Get { "cuobj_server_handle_get" } else { "cuobj_server_handle_put" };
    let moved = with(function, server, |server| {
        let token = MemoryToken::parse(c_str(token, "the token")?.to_bytes())?;
        server.transfer(op, buffer.addr(), token.narrowed(remote, size as u64)?, channel)?;
        let key = if key.is_null() { c"" } else { CStr::from_ptr(key) };
        telemetry::debug(format_args!(
            "{} {key:?} moved {size} bytes with {}",
            op.name(),
            token.ip()
        ));
        Ok(())
    });
    match moved.map_err(|failure| failure.status) {
        Ok(()) => size as isize,
        Err(Status::State) => -libc::ENODEV as isize,
        Err(Status::Limit) => -libc::ENOMEM as isize,
        Err(_) => -libc::EIO as isize,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_handle_get(
    server: *mut DcServer,
    key: *const c_char,
    buffer: *mut c_void,
    remote: u64,
    size: usize,
    token: *const c_char,
    channel: u16,
) -> isize {
    transfer(Op::Get, server, key, buffer, remote, size, token, channel)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuobj_server_handle_put(
    server: *mut DcServer,
    key: *const c_char,
    buffer: *mut c_void,
    remote: u64,
    size: usize,
    token: *const c_char,
    channel: u16,
) -> isize {
    transfer(Op::Put, server, key, buffer, remote, size, token, channel)
}

/// Lines go to standard error, which needs no setting up. There is no OpenTelemetry exporter.
#[unsafe(no_mangle)]
extern "C" fn cuobj_server_setup_telemetry(_use_otel: c_int) {}

#[unsafe(no_mangle)]
extern "C" fn cuobj_server_shutdown_telemetry() {
    telemetry::set_flags(0);
}

#[unsafe(no_mangle)]
extern "C" fn cuobj_server_set_telem_flags(flags: c_uint) {
    telemetry::set_flags(flags);
}
