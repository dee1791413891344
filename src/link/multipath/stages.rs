//! Opening, stopping and fencing paths, by comparing our state of each with the peer's.

use std::mem;

use super::{Multipath, PathJob, Pings, members};
use crate::base::{Error, Moment, error};
use crate::link::proto::Connection;
use crate::link::wire::{Endpoint, PathStage, PathState};

/// The wait before a path is tried again doubles between these.
const FIRST_BACKOFF_MS: u64 = 100;
const MAX_BACKOFF_MS: u64 = 6400;

impl Multipath {
    /// Ends [`PathJob::Offer`] or [`PathJob::Accept`].
    pub fn handle_offered(&mut self, connection: &mut Connection, index: usize, ours: Endpoint) {
        self.set_stage(index, PathStage::Offered(ours));
        self.advance(connection);
    }

    /// Ends [`PathJob::Pair`].
    pub fn handle_paired(&mut self, connection: &mut Connection, now: Moment, index: usize) {
        self.now = self.now.max(now);
        self.set_stage(index, PathStage::Paired);
        self.paths[index].pings.ask(self.now);
        self.advance(connection);
    }

    /// A path's queue pairs are gone, and their successful receives have been handed over.
    pub fn handle_stopped(&mut self, connection: &mut Connection, now: Moment, index: usize) {
        self.now = self.now.max(now);
        self.set_stage(index, PathStage::Stopped);
        let path = &mut self.paths[index];
        // The other end's own wait only bounds how often a peer can make it run verbs.
        let max_ms = if self.leads { MAX_BACKOFF_MS } else { FIRST_BACKOFF_MS };
        path.backoff_ms = (2 * path.backoff_ms).clamp(FIRST_BACKOFF_MS, max_ms);
        (path.reopen_at, path.pings) = (self.now.after(path.backoff_ms), Pings::default());
        self.traffic.receives.leave(index);
        self.advance(connection);
    }

    /// A verb on a path has failed. That fails the link only if no other path is open.
    #[cold]
    pub(crate) fn handle_path_failure(
        &mut self,
        connection: &mut Connection,
        index: usize,
        error: Error,
    ) {
        self.stop(connection, index, error);
        self.advance(connection);
    }

    /// Does nothing to a path that has a job, or no queue pairs.
    pub(super) fn stop(&mut self, connection: &mut Connection, index: usize, error: Error) {
        match self.paths[index].state.stage {
            PathStage::Stopped | PathStage::Opening | PathStage::Stopping => return,
            PathStage::Open if self.open_paths() == 1 << index => {
                return connection.handle_failure(error);
            }
            PathStage::Open => self.failures += 1,
            PathStage::Offered(_) | PathStage::Paired => {}
        }
        self.set_stage(index, PathStage::Stopping);
        self.jobs.push_back((index, PathJob::Stop(error)));
    }

    /// Takes each step that the latest change allows.
    pub(super) fn advance(&mut self, connection: &mut Connection) {
        (0..self.paths.len()).for_each(|index| self.advance_path(connection, index));
        let open = self.open_paths();
        let (traffic, first) = (&mut self.traffic, members(open).next());
        traffic.packets.path = traffic.packets.path.or(first);
        let peers_choice = self.peer.receive_path.and_then(|(path, epoch)| {
            members(open).find(|&it| it == path.into() && self.paths[it].state.epoch == epoch)
        });
        traffic.sends.path = traffic.sends.path.or(peers_choice);
        if traffic.receives.path.is_none() && first.is_some() {
            traffic.receives.path = first;
            self.announce();
        }
        self.report_to(connection);
    }

    fn advance_path(&mut self, connection: &mut Connection, index: usize) {
        let (ours, theirs) = (self.paths[index].state, self.peer.paths[index]);
        let is_same_epoch = ours.epoch == theirs.epoch;
        match (ours.stage, theirs.stage) {
            (PathStage::Stopped, _) if theirs.epoch > ours.epoch || theirs == ours => {
                if mem::take(&mut self.paths[index].needs_fence) {
                    self.take_back_work(connection, index);
                }
                self.reopen(index, theirs);
            }
            (_, PathStage::Stopping | PathStage::Stopped) if is_same_epoch => {
                self.stop(connection, index, error!(Wire, "the peer gave the path up"));
            }
            (PathStage::Offered(_), PathStage::Offered(endpoint))
                if is_same_epoch && self.leads =>
            {
                self.paths[index].peer_domain = endpoint.domain;
                self.start_opening(index, PathJob::Pair(endpoint));
            }
            _ => {}
        }
    }

    /// For a path that is fenced.
    fn reopen(&mut self, index: usize, theirs: PathState) {
        // A pair's first path finds its ports, and the others follow.
        let pairs = self.count.pairs;
        let has_ports = index < pairs || self.has_opened(index % pairs);
        let path = &mut self.paths[index];
        if self.now < path.reopen_at || self.peer.number == 0 || (self.leads && !has_ports) {
            return;
        }
        match theirs.stage {
            _ if self.leads => {
                path.state.epoch += 1;
                self.start_opening(index, PathJob::Offer);
            }
            PathStage::Offered(endpoint) => {
                (path.state.epoch, path.peer_domain) = (theirs.epoch, endpoint.domain);
                self.start_opening(index, PathJob::Accept(endpoint));
            }
            // The peer's offer came to nothing, and it waits to hear that we have no part in it.
            PathStage::Stopped if theirs.epoch > path.state.epoch => {
                path.state.epoch = theirs.epoch;
                self.announce();
            }
            _ => {}
        }
    }

    fn start_opening(&mut self, index: usize, job: PathJob) {
        let path = &mut self.paths[index];
        (path.state.stage, path.needs_fence) = (PathStage::Opening, true);
        self.jobs.push_back((index, job));
    }

    fn set_stage(&mut self, index: usize, stage: PathStage) {
        self.paths[index].state.stage = stage;
        self.announce();
    }
}
