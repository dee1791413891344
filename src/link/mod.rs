//! Lasting connections: one-sided batches and messages, with no set-up for each transfer.
//!
//! [`proto`] is the protocol, with no I/O. A [`Link`] is a handle on `shared`, which keeps a
//! connection and its `transport` under one lock, decides which thread makes progress, and delivers
//! events once the lock is released. `handshake` and `listener` pair the two ends. Where
//! there are several ports, [`multipath`] stands between the connection and a transport for each.

mod buffers;
mod call;
mod dial;
mod event;
mod exposure;
mod group;
mod handle;
mod handshake;
mod listener;
mod local_keys;
mod message;
pub mod multipath;
mod options;
mod plan;
pub mod proto;
mod shared;
mod socket;
mod transport;
pub mod wire;

pub use buffers::{Buffer, Buffers};
pub use call::{Call, Service};
pub(crate) use event::EventSink;
pub use event::{Event, Failure, Operation, Outcome, Terms};
pub use exposure::Audience;
pub use group::{Group, Membership};
pub use handle::Link;
pub use listener::{Applicant, Listener, ListenerOptions, ListenerStats};
pub use message::{Message, Notice};
pub(crate) use options::DEFAULT_TIMEOUT_MS;
pub use options::{LinkOptions, Mode, OpOptions, Outgoing};
pub(crate) use plan::PlanScope;
pub use plan::{Direction, Plan, Regions, Step, Transfer};
pub use proto::LinkStats;
pub(crate) use shared::EventReservation;
pub use wire::{Descriptor, Rights};
