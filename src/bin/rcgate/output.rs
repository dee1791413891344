//! Printing that returns an error where `println!` would panic.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Error, Result};
use serde::Serialize;

/// Whoever was reading has gone, as `head` does.
#[derive(Debug)]
pub struct ClosedPipe;

impl Display for ClosedPipe {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("standard output was closed")
    }
}

pub fn line(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Err(Error::msg(ClosedPipe)),
        written => written.context("cannot write to standard output"),
    }
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

pub fn print_error(failure: &Error) {
    let _ = writeln!(io::stderr(), "rcgate: {}", printable(&format!("{failure:#}")));
}

/// Escapes control characters, so that a peer's or a user's text cannot drive the terminal.
pub fn printable(text: &str) -> String {
    let escape = |it: char| if it.is_control() { it.escape_debug().collect() } else { vec![it] };
    text.chars().flat_map(escape).collect()
}
