//! versitygw's other two native modules, as thin layers over rcgate's token transfers:
//! `cuobj_server_*` for cuObject's DC, and `rdial_*` for hipObject v3.
//!
//! # Safety
//!
//! Each exported function relies on its caller as `rcgate::ffi` does: a pointer is null, or points
//! to what its type says.

#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

mod cuobj;
mod rdial;
mod report;

#[allow(unsafe_code)]
mod arguments;

use std::sync::Arc;

use rcgate::base::{Op, Principal, Result};
use rcgate::engine::{Config, Engine};
use rcgate::memory::{QuotaLimits, Range, Region, Usage};
use rcgate::server::{Options, Server};
use rcgate::token::{LocalMemory, TokenRequest, Window};
use rcgate::wire::MemoryToken;

/// Neither ABI tells us whose request it is.
const EVERYONE: Principal = Principal([0; 32]);
/// The gateway does its own rationing, so this is only a bound.
const MAX_TRANSFERS: u32 = 1 << 16;

/// rcgate's defaults, but with no queue pairs kept ready for sessions.
fn token_config() -> Config {
    Config { pool_warm: 0, ..Config::default() }
}

/// A server whose one principal may use all of it. It stages nothing.
fn token_server(engine: &Arc<Engine>) -> Server {
    let all = Usage { sessions: MAX_TRANSFERS, qps: MAX_TRANSFERS, bytes: 0 };
    let quotas = QuotaLimits { total: all, each: all };
    Server::owning(engine.clone(), Options { quotas, ..Options::default() })
}

/// For all of `token`'s bytes. Neither ABI tells us the HTTP peer.
fn request(op: Op, token: MemoryToken, timeout_ms: u64) -> TokenRequest {
    TokenRequest { principal: EVERYONE, op, token, http_peer: None, size: token.len, timeout_ms }
}

/// The first `len` bytes of `region`, for the start of a transfer.
fn window(region: &Arc<Region>, len: u64) -> Result<[Window; 1]> {
    Ok([Window { offset: 0, local: LocalMemory::Range(Range::new(region, 0, len)?) }])
}
