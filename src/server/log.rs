//! What a server tells its operator. versitygw shows only errors, so all of this is at that level.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use log::Level;

use super::session::{PinState, ServerSession};
use super::{Ended, Reason, ServerShared};
use crate::base::{Error, LogSink, Logger, Op, RateLimit, SessionId, report};

/// How many of the sessions that hold up a shutdown are named.
const MAX_NAMED: usize = 4;

/// A server's logger, with a limit for each kind of line that a client can cause.
pub(crate) struct ServerLog {
    pub logger: Arc<Logger>,
    failed_transfers: RateLimit,
    refused_addresses: RateLimit,
    failed_prepares: RateLimit,
    /// A sink of the server's own has had the start-up line.
    has_announced: AtomicBool,
}

impl ServerLog {
    pub(super) fn new(logger: Arc<Logger>) -> Self {
        let (failed_transfers, refused_addresses, failed_prepares, has_announced) =
            Default::default();
        Self { logger, failed_transfers, refused_addresses, failed_prepares, has_announced }
    }

    pub(crate) fn refused_address(&self, refusal: &Error) {
        let line = format_args!("PREPARE refused: {refusal}");
        self.logger.error_within(&self.refused_addresses, line);
    }

    pub(crate) fn failed_prepare(&self, failure: &Error) {
        self.logger.error_within(&self.failed_prepares, format_args!("PREPARE failed: {failure}"));
    }

    pub(crate) fn failed_transfer(&self, op: Op, id: SessionId, failure: &Error) {
        let op = op.name();
        let line = format_args!("{op} {id} failed: {failure}");
        self.logger.error_within(&self.failed_transfers, line);
    }

    pub(super) fn ended(&self, Ended { id, op, reason, bytes, .. }: &Ended) {
        let (op, reason) = (op.name(), Reason::NAMES[*reason as usize]);
        report!(self.logger, Debug, "{op} {id} {reason} after {bytes} bytes");
    }
}

impl ServerShared {
    /// Sends later lines to `sink`, or with `None` to wherever the device's go.
    pub fn set_log_sink(&self, sink: Option<LogSink>) {
        let is_first = sink.is_some() && !self.log.has_announced.swap(true, SeqCst);
        self.log.logger.set_sink(sink);
        if is_first {
            self.log_start();
        }
    }

    /// Says which ports are served. A gateway can set a sink only once the server exists, so the
    /// line is repeated for the first sink. On standard error it is no error.
    pub(super) fn log_start(&self) {
        let mut ports = Vec::new();
        for rail in self.fabric.rails() {
            ports.push(match rail.choose_gid(None).filter(|_| rail.is_up()) {
                Some(choice) => {
                    format!("{rail} (GID {}, {})", choice.entry.index, choice.entry.gid)
                }
                None => format!("{rail} (down)"),
            });
        }
        let (version, ports) = (env!("CARGO_PKG_VERSION"), ports.join(", "));
        let level = if self.log.logger.has_sink() { Level::Error } else { Level::Info };
        self.log.logger.write(level, format_args!("rcgate {version} is serving on {ports}"));
    }

    /// Says what a shutdown is still waiting for.
    pub(super) fn log_pins(&self) {
        let (ids, mut named) = (self.table.ids(), Vec::new());
        for &id in ids.iter().take(MAX_NAMED) {
            named.extend(self.table.with(id, |session| format!("{id} needs {}", awaited(session))));
        }
        let (count, named) = (ids.len(), named.join("; "));
        if count == 0 {
            report!(self.log.logger, Error, "rc_server_destroy is waiting for calls to return");
        } else {
            report!(
                self.log.logger,
                Error,
                "rc_server_destroy is waiting for {count} sessions: {named}"
            );
        }
    }
}

fn awaited(session: &ServerSession) -> &'static str {
    let data = &session.payload;
    if data.lease == PinState::Out {
        "rc_finish_staging"
    } else if data.view == PinState::Out {
        "rc_finish_put"
    } else if data.final_pin {
        "rc_finish_final"
    } else {
        "a verb or a call to return"
    }
}
