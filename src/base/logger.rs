//! Log lines go to the host's sink if it set one, and otherwise to standard error.

use std::panic::Location;
use std::sync::Arc;
use std::{env, fmt, io};

use log::{Level, LevelFilter, Log};
use once_cell::sync::OnceCell;

use super::{Moment, Mutex, RwLock};

/// A [`RateLimit`] lets this many lines through in each period.
const LINES_IN_A_PERIOD: u32 = 10;
const PERIOD_MS: u64 = 10_000;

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
    parent: Option<Arc<Logger>>,
    /// Not the global logger, which is the host's to choose.
    stderr: OnceCell<env_logger::Logger>,
}

impl Logger {
    /// One that uses `parent`'s sink while it has none of its own.
    pub(crate) fn child_of(parent: &Arc<Self>) -> Self {
        Self { parent: Some(parent.clone()), ..Self::default() }
    }

    /// Sends later lines to `sink`, or with `None` to where they went at first.
    pub fn set_sink(&self, sink: Option<LogSink>) {
        *self.sink.write() = sink;
    }

    /// Whether its lines go to the host.
    pub(crate) fn has_sink(&self) -> bool {
        self.sink().is_some()
    }

    /// Writes a line. A sink gets debug lines only if `RCGATE_LOG` asks for them, since there is
    /// one for each session.
    #[track_caller]
    pub fn write(&self, level: Level, message: fmt::Arguments<'_>) {
        let stderr = self.stderr();
        if level > Level::Info && level > stderr.filter() {
            return;
        }
        match self.sink() {
            Some(sink) => sink(&LogLine { level, message, origin: Location::caller() }),
            None => print(stderr, level, message),
        }
    }

    /// Writes an error that a peer can cause at will, unless `limit` is used up.
    #[track_caller]
    pub fn error_within(&self, limit: &RateLimit, message: fmt::Arguments<'_>) {
        match limit.admit(Moment::now()) {
            None => {}
            Some(0) => self.write(Level::Error, message),
            Some(skipped) => self.write(
                Level::Error,
                format_args!("{message} ({skipped} lines like this were left out)"),
            ),
        }
    }

    fn sink(&self) -> Option<LogSink> {
        let own = self.sink.read().clone();
        own.or_else(|| self.parent.as_ref()?.sink())
    }

    fn stderr(&self) -> &env_logger::Logger {
        match &self.parent {
            Some(parent) => parent.stderr(),
            None => self.stderr.get_or_init(open_stderr),
        }
    }
}

fn open_stderr() -> env_logger::Logger {
    let setting = env::var_os("RCGATE_LOG").unwrap_or_default();
    let filter = parse_log_level(&setting.to_string_lossy());
    let stderr = env_logger::Builder::new()
        .filter_level(filter.unwrap_or(LevelFilter::Error))
        .target(env_logger::Target::Pipe(Box::new(UnlockedStderr)))
        .build();
    if filter.is_none() {
        let levels = "error, warn, info or debug";
        print(&stderr, Level::Error, format_args!("RCGATE_LOG must be {levels}, not {setting:?}"));
    }
    stderr
}

/// The level that a value of `RCGATE_LOG` names.
pub fn parse_log_level(text: &str) -> Option<LevelFilter> {
    match text.trim().to_ascii_lowercase().as_str() {
        "" | "err" | "errors" => Some(LevelFilter::Error),
        "warning" | "warnings" => Some(LevelFilter::Warn),
        level => level.parse().ok(),
    }
}

fn print(stderr: &env_logger::Logger, level: Level, message: fmt::Arguments<'_>) {
    stderr.log(&log::Record::builder().level(level).target("rcgate").args(message).build());
}

/// `io::stderr` has one lock for the process, which a child can inherit while it is held.
struct UnlockedStderr;

impl io::Write for UnlockedStderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(rustix::stdio::stderr(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Bounds the lines of one kind, so that a flood of them hides no other kind.
#[derive(Default)]
pub struct RateLimit(Mutex<Period>);

#[derive(Default)]
struct Period {
    ends: Moment,
    written: u32,
    skipped: u64,
}

impl RateLimit {
    /// If a line may be written now, how many were skipped since the last one.
    pub(crate) fn admit(&self, now: Moment) -> Option<u64> {
        let mut period = self.0.lock();
        if now >= period.ends {
            (period.ends, period.written) = (now.after(PERIOD_MS), 0);
        }
        if period.written == LINES_IN_A_PERIOD {
            period.skipped += 1;
            return None;
        }
        period.written += 1;
        Some(std::mem::take(&mut period.skipped))
    }
}

/// Writes a line: `report!(logger, Warn, "port {port} is down")`.
macro_rules! report {
    ($logger:expr, $level:ident, $($message:tt)+) => {
        $logger.write(::log::Level::$level, format_args!($($message)+))
    };
}

pub(crate) use report;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_are_read_as_people_type_them() {
        let levels = ["", " WARNING ", "Warn", "debug\n", "loud"].map(parse_log_level);
        let (error, warn, debug) = (LevelFilter::Error, LevelFilter::Warn, LevelFilter::Debug);
        assert_eq!(levels, [Some(error), Some(warn), Some(warn), Some(debug), None]);
    }

    #[test]
    fn the_next_period_counts_the_lines_that_were_skipped() {
        let limit = RateLimit::default();
        assert_eq!((0..25).filter_map(|_| limit.admit(Moment(5))).count(), 10);
        assert_eq!([(); 2].map(|()| limit.admit(Moment(5 + PERIOD_MS))), [Some(15), Some(0)]);
    }
}
