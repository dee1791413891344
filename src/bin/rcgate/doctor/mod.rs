//! `rcgate doctor`: whether transfers can work on this host, and what to do if not.

mod host;
mod inventory;
mod loopback;
mod ports;
mod report;
mod seal;
mod settings;
mod tokens;

use std::net::IpAddr;

use anyhow::Result;
use rcgate::engine::Engine;
use rcgate::server;

use crate::output;
use crate::size::Size;
use report::{Check, Report};

/// Check that transfers can work on this host
///
/// Lists the devices, shows which GID would be used, checks the settings, the locked-memory limit
/// and fork safety, and runs a GET and a PUT from each port in use to itself, as a session and
/// on each token wire. It exits with 1 if transfers cannot work. Run it as the gateway's user, with
/// the gateway's limits and variables.
#[derive(clap::Args)]
pub struct DoctorArgs {
    /// The ports to check, such as mlx5_0, mlx5_1/2 or soft [default: RCGATE_DEVICES, or else the
    /// first device with an active port]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Show the port and GID that would serve a client with this IP address or GID. Nothing is sent
    /// to it
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    peer: Option<IpAddr>,
    /// The gateway's max_staging_bytes, which the locked-memory limit must cover
    #[arg(long, value_name = "SIZE")]
    #[arg(default_value_t = Size(server::Options::default().quotas.total.bytes))]
    staging: Size,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Says whether transfers can work.
pub fn run(options: &DoctorArgs) -> Result<bool> {
    let mut report = Report::default();
    let config = settings::read(options.device.as_deref(), &mut report.checks);
    let engine = Engine::open(config);
    report.ports = inventory::list(engine.as_deref().ok());
    match &engine {
        Ok(engine) => ports::check(engine, options.peer, &mut report),
        Err(failure) => report.checks.push(inventory::explain(failure)),
    }
    let is_soft =
        |engine: &Engine| engine.adapters().iter().all(|adapter| !adapter.traits.uses_verbs);
    if engine.as_deref().is_ok_and(is_soft) {
        let passed = |name| Check::pass(name, "the software device pins no memory");
        report.checks.extend([host::MEMLOCK, host::FORK].map(passed));
    } else {
        report.checks.extend([host::locked_memory(options.staging), host::fork_safety()]);
    }
    if let Ok(engine) = &engine {
        let usable =
            engine.rails().into_iter().filter(|it| it.is_up() && it.choose_gid(None).is_some());
        report.checks.extend(usable.flat_map(|rail| loopback::check(engine, &rail)));
    }
    report.ok = !report.checks.iter().any(Check::is_failure);
    if options.json {
        output::json(&report)?;
    } else {
        output::line(&report)?;
    }
    Ok(report.ok)
}

fn address(text: &str) -> Result<IpAddr, &'static str> {
    let bare = text.trim().trim_start_matches('[').trim_end_matches(']');
    let address = bare.parse::<IpAddr>().or(Err("give an IP address or a GID, with no port"))?;
    Ok(address.to_canonical())
}
