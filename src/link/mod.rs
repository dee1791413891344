//! Lasting connections: one-sided batches and messages, with no set-up for each transfer.
//!
//! A [`Link`] is a handle on a `driver`, which owns the lock, decides which thread makes progress,
//! and delivers events once the lock is released. `handshake` takes it from nothing to a
//! `connection`, which holds the protocol's state on top of a `transport`.

mod buffers;
mod call;
mod connection;
mod driver;
mod event;
mod exposure;
mod handle;
mod handshake;
mod line;
mod listener;
mod message;
mod options;
mod plan;
mod transport;
pub mod wire;

pub use buffers::{Buffer, Buffers};
pub use call::{Call, Service};
pub use event::{Event, Events, Failure, Operation, Outcome, Terms};
pub use handle::Link;
pub use listener::{Applicant, Listener, ListenerOptions};
pub use message::{Message, Notice};
pub use options::{DEFAULT_TIMEOUT_MS, LinkOptions, Mode, Outgoing, Ticket};
pub use plan::{Direction, Transfer};
pub(crate) use plan::{Plan, Reach, Regions, Step};
pub use wire::{Descriptor, Rights};
