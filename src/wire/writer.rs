//! Where a message's headers are written.

use std::ffi::CStr;
use std::fmt::{self, Write};

use arrayvec::ArrayString;

use super::headers::{Name, PROTOCOL};
use super::target::MAX_TARGET;
use crate::base::Rkey;

/// Hands each header's name and value to a function. No value holds a control character.
pub struct HeaderWriter<'a>(pub &'a mut dyn FnMut(&CStr, &CStr));

impl HeaderWriter<'_> {
    /// Writes the header that every message carries. It is all of a failure's headers, and all of
    /// the reply to CANCEL.
    pub fn protocol(&mut self) {
        self.put(Name::Protocol, PROTOCOL);
    }

    pub(super) fn put(&mut self, name: Name, value: impl fmt::Display) {
        self.put_named(name.text(), value);
    }

    pub(super) fn put_named(&mut self, name: &CStr, value: impl fmt::Display) {
        let mut text = ArrayString::<{ MAX_TARGET + 1 }>::new();
        write!(text, "{value}\0").expect("no value is longer than a target");
        (self.0)(name, CStr::from_bytes_until_nul(text.as_bytes()).expect("it ends in NUL"));
    }

    pub(super) fn put_buffer(&mut self, addr: u64, rkey: Rkey) {
        self.put(Name::MrAddr, format_args!("{addr:x}"));
        self.put(Name::MrRkey, format_args!("{:x}", rkey.0));
    }
}
