//! The lines that the gateway asks for with NVIDIA's telemetry flags. Errors are always written.

use std::fmt;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use log::Level;

use crate::report;

const INFO: u32 = 1;
const DEBUG: u32 = 2;

static FLAGS: AtomicU32 = AtomicU32::new(0);

pub fn set_flags(flags: u32) {
    FLAGS.store(flags, Relaxed);
}

pub fn info(line: fmt::Arguments<'_>) {
    write(INFO, Level::Info, line);
}

pub fn debug(line: fmt::Arguments<'_>) {
    write(DEBUG, Level::Debug, line);
}

fn write(flag: u32, level: Level, line: fmt::Arguments<'_>) {
    if FLAGS.load(Relaxed) & flag == 0 {
        return report::write(level, line);
    }
    let _ = io::stderr().write_all(format!("[{level:<5} rcgate] {line}\n").as_bytes());
}
