//! `rcgate bench`: rates, latencies and bandwidth between a client and a server process.
//!
//! Each of the client's threads opens a `control` connection and names its job. The server gives
//! that connection a thread, and the job's file holds both halves of what follows.

mod address;
mod blocks;
mod child;
mod control;
mod host;
mod job;
mod linked;
mod listener;
mod messages;
mod one_sided;
mod options;
mod sessions;
mod table;
mod tcp;
mod timing;
mod tokens;

use std::net::SocketAddr;

use anyhow::{Context, Result};
pub use options::BenchArgs;

use crate::output;
use child::LocalServer;
use control::Control;
use host::Host;
use job::{Job, WorkerSetup};
use table::{ResultTable, Row};

/// Says whether every row was measured.
pub fn run(options: &BenchArgs) -> Result<bool> {
    let jobs = options.jobs()?;
    let host = Host::open(options.device.as_deref(), options.memory)?;
    if let Some(address) = options.listen {
        return listener::serve(&host, address, options.child).map(|()| true);
    }
    let (_local, address) = match options.connect {
        Some(address) => (None, address),
        None => LocalServer::start(options).map(|(server, address)| (Some(server), address))?,
    };
    let (_, server) = Control::connect(address)?;
    let mut table = ResultTable::begin(options, host.devices(), server.devices)?;
    for job in jobs {
        match measure(&host, address, job, options) {
            Ok(row) => table.add(row)?,
            Err(cause) if cause.is::<tokens::NotServed>() && !options.names(job.op) => {
                output::print_error(
                    &cause.context(format!("{} of {} is left out", job.op, job.size)),
                );
            }
            Err(failure) => {
                let failure = failure.context(format!("{} of {}", job.op, job.size));
                output::print_error(&failure);
                table.failures.push(format!("{failure:#}"));
            }
        }
    }
    table.end()
}

fn measure(host: &Host, address: SocketAddr, job: Job, options: &BenchArgs) -> Result<Row> {
    let start = |thread| {
        let (mut control, server) = Control::connect(address)?;
        control.call::<()>(&job)?;
        let (threads, principals) = (options.threads, options.principals);
        job.start(WorkerSetup {
            host,
            control,
            server: server.gid.into(),
            thread,
            threads,
            principals,
        })
    };
    let mut workers = (0..options.threads).map(start).collect::<Result<Vec<_>>>()?;
    let figures = timing::measure(&mut workers, options.seconds)?;
    workers.iter_mut().try_for_each(|worker| worker.verify()).context("verifying the bytes")?;
    Ok(Row::new(job, &figures))
}
