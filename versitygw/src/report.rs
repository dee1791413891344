//! Telling the operator why a call failed, since the gateway gets only a number.

use std::fmt;
use std::sync::LazyLock;

use log::Level;
use rcgate::base::{Error, Logger, RateLimit, Result, Status, error};
use rcgate::ffi::status::catch_panic;

static LOGGER: LazyLock<Logger> = LazyLock::new(Logger::default);
static FAILURES: LazyLock<RateLimit> = LazyLock::new(RateLimit::default);

/// Writes a line if `RCGATE_LOG` asks for its level.
pub fn write(level: Level, line: fmt::Arguments<'_>) {
    LOGGER.write(level, line);
}

/// Runs an exported function's body, and logs why it failed.
pub fn logged<T>(function: &str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_panic(body).inspect_err(|failure| {
        // The token service has logged these.
        if !matches!(failure.status, Status::Wire | Status::Declined) {
            LOGGER.error_within(&FAILURES, format_args!("{function}: {failure}"));
        }
    })
}

/// Marks a failure to start, which nothing else has logged.
pub fn cannot_start(cause: Error) -> Error {
    error!(State, "cannot start: {cause}")
}
