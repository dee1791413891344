//! What can be timed, and the two halves that each op has.

use std::fmt::{self, Display};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use rcgate::base::{Gid, Op};
use rcgate::blocks::Verb;
use rcgate::link::Direction;
use rcgate::wire::TokenWire;
use serde::{Deserialize, Serialize};

use super::control::Control;
use super::host::Host;
use super::timing::Worker;
use super::{blocks, messages, one_sided, sessions, tcp, tokens};
use crate::session::SessionKind;
use crate::size::Size;

pub const MAX_THREADS: u32 = 256;
/// Leaves room for a client of that many threads while another's connections close.
pub const MAX_CONNECTIONS: u32 = 2 * MAX_THREADS;
pub const MAX_BATCH: u32 = 10_000;
const MAX_SIZE: Size = Size(1 << 30);

const DEFAULT_BATCH: u64 = 256;
const DEFAULT_BATCH_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum BenchOp {
    /// A session that sends an object from the server's own region, with no copy
    Get,
    /// A session that copies the object to a staging buffer first
    GetStaged,
    /// A session that receives an object, as far as the view of it
    Put,
    /// A GET by hipObject v3 token, from the server's own region
    V3Get,
    /// A PUT by hipObject v3 token, into the server's own region
    V3Put,
    /// A GET by cuObject (DC) token, from the server's own region
    DcGet,
    /// A PUT by cuObject (DC) token, into the server's own region
    DcPut,
    /// A batch of one-sided writes on a link
    Write,
    /// A batch of one-sided reads on a link
    Read,
    /// A message on a link and an empty reply, so its latency is a round trip
    Message,
    /// A batch of blocks by key, from the server's own region
    BlockGet,
    /// A batch of blocks by key, into the server's own region
    BlockPut,
    /// Objects back to back on a plain TCP connection, for comparison
    TcpStream,
    /// An object and a one-byte reply on a plain TCP connection, for comparison
    TcpTrip,
}

/// What one thread at each end does for one row.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Job {
    pub op: BenchOp,
    pub size: Size,
    /// Objects in each operation.
    pub batch: u32,
}

/// What the client's half starts with.
pub struct WorkerSetup<'a> {
    pub host: &'a Host,
    pub control: Control,
    pub server: Gid,
    /// Which of `threads` this is.
    pub thread: u32,
    pub threads: u32,
    pub principals: u32,
}

/// The principals that one thread's requests belong to in turn.
pub struct PrincipalTurns {
    last: u32,
    count: u32,
}

impl WorkerSetup<'_> {
    /// Spread out, so that threads seldom work for one principal at once.
    pub fn principal_turns(&self) -> PrincipalTurns {
        let count = self.principals;
        PrincipalTurns { last: self.thread * count.div_ceil(self.threads) % count, count }
    }
}

impl PrincipalTurns {
    pub fn advance(&mut self) -> u32 {
        self.last = (self.last + 1) % self.count;
        self.last
    }
}

impl Job {
    pub fn new(op: BenchOp, size: Size, batch: Option<u32>) -> Self {
        let usual = (DEFAULT_BATCH_BYTES / size.0).clamp(1, DEFAULT_BATCH) as u32;
        let has_batches =
            matches!(op, BenchOp::Write | BenchOp::Read | BenchOp::BlockGet | BenchOp::BlockPut);
        Self { op, size, batch: if has_batches { batch.unwrap_or(usual) } else { 1 } }
    }

    pub fn check(self) -> Result<()> {
        let Self { size, batch, .. } = self;
        ensure!(
            (Size(1)..=MAX_SIZE).contains(&size),
            "sizes run from 1 B to {MAX_SIZE}, not {size}"
        );
        ensure!((1..=MAX_BATCH).contains(&batch), "batches run from 1 to {MAX_BATCH}, not {batch}");
        Ok(())
    }

    /// Bytes in each operation.
    pub fn bytes(self) -> u64 {
        self.size.0 * u64::from(self.batch)
    }

    /// Makes the client's half, once the server has accepted the job.
    pub fn start(self, setup: WorkerSetup<'_>) -> Result<Box<dyn Worker>> {
        match self.op {
            BenchOp::Get => sessions::start(setup, SessionKind::Get, self.size),
            BenchOp::GetStaged => sessions::start(setup, SessionKind::StagedGet, self.size),
            BenchOp::Put => sessions::start(setup, SessionKind::Put, self.size),
            BenchOp::V3Get => tokens::start(setup, TokenWire::V3, Op::Get, self.size),
            BenchOp::V3Put => tokens::start(setup, TokenWire::V3, Op::Put, self.size),
            BenchOp::DcGet => tokens::start(setup, TokenWire::Dc, Op::Get, self.size),
            BenchOp::DcPut => tokens::start(setup, TokenWire::Dc, Op::Put, self.size),
            BenchOp::Write => one_sided::start(setup, self, Direction::Write),
            BenchOp::Read => one_sided::start(setup, self, Direction::Read),
            BenchOp::Message => messages::start(setup, self),
            BenchOp::BlockGet => blocks::start(setup, self, Verb::Get),
            BenchOp::BlockPut => blocks::start(setup, self, Verb::Put),
            BenchOp::TcpStream | BenchOp::TcpTrip => tcp::start(setup, self),
        }
    }

    /// Accepts the job with an empty reply, and runs the server's half until the client hangs up.
    pub fn serve(self, host: &Host, control: &mut Control) -> Result<()> {
        self.check()?;
        match self.op {
            BenchOp::Get => sessions::serve(host, control, SessionKind::Get, self.size),
            BenchOp::GetStaged => sessions::serve(host, control, SessionKind::StagedGet, self.size),
            BenchOp::Put => sessions::serve(host, control, SessionKind::Put, self.size),
            BenchOp::V3Get | BenchOp::DcGet => tokens::serve(host, control, Op::Get, self.size),
            BenchOp::V3Put | BenchOp::DcPut => tokens::serve(host, control, Op::Put, self.size),
            BenchOp::Write | BenchOp::Read => one_sided::serve(host, control, self),
            BenchOp::Message => messages::serve(host, control, self),
            BenchOp::BlockGet | BenchOp::BlockPut => blocks::serve(host, control, self),
            BenchOp::TcpStream | BenchOp::TcpTrip => tcp::serve(host, control, self.size),
        }
    }
}

impl Display for BenchOp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| out.pad(value.get_name()))
    }
}
