//! What an application chooses for a link, and for each operation on it.

use std::sync::Arc;

use super::wire::{Endpoint, Greeting, Probe};
use super::{Buffers, Membership, Service};
use crate::base::{Result, bail};
use crate::engine::Fabric;

/// How long an operation may take, unless it says otherwise.
pub(crate) const DEFAULT_TIMEOUT_MS: u64 = 30_000;

/// Up to here, copying costs less than a rendezvous's round trip.
const MAX_AUTOMATIC_EAGER: u64 = 32 << 10;

/// The settings of one end of a link.
#[derive(Clone)]
pub struct LinkOptions {
    /// Shown to the application at the accepting end.
    pub credentials: Vec<u8>,
    /// Whether regions may be exposed to the peer. It costs a protection domain.
    pub exposes: bool,
    /// Its peer reaches what is exposed to this group, and it exposes nothing of its own.
    pub group: Option<Membership>,
    /// How long opening may take.
    pub connect_timeout_ms: u32,
    /// How long a silence means that the peer is dead.
    pub peer_timeout_ms: u32,
    /// How long work that was posted may take to drain after a cancel or a deadline. `None` is two
    /// seconds more than a NIC takes to send a lost packet again.
    pub grace_ms: Option<u32>,
    /// Bytes of the peer's messages that are held for one id. All ids share four times as many.
    pub message_window: u32,
    /// How many operations may be outstanding.
    pub max_operations: u32,
    /// The most pairs of ports that it uses.
    pub max_ports: u32,
    /// How many paths it has on each pair, if the peer allows as many.
    pub qps_per_port: u32,
    /// What answers the peer's calls.
    pub service: Option<Arc<dyn Service>>,
}

impl Default for LinkOptions {
    fn default() -> Self {
        Self {
            credentials: Vec::new(),
            exposes: false,
            group: None,
            connect_timeout_ms: 5000,
            peer_timeout_ms: 10_000,
            grace_ms: None,
            message_window: 4 << 20,
            max_operations: 1 << 16,
            max_ports: 16,
            qps_per_port: 1,
            service: None,
        }
    }
}

impl LinkOptions {
    pub(crate) fn check_credentials(credentials: &[u8]) -> Result<()> {
        let (len, max) = (credentials.len(), Greeting::MAX_CREDENTIALS);
        if len > max {
            bail!(Arg, "the credentials have {len} bytes; the limit is {max}");
        }
        Ok(())
    }

    /// Whether the peer may be given any memory to reach.
    pub(super) fn may_expose(&self) -> bool {
        self.exposes || self.group.is_some()
    }

    pub(super) fn check(&self, fabric: &Fabric) -> Result<()> {
        self.group.iter().try_for_each(|group| group.check_device(fabric))?;
        Self::check_credentials(&self.credentials)?;
        for (name, value, range) in [
            ("peer_timeout_ms", self.peer_timeout_ms, Endpoint::TIMEOUTS),
            ("message_window", self.message_window, Endpoint::WINDOWS),
            ("max_operations", self.max_operations, 4..=1 << 20),
            ("max_ports", self.max_ports, 1..=Probe::MAX_PATHS as u32),
            ("qps_per_port", self.qps_per_port, 1..=Probe::MAX_PATHS as u32),
        ] {
            if !range.contains(&value) {
                bail!(Arg, "{name} must be from {} to {}, not {value}", range.start(), range.end());
            }
        }
        Ok(())
    }
}

/// What every operation is given.
#[derive(Clone, Copy, Debug)]
pub struct OpOptions {
    /// Comes back with its completion, and names it for a cancel.
    pub tag: u64,
    /// How long it may take. `u64::MAX` is for ever.
    pub timeout_ms: u64,
}

impl From<u64> for OpOptions {
    /// This tag, with the default timeout.
    fn from(tag: u64) -> Self {
        Self { tag, timeout_ms: DEFAULT_TIMEOUT_MS }
    }
}

/// When a message's data moves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Eager when small and in host memory, and otherwise rendezvous.
    #[default]
    Automatic,
    /// As soon as there is credit, to be held by the receiver's library.
    Eager,
    /// When the receiver says where it goes.
    Rendezvous,
}

/// A message to send.
#[derive(Default)]
pub struct Outgoing<'a> {
    /// Messages with one id arrive in order.
    pub id: u16,
    /// Copied at once. The receiver sees it before the data.
    pub header: &'a [u8],
    /// In use until the operation completes.
    pub data: Buffers,
    /// When the data moves.
    pub mode: Mode,
    /// Whether the operation completes only with the peer's reply.
    pub wants_reply: bool,
}

impl Outgoing<'_> {
    #[inline]
    pub(super) fn is_eager(&self) -> bool {
        match self.mode {
            Mode::Automatic => self.data.size() <= MAX_AUTOMATIC_EAGER && self.data.are_on_host(),
            Mode::Eager => true,
            Mode::Rendezvous => self.data.size() == 0,
        }
    }
}
