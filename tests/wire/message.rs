//! A message's headers, as a test writes and changes them.

use std::fmt::Debug;

use rcgate::base::{Result, Status};
use rcgate::wire::{HeaderWriter, Headers};

pub const SESSION: &str = "00112233445566778899aabbccddeeff";
pub const TOKEN: &str =
    "012a00000000000000000000000000000000000000efbeadde00100000007f00000010000000000000010000";
pub const DC_TOKEN: &str =
    "0102030405060708:01020304:01020304:0102:010203:1:0102030405060708090a0b0c0d0e0f10";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message(pub Vec<(String, String)>);

impl Message {
    /// The protocol's header and these, whose names lack `x-amz-rdma-`.
    pub fn new(headers: &[(&str, &str)]) -> Self {
        let start = Self::default().with("protocol", "hipobj-rc-v2");
        headers.iter().fold(start, |message, (name, value)| message.with(name, value))
    }

    pub fn written(write: impl FnOnce(&mut HeaderWriter<'_>) -> Result<()>) -> Self {
        let mut headers = Vec::new();
        write(&mut HeaderWriter(&mut |name, value| {
            headers.push((name.to_str().unwrap().into(), value.to_str().unwrap().into()));
        }))
        .unwrap();
        Self(headers)
    }

    pub fn with(&self, name: &str, value: &str) -> Self {
        self.without(name).plus(&format!("x-amz-rdma-{name}"), value)
    }

    pub fn without(&self, name: &str) -> Self {
        let name = format!("x-amz-rdma-{name}");
        Self(self.0.iter().filter(|header| header.0 != name).cloned().collect())
    }

    pub fn get(&self, name: &str) -> &str {
        let name = format!("x-amz-rdma-{name}");
        &self.0.iter().find(|header| header.0 == name).expect(&name).1
    }

    pub fn plus(mut self, full_name: &str, value: &str) -> Self {
        self.0.push((full_name.into(), value.into()));
        self
    }

    /// The same in upper case, with padded values and other people's headers.
    pub fn shouted(&self) -> Self {
        let shout = |(name, value): &(String, String)| {
            let value = if name.ends_with("target") { value.clone() } else { value.to_uppercase() };
            (name.to_uppercase(), format!(" \t{value} "))
        };
        Self(self.0.iter().map(shout).collect()).plus("Host", "a").plus("x-amz-rdma-new", "b")
    }

    pub fn headers(&self) -> Result<Headers<'_>> {
        let mut headers = Headers::default();
        for (name, value) in &self.0 {
            headers.add(name.as_bytes(), value.as_bytes())?;
        }
        Ok(headers)
    }

    pub fn read<'a, T>(&'a self, read: impl FnOnce(&Headers<'a>) -> Result<T>) -> Result<T> {
        read(&self.headers()?)
    }
}

/// Checks that a refusal names the header, then the fault.
#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, name: &str, fault: &str) {
    let error = result.unwrap_err();
    assert!(matches!(error.status, Status::Arg | Status::Trunc), "{error:?}");
    assert!(error.message.starts_with(&format!("x-amz-rdma-{name}: ")), "{name}: {error}");
    assert!(error.message.contains(fault), "{name}: {error}");
}
