//! The server process of a run on one host.

use std::env;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

use super::BenchArgs;
use super::listener::LISTENING;

/// It exits when its standard input closes, so it cannot outlive us however we end.
pub struct LocalServer(Child);

impl LocalServer {
    pub fn start(options: &BenchArgs) -> Result<(Self, SocketAddr)> {
        let mut command = Command::new(env::current_exe().context("cannot find this program")?);
        command.args(["bench", "--child", "--listen=0", &format!("--memory={}", options.memory)]);
        let device = options.server_device.as_ref().or(options.device.as_ref());
        command.args(device.map(|device| format!("--device={device}")));
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut server = Self(child.context("cannot start the server process")?);
        let first_line = server.0.stdout.as_mut().and_then(|it| BufReader::new(it).lines().next());
        let address = first_line.and_then(|line| line.ok()?.strip_prefix(LISTENING)?.parse().ok());
        Ok((server, address.context("the server process did not start")?))
    }
}

impl Drop for LocalServer {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let _ = self.0.wait();
    }
}
