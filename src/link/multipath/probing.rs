//! Telling the peer of each change, and finding the paths that have gone silent.
//!
//! An end has one ping at a time on each path, so there is always a receive for a probe. A path is
//! silent only by comparison with another, so a pause of either process fails none.

use std::mem;

use super::{Multipath, Registry};
use crate::base::{Moment, Result, error};
use crate::link::proto::{Connection, violation};
use crate::link::wire::{PathStage, Probe, RegionKeys};

const MAX_INTERVAL_MS: u32 = 200;
/// A path has failed once another has answered a ping that is this many intervals newer.
const SILENT_INTERVALS: u64 = 3;

#[derive(Default)]
pub(crate) struct Pings {
    is_due: bool,
    awaits_pong: bool,
    /// When the oldest ping with no answer became due.
    unanswered_since: Option<Moment>,
    owes_pong: bool,
    /// The path's one buffer for a probe is in use.
    pub is_sending: bool,
}

impl Pings {
    pub(super) fn ask(&mut self, now: Moment) {
        self.is_due = true;
        self.unanswered_since.get_or_insert(now);
    }
}

/// Short enough that work has moved well before either end would give the link up.
pub(crate) fn interval_ms(peer_timeout_ms: u32) -> u64 {
    (peer_timeout_ms / 16).clamp(1, MAX_INTERVAL_MS).into()
}

impl Multipath {
    /// When [`Self::handle_timeout`] next has something to do.
    #[inline]
    pub fn poll_timeout(&self) -> Moment {
        self.probe_at
    }

    /// Does whatever is due.
    pub fn handle_timeout(&mut self, connection: &mut Connection, now: Moment) {
        self.now = self.now.max(now);
        if self.now < self.probe_at {
            return;
        }
        self.probe_at = self.now.after(self.probe_ms);
        for path in self.paths.iter_mut().filter(|path| path.state.stage == PathStage::Open) {
            if !path.pings.awaits_pong {
                path.pings.ask(self.now);
            }
        }
        self.advance(connection);
    }

    /// The probe to send on a path, if one is due. Post what [`Self::transmit`] gives first.
    pub fn poll_probe(&mut self, index: usize, registry: &impl Registry) -> Option<Vec<u8>> {
        let path = &mut self.paths[index];
        let (pings, stage) = (&mut path.pings, path.state.stage);
        let is_ping = pings.is_due && !pings.awaits_pong;
        let may_send = matches!(stage, PathStage::Paired | PathStage::Open)
            && !pings.is_sending
            && (self.leads || self.peer.number > 0);
        if !may_send || !(is_ping || pings.owes_pong) {
            return None;
        }
        if is_ping {
            (pings.is_due, pings.awaits_pong) = (false, true);
        }
        pings.is_sending = true;
        self.probes_sent += 1;
        let unknown = |start| RegionKeys { start, len: 1, domains: Vec::new() };
        let keys = self.peer.wanted.iter().map(|&at| registry.keys(at).unwrap_or(unknown(at)));
        let probe = Probe {
            number: self.probes_sent,
            is_ping,
            is_pong: mem::take(&mut pings.owes_pong),
            packets_received: self.traffic.packets_received,
            chunks_received: self.traffic.chunks_received,
            receive_path: (self.traffic.receives.path)
                .map(|index| (index as u8, self.paths[index].state.epoch)),
            paths: self.paths.iter().map(|path| path.state).collect(),
            wanted: self.keys.wanted.clone(),
            keys: keys.collect(),
        };
        Some(probe.encode())
    }

    /// Takes a probe that came by a path.
    pub fn handle_probe(
        &mut self,
        connection: &mut Connection,
        now: Moment,
        index: usize,
        bytes: &[u8],
    ) {
        self.now = self.now.max(now);
        connection.handle_sign_of_life(now);
        match self.read_probe(connection, index, bytes) {
            Ok(()) => self.advance(connection),
            Err(error) => connection.handle_failure(error),
        }
    }

    /// Has the peer told of our state, by every path that may work.
    pub(super) fn announce(&mut self) {
        for path in self.paths.iter_mut().filter(|path| path.state.stage == PathStage::Open) {
            path.pings.ask(self.now);
        }
    }

    fn read_probe(
        &mut self,
        connection: &mut Connection,
        index: usize,
        bytes: &[u8],
    ) -> Result<()> {
        let mut probe = Probe::parse(bytes).map_err(violation)?;
        if probe.paths.len() != self.paths.len() {
            return Err(violation("it miscounted the paths"));
        }
        let path = &mut self.paths[index];
        if let PathStage::Offered(_) | PathStage::Paired = path.state.stage {
            (path.state.stage, path.backoff_ms, path.has_opened) = (PathStage::Open, 0, true);
        }
        path.pings.owes_pong |= probe.is_ping;
        if probe.is_pong && mem::take(&mut path.pings.awaits_pong) {
            let next = path.pings.is_due.then_some(self.now);
            let asked_at = mem::replace(&mut path.pings.unanswered_since, next);
            if let Some(asked_at) =
                asked_at.filter(|_| self.leads && path.state.stage == PathStage::Open)
            {
                self.stop_silent_paths(connection, asked_at);
            }
        }
        probe.keys.drain(..).for_each(|keys| self.keys.learn(keys));
        if probe.number > self.peer.number {
            self.peer = probe;
        }
        Ok(())
    }

    /// A ping that was due at `asked_at` has been answered.
    fn stop_silent_paths(&mut self, connection: &mut Connection, asked_at: Moment) {
        let limit_ms = SILENT_INTERVALS * self.probe_ms;
        for index in 0..self.paths.len() {
            let since = self.paths[index].pings.unanswered_since;
            if since.is_some_and(|since| asked_at.since(since) >= limit_ms) {
                let error = error!(Wire, "it was silent for {limit_ms} ms while another was not");
                self.stop(connection, index, error);
            }
        }
    }
}
