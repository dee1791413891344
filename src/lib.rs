//! The RDMA data plane for object-storage gateways.
//!
//! The supported interface is the C API in `include/rcgate.h`. The Rust one serves the `rcgate`
//! command and the tests, and may change. Here is a whole PUT through it:
//!
//! ```
//! use rcgate::base::{Moment, Op, Principal, Rkey};
//! use rcgate::client::{Answer, Client, Receipt};
//! use rcgate::device::Remote;
//! use rcgate::engine::{Config, Engine};
//! use rcgate::memory::Area;
//! use rcgate::server::{PrepareOptions, Options, Prepare, Prepared, Ready, Server};
//!
//! let mut config = Config::default();
//! config.set("devices", "soft")?;
//! let engine = Engine::open(config)?;
//! let server = Server::new(&engine, Options::default());
//! let region = engine.register(Area::map(4096, None, None)?)?;
//! region.area().write(0, b"123456789")?;
//!
//! // PREPARE: the client offers a queue pair, and the server answers with its own and a buffer.
//! let (principal, op, size) = (Principal([1; 32]), Op::Put, 9);
//! let mut transfer = Client::new(&engine, region)?.begin(op, 0, size)?;
//! let offer = *transfer.offer();
//! let (psn, cookie, token) = (offer.psn.get(), offer.cookie, &offer.token.encode());
//! let request = Prepare { principal, op, target: b"/b/k", offset: 0, size, psn, cookie, token };
//! let Prepared { id, qpn, psn, staging, token } = server.prepare(&request, PrepareOptions::default())?;
//! server.finish_prepare(Some(id), true)?;
//!
//! // READY: the client writes, and the server waits for the bytes and seals them.
//! transfer.connect(&Answer { token, qpn, psn, staging })?;
//! let buffer = Remote { addr: 0, rkey: Rkey(0) };
//! server.ready(&Ready { principal, id: Some(id), cookie, qpn: offer.qpn.get(), buffer })?;
//! let checksum = Some(server.checksum(Some(id))?);
//! server.finish_put(server.put_data(Some(id))?.handle, true)?;
//! transfer.finish(&Receipt { bytes: size, cookie, checksum }, Moment::NEVER)?;
//! # Ok::<(), rcgate::base::Error>(())
//! ```
//!
//! Each module below uses only those before it; `docs/architecture.md` describes them.

// Only the C API is stable. An item is `pub` just where another crate of this workspace needs it.
#![warn(unreachable_pub)]

pub mod base;

#[allow(unsafe_code)]
pub mod device;

pub mod wire;

pub mod session;

#[allow(unsafe_code)]
pub mod memory;

pub mod engine;

pub mod link;

pub mod blocks;

pub mod token;

pub mod client;
pub mod server;

#[allow(unsafe_code)]
pub mod ffi;
