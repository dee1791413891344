//! Running the command, and reading what it printed.

use std::env;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

pub const RCGATE: &str = env!("CARGO_BIN_EXE_rcgate");

/// `program` with none of the library's variables.
pub fn without_settings(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in
        env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"RCGATE"))
    {
        command.env_remove(name);
    }
    command
}

/// The command with these arguments, which are split at spaces.
pub fn rcgate(arguments: &str) -> Command {
    let mut command = without_settings(RCGATE);
    command.args(arguments.split_whitespace());
    command
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub out: String,
    pub errors: String,
}

/// Runs it to its end, and asserts that it exits with `code`.
#[track_caller]
pub fn assert_exits(code: i32, command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let finished = Finished { code: output.status.code(), out, errors };
    assert_eq!(finished.code, Some(code), "{command:?}:\n{}{}", finished.out, finished.errors);
    finished
}

impl Finished {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

#[track_caller]
pub fn assert_contains(text: impl ToString, wanted: &str) {
    let text = text.to_string();
    assert!(text.contains(wanted), "{wanted:?} is not in: {text}");
}

/// `rcgate bench --listen`, on a free port.
pub struct BenchServer {
    pub process: Child,
    pub address: SocketAddr,
}

impl BenchServer {
    pub fn start(arguments: &str) -> Self {
        let mut command = rcgate(&format!("bench --listen 0 {arguments}"));
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(process.stdout.as_mut().unwrap()).lines().next();
        let address = line.unwrap().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
        Self { process, address }
    }
}

impl Drop for BenchServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// Soft-RoCE has no DC, and the simulated ConnectX has no RDMA CM.
pub fn lacking_wire() -> Option<&'static str> {
    match crate::support::server_device() {
        name if name.starts_with("rxe") => Some("dc"),
        name if name.starts_with("mlx5") => Some("v3"),
        _ => None,
    }
}
