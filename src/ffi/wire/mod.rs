//! `rc_wire_*`: the protocol's HTTP side, for any HTTP library.

pub mod client;
pub mod gateway;
pub mod token;
pub mod values;

use std::ffi::{CStr, c_char, c_void};

use super::contract::rc_str_in;
use super::pointers::{Growable, inputs, read_growable, write_growable};
use crate::base::{Result, error};
use crate::wire::{Capabilities, HeaderWriter, Headers};

/// A capability: a PUT's target may be a part of a multipart upload.
pub const RC_WIRE_MULTIPART: u32 = 1;

/// One HTTP header as it was sent. The functions that read a message take all of its headers, and
/// ignore those that are not theirs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_wire_header {
    /// In any case.
    pub name: rc_str_in,
    /// Not percent-decoded. White space around it is ignored.
    pub value: rc_str_in,
}

/// Takes one header to send. It runs on the calling thread, and not at all if the call fails. Both
/// strings are printable ASCII and end in NUL.
pub type rc_wire_header_fn =
    Option<unsafe extern "C" fn(ctx: *mut c_void, name: *const c_char, value: *const c_char)>;

/// The optional parts of a gateway's replies.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_wire_extras {
    /// `sizeof(rc_wire_extras)`.
    pub struct_size: usize,
    /// 0 or `RC_WIRE_MULTIPART`.
    pub capabilities: u32,
    /// Whether `checksum` is set. Only FINAL carries one.
    pub has_checksum: u32,
    /// The CRC-64/NVME of the bytes that moved.
    pub checksum: u64,
}

// SAFETY: it is `repr(C)`, starts with its size, and all zeros means no extras.
unsafe impl Growable for rc_wire_extras {
    const FIRST_SIZE: usize = 24;
}

unsafe fn read_extras(extras: *const rc_wire_extras) -> Result<(Capabilities, Option<u64>)> {
    let extras = read_growable(extras, "extras")?;
    let multipart = extras.capabilities & RC_WIRE_MULTIPART != 0;
    Ok((Capabilities { multipart }, (extras.has_checksum != 0).then_some(extras.checksum)))
}

unsafe fn write_extras(
    extras: *mut rc_wire_extras,
    capabilities: Capabilities,
    checksum: Option<u64>,
) -> Result<()> {
    if extras.is_null() {
        return Ok(());
    }
    write_growable(extras, "extras", || {
        Ok(rc_wire_extras {
            struct_size: 0,
            capabilities: if capabilities.multipart { RC_WIRE_MULTIPART } else { 0 },
            has_checksum: checksum.is_some().into(),
            checksum: checksum.unwrap_or(0),
        })
    })
}

unsafe fn read_headers<'a>(first: *const rc_wire_header, count: usize) -> Result<Headers<'a>> {
    let mut headers = Headers::default();
    for header in inputs(first, count, "headers")? {
        let (name, value) = header.bytes()?;
        headers.add(name, value)?;
    }
    Ok(headers)
}

pub(super) unsafe fn read_header_list<'a>(
    first: *const rc_wire_header,
    count: usize,
) -> Result<Vec<(&'a [u8], &'a [u8])>> {
    inputs(first, count, "headers")?.iter().map(|header| header.bytes()).collect()
}

impl rc_wire_header {
    unsafe fn bytes<'a>(&self) -> Result<(&'a [u8], &'a [u8])> {
        Ok((self.name.bytes("a header's name")?, self.value.bytes("a header's value")?))
    }
}

pub(super) unsafe fn write_headers(
    add: rc_wire_header_fn,
    ctx: *mut c_void,
    write: impl FnOnce(&mut HeaderWriter<'_>) -> Result<()>,
) -> Result<()> {
    let add = add.ok_or_else(|| error!(Arg, "add is null"))?;
    write(&mut HeaderWriter(&mut |name: &CStr, value: &CStr| {
        add(ctx, name.as_ptr(), value.as_ptr())
    }))
}
