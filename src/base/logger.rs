//! Log lines go to the host's sink if it set one, and otherwise to standard error.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use log::{Level, Log};
use once_cell::sync::Lazy;

use super::RwLock;

/// Not installed as the global logger, which is the host's to choose.
static STDERR: Lazy<env_logger::Logger> = Lazy::new(|| {
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("RCGATE_LOG", "error")).build()
});

/// One line for a sink.
pub struct LogLine<'a> {
    /// How much it matters.
    pub level: Level,
    /// The text.
    pub message: fmt::Arguments<'a>,
    /// Where in our source it was written.
    pub origin: &'static Location<'static>,
}

/// The host's end of a [`Logger`]. It is called with none of our locks held.
pub type LogSink = Arc<dyn Fn(&LogLine<'_>) + Send + Sync>;

/// Where one handle's log lines go.
#[derive(Default)]
pub struct Logger {
    sink: RwLock<Option<LogSink>>,
}

impl Logger {
    /// Sends later lines to `sink`, or to standard error again.
    pub fn set_sink(&self, sink: Option<LogSink>) {
        *self.sink.write() = sink;
    }

    /// Writes a line. A sink gets debug lines only if `RCGATE_LOG` asks for them, since there is
    /// one for each session.
    #[track_caller]
    pub fn write(&self, level: Level, message: fmt::Arguments<'_>) {
        if level > Level::Info && level > STDERR.filter() {
            return;
        }
        let sink = self.sink.read().clone();
        match sink {
            Some(sink) => sink(&LogLine { level, message, origin: Location::caller() }),
            None => STDERR
                .log(&log::Record::builder().level(level).target("rcgate").args(message).build()),
        }
    }
}

/// Writes a line: `report!(logger, Warn, "port {port} is down")`.
macro_rules! report {
    ($logger:expr, $level:ident, $($message:tt)+) => {
        $logger.write(::log::Level::$level, format_args!($($message)+))
    };
}

pub(crate) use report;
