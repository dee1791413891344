//! The counters of links and listeners.

use std::ffi::c_int;

use super::listener::rc_listener;
use super::rc_link;
use crate::ffi::pointers::{Growable, input, write_growable};
use crate::ffi::status::guard;

/// What one end of a link has done since it was made, and what it holds now.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_link_stats {
    /// sizeof(rc_link_stats).
    pub struct_size: usize,
    /// Operations that succeeded.
    pub operations_done: u64,
    /// Operations that failed, for any reason.
    pub operations_failed: u64,
    /// Operations that were still outstanding at their deadline.
    pub deadlines_passed: u64,
    /// Bytes known to have landed in the peer's regions.
    pub bytes_written: u64,
    /// Bytes read from the peer's regions.
    pub bytes_read: u64,
    /// The application's messages that have gone out, with tells and replies.
    pub messages_sent: u64,
    /// The peer's messages that have come.
    pub messages_received: u64,
    /// Bytes of data in our messages that are known to have arrived.
    pub message_bytes_sent: u64,
    /// Bytes of data in the peer's messages that have arrived.
    pub message_bytes_received: u64,
    /// Messages, notices and calls that had to wait for credit.
    pub credit_waits: u64,
    /// Operations outstanding now, and tells that wait: all that counts against max_operations.
    pub operations_outstanding: u64,
    /// What the peer's messages, notices and calls count for against our windows now.
    pub held_bytes: u64,
    /// Bytes of tells and control frames that await a packet now.
    pub queued_bytes: u64,
    /// Paths that carry work now. Each is a set of queue pairs on one pair of ports.
    pub paths_open: u64,
    /// Times that an open path failed, and its work moved to the others.
    pub path_failures: u64,
}

// SAFETY: it starts with its size, and zeros are valid in every field.
unsafe impl Growable for rc_link_stats {
    const FIRST_SIZE: usize = 128;
}

/// Gives a link's counters, open or not. Set `stats->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_link_get_stats(link: *mut rc_link, stats: *mut rc_link_stats) -> c_int {
    guard(|| {
        let counted = input(link, "link")?.link.stats();
        write_growable(stats, "stats", || {
            Ok(rc_link_stats {
                struct_size: 0,
                operations_done: counted.operations_done,
                operations_failed: counted.operations_failed,
                deadlines_passed: counted.deadlines_passed,
                bytes_written: counted.bytes_written,
                bytes_read: counted.bytes_read,
                messages_sent: counted.messages_sent,
                messages_received: counted.messages_received,
                message_bytes_sent: counted.message_bytes_sent,
                message_bytes_received: counted.message_bytes_received,
                credit_waits: counted.credit_waits,
                operations_outstanding: counted.operations_outstanding,
                held_bytes: counted.held_bytes,
                queued_bytes: counted.queued_bytes,
                paths_open: counted.paths_open,
                path_failures: counted.path_failures,
            })
        })
    })
}

/// What a listener has seen since it was made, and what it holds now.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rc_listener_stats {
    /// sizeof(rc_listener_stats).
    pub struct_size: usize,
    /// Hellos that were shown to the application.
    pub applicants: u64,
    /// Applicants that were accepted.
    pub accepted: u64,
    /// Applicants that were refused, or destroyed with no answer.
    pub refused: u64,
    /// Times that a peer was told to come back, because of `max_pending`.
    pub deferred: u64,
    /// Peers that the listener refused by itself, or that hung up or timed out with no answer.
    pub failed: u64,
    /// Applicants that await an answer now.
    pub pending: u64,
    /// Links that were accepted and have not ended.
    pub links: u64,
}

// SAFETY: it starts with its size, and zeros are valid in every field.
unsafe impl Growable for rc_listener_stats {
    const FIRST_SIZE: usize = 64;
}

/// Gives a listener's counters. Set `stats->struct_size` first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rc_listener_get_stats(
    listener: *mut rc_listener,
    stats: *mut rc_listener_stats,
) -> c_int {
    guard(|| {
        let counted = input(listener, "listener")?.listener.stats();
        write_growable(stats, "stats", || {
            Ok(rc_listener_stats {
                struct_size: 0,
                applicants: counted.applicants,
                accepted: counted.accepted,
                refused: counted.refused,
                deferred: counted.deferred,
                failed: counted.failed,
                pending: counted.pending,
                links: counted.links,
            })
        })
    })
}
