//! The values inside headers: targets, tokens and the checksum.

use std::borrow::Cow;
use std::ffi::{c_char, c_int, c_void};

use crate::base::{Gid, Qpn, Rkey};
use crate::ffi::contract::rc_str_in;
use crate::ffi::pointers::{input, inputs, output, terminated, text_field};
use crate::ffi::status::guard;
use crate::wire::{Checksum, Part, Target, Token};

/// A target, decoded. Each name ends in NUL, and is "" if it is absent.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_wire_target {
    /// Holds no `/`.
    pub bucket: [c_char; 256],
    /// Any bytes, `..` included. Check it before you use it as a path.
    pub key: [c_char; 1025],
    /// The version that a GET asks for.
    pub version_id: [c_char; 1025],
    /// The multipart upload that a PUT is part of.
    pub upload_id: [c_char; 1025],
    /// 1 to 10000 with an upload, and otherwise 0.
    pub part_number: u32,
}

/// A target, encoded.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_wire_target_text {
    /// `/bucket/key[?query]`, with a NUL.
    pub text: [c_char; 2048],
    /// The length of `text`.
    pub len: u32,
}

/// The fields of a session's token, which is one end's address. The transport is always RC.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_wire_token {
    /// The queue pair, or 0.
    pub qpn: u32,
    /// The port's global address.
    pub gid: [u8; 16],
    /// The key of a client's buffer.
    pub rkey: u32,
    /// The address of the buffer.
    pub addr: u64,
    /// The length of the buffer.
    pub len: u64,
    /// The port's number.
    pub port: u8,
    /// The port's local address.
    pub lid: u16,
}

/// A session's token, encoded.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_wire_token_text {
    /// 88 lowercase hex digits and a NUL.
    pub text: [c_char; 89],
}

/// Decodes `/bucket/key[?query]`. A query that names anything but `versionId`, or `uploadId` and
/// `partNumber`, gives `RC_E_ARG`. A name too long for its field gives `RC_E_TRUNC`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_read_target(text: rc_str_in, out: *mut rc_wire_target) -> c_int {
    guard(|| {
        let (out, target) = (output(out, "out")?, Target::parse(text.bytes("text")?)?);
        let part = target.part.as_ref();
        out.write(rc_wire_target {
            bucket: text_field(&target.bucket),
            key: text_field(&target.key),
            version_id: text_field(target.version_id.as_deref().unwrap_or_default()),
            upload_id: text_field(part.map_or(&[], |part| &part.upload_id)),
            part_number: part.map_or(0, |part| part.number),
        });
        Ok(())
    })
}

/// Encodes a target. The text is also the path and query of the same request in plain S3.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_write_target(
    target: *const rc_wire_target,
    out: *mut rc_wire_target_text,
) -> c_int {
    guard(|| {
        let (target, out) = (input(target, "target")?, output(out, "out")?);
        let name = |field| Cow::from(terminated(field));
        let part = Part { upload_id: name(&target.upload_id), number: target.part_number };
        let text = Target {
            bucket: name(&target.bucket),
            key: name(&target.key),
            version_id: Some(name(&target.version_id)).filter(|id| !id.is_empty()),
            part: Some(part).filter(|part| !part.upload_id.is_empty() || part.number != 0),
        }
        .encode()?;
        out.write(rc_wire_target_text {
            text: text_field(text.as_bytes()),
            len: text.len() as u32,
        });
        Ok(())
    })
}

/// Decodes a session's token. An empty or all-zero one gives all zeros, and a DC token gives
/// `RC_E_ARG`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_read_token(text: rc_str_in, out: *mut rc_wire_token) -> c_int {
    guard(|| {
        let out = output(out, "out")?;
        let Token { qpn, gid, rkey, addr, len, port, lid } =
            Token::parse(text.bytes("text")?)?.unwrap_or_default();
        let qpn = qpn.map_or(0, Qpn::get);
        out.write(rc_wire_token { qpn, gid: gid.0, rkey: rkey.0, addr, len, port, lid });
        Ok(())
    })
}

/// Encodes a session's token, for a client that makes its own queue pairs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_write_token(
    token: *const rc_wire_token,
    out: *mut rc_wire_token_text,
) -> c_int {
    guard(|| {
        let &rc_wire_token { qpn, gid, rkey, addr, len, port, lid } = input(token, "token")?;
        let qpn = (qpn != 0).then(|| Qpn::new(qpn)).transpose()?;
        let token = Token { qpn, gid: Gid(gid), rkey: Rkey(rkey), addr, len, port, lid };
        output(out, "out")?.write(rc_wire_token_text { text: text_field(&token.encode()) });
        Ok(())
    })
}

/// The CRC-64/NVME of `len` bytes, as FINAL carries it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_wire_checksum(
    bytes: *const c_void,
    len: usize,
    out: *mut u64,
) -> c_int {
    guard(|| {
        output(out, "out")?.write(Checksum::of(inputs(bytes.cast(), len, "bytes")?));
        Ok(())
    })
}
