//! The server: a thread for each control connection.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;
use std::{io, process, thread};

use anyhow::{Context, Result, anyhow};
use rcgate::memory::Budget;

use super::control::{Control, ServerInfo};
use super::host::Host;
use super::job::{Job, MAX_CONNECTIONS};
use crate::output;

/// Its first line is this and its address.
pub const LISTENING: &str = "Listening on ";

/// Serves until the process ends. A child leaves it to its parent to report failed jobs.
pub fn serve(host: &Host, address: SocketAddr, is_child: bool) -> Result<()> {
    let listener = TcpListener::bind(address).context(format!("cannot listen on {address}"))?;
    output::line(format_args!("{LISTENING}{}", listener.local_addr()?))?;
    if is_child {
        thread::Builder::new().spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            process::exit(0)
        })?;
    }
    let permits = Budget::default();
    thread::scope(|scope| {
        loop {
            let accepted = listener.accept().map_err(Into::into).and_then(|(stream, peer)| {
                let permit = permits.charge(1, MAX_CONNECTIONS.into());
                let permit = permit.ok_or_else(|| anyhow!("{MAX_CONNECTIONS} are open already"))?;
                let run = move || {
                    if let Err(failure) = serve_connection(host, stream)
                        && !is_child
                    {
                        output::print_error(&failure.context(peer));
                    }
                    drop(permit);
                };
                anyhow::Ok(thread::Builder::new().spawn_scoped(scope, run)?)
            });
            if let Err(failure) = accepted {
                output::print_error(&failure.context("cannot take a connection"));
                // Running out of descriptors would otherwise make this spin.
                thread::sleep(Duration::from_millis(100));
            }
        }
    })
}

fn serve_connection(host: &Host, stream: TcpStream) -> Result<()> {
    let mut control = Control::accept(stream)?;
    run_job(host, &mut control).inspect_err(|failure| control.refuse(failure))
}

fn run_job(host: &Host, control: &mut Control) -> Result<()> {
    let gid = host.engine.route(None)?.local.gid.ip();
    control.reply(ServerInfo { devices: host.devices(), gid })?;
    control.receive::<Job>()?.map_or(Ok(()), |job| job.serve(host, control))
}
