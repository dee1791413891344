//! Counting token transfers.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::base::Op;

/// Why a token transfer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenEnd {
    /// Every byte moved, and the gateway finished it.
    Done,
    /// It was cancelled, or the gateway gave it up.
    Cancelled,
    /// The server was drained or destroyed.
    ShutDown,
    /// The client kept it waiting too long.
    TimedOut,
    /// Its dial, or its address handle, failed.
    Unreachable,
    /// The client stopped acknowledging, or disconnected.
    Unanswered,
    /// A verb or a completion failed.
    WireFailed,
}

impl TokenEnd {
    /// For logs and metrics, in the order of their values.
    pub(crate) const NAMES: [&str; 7] =
        ["done", "cancelled", "shut_down", "timed_out", "unreachable", "unanswered", "wire_failed"];
}

/// A server's counts of token transfers.
#[derive(Clone, Copy, Debug)]
pub struct TokenStats {
    /// Transfers now.
    pub open: u64,
    /// Transfers so far, by [`TokenEnd`].
    pub ended: [u64; TokenEnd::NAMES.len()],
    /// Bytes of the transfers that are done, by operation.
    pub bytes: [u64; 2],
    /// Tokens declined for their address or their wire.
    pub declined: u64,
    /// v3 connections dialled.
    pub dials: u64,
    /// v3 connections that are idle now.
    pub kept_connections: u64,
}

#[derive(Default)]
pub(crate) struct TokenCounters {
    ended: [AtomicU64; TokenEnd::NAMES.len()],
    bytes: [AtomicU64; 2],
    declined: AtomicU64,
    dials: AtomicU64,
}

impl TokenCounters {
    pub(super) fn ended(&self, why: TokenEnd, op: Op, size: u64) {
        self.ended[why as usize].fetch_add(1, Relaxed);
        if why == TokenEnd::Done {
            self.bytes[op as usize].fetch_add(size, Relaxed);
        }
    }

    pub(super) fn declined(&self) {
        self.declined.fetch_add(1, Relaxed);
    }

    pub(super) fn dialled(&self) {
        self.dials.fetch_add(1, Relaxed);
    }

    pub(super) fn read(&self, open: usize, kept_connections: usize) -> TokenStats {
        TokenStats {
            open: open as u64,
            ended: self.ended.each_ref().map(|count| count.load(Relaxed)),
            bytes: self.bytes.each_ref().map(|count| count.load(Relaxed)),
            declined: self.declined.load(Relaxed),
            dials: self.dials.load(Relaxed),
            kept_connections: kept_connections as u64,
        }
    }
}
