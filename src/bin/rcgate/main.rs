//! The `rcgate` command, for operators: `doctor` checks a host and `bench` times it.

#![forbid(unsafe_code)]

mod bench;
mod doctor;
mod output;
mod pattern;
mod session;
mod size;
mod token;

use std::process::ExitCode;

use clap::Parser;

/// What a shell reports for a program that SIGPIPE has ended.
const CLOSED_PIPE: u8 = 141;

/// Checks and times a host's RDMA devices, as the rcgate library uses them.
///
/// Both commands read the library's RCGATE_* variables, so run them in the gateway's environment.
#[derive(Parser)]
#[command(name = "rcgate", version, max_term_width = 100)]
enum Command {
    Doctor(doctor::DoctorArgs),
    Bench(bench::BenchArgs),
}

fn main() -> ExitCode {
    let passed = match Command::parse() {
        Command::Doctor(options) => doctor::run(&options),
        Command::Bench(options) => bench::run(&options),
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(failure) if failure.is::<output::ClosedPipe>() => CLOSED_PIPE.into(),
        Err(failure) => {
            output::print_error(&failure);
            ExitCode::FAILURE
        }
    }
}
