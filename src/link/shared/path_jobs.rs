//! The control verbs that open and stop a link's paths. They run on workers, while the link's other
//! paths carry on.

use std::cmp::Reverse;
use std::mem;
use std::sync::{Arc, Weak};

use super::{LinkShared, State};
use crate::base::{Error, Gid, Moment, Mutex, Principal, Result, bail, error, report};
use crate::device::{KeepAlive, Reach};
use crate::engine::{Address, Rail};
use crate::link::multipath::PathJob;
use crate::link::proto::{Connection, Pairing};
use crate::link::transport::{Offer, PathQueues, Paths};
use crate::link::wire::Endpoint;
use crate::memory::Tenant;

/// Is charged for the workers that open paths, for all links. Each can block for a second on an
/// address that a peer gave, and is tried for ever, so they must leave workers for everything else.
const PATH_OPENER: Tenant = Tenant {
    principal: Principal(*b"rcgate: opening the link's paths"),
    max_open: 16,
    max_bytes: 0,
    may_have_all: false,
};

/// Reports a path as stopped when it is dropped. Each of its queue pairs holds it, so that is when
/// the last of them has been destroyed, however many retries that takes.
pub(crate) struct StopGuard {
    link: Weak<LinkShared>,
    index: usize,
    /// If the link ends first, its operations must wait for these queue pairs too.
    pub close_guard: Mutex<Option<KeepAlive>>,
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        let (Some(link), index) = (self.link.upgrade(), self.index) else { return };
        link.run(move |link| {
            link.with_paths(|paths, connection| paths.handle_stopped(connection, index));
            link.resume();
        });
    }
}

impl LinkShared {
    pub(super) fn start_path_job(&self, index: usize, job: PathJob) {
        if let PathJob::Stop(_) = job {
            self.run(move |link| link.run_path_job(index, job));
        } else if let Some(link) = self.this.upgrade() {
            self.fabric.runtime.run_for(&PATH_OPENER, move || link.run_path_job(index, job));
        }
    }

    fn run_path_job(&self, index: usize, job: PathJob) {
        let verbs = self.path_verbs.read();
        if self.state.lock().connection.has_ended() {
            return;
        }
        let opened = match job {
            PathJob::Offer => self.offer_path(index),
            PathJob::Accept(theirs) => self.accept_path(index, &theirs),
            PathJob::Pair(theirs) => self.pair_path(index, &theirs),
            PathJob::Stop(cause) => {
                self.stop_path(index, &cause);
                Ok(())
            }
        };
        drop(verbs);
        if let Err(failure) = opened {
            self.fabric.recheck_ports();
            report!(
                self.fabric.runtime.logger,
                Debug,
                "path {index} of {} did not open: {failure}",
                self.name()
            );
            self.with_paths(|paths, connection| paths.handle_stopped(connection, index));
        }
        self.resume();
    }

    /// `None` once the link's queue pairs have been taken to be destroyed.
    fn with_paths<T>(&self, call: impl FnOnce(&mut Paths, &mut Connection) -> T) -> Option<T> {
        let State { paths, connection, .. } = &mut *self.state.lock();
        Some(call(paths.as_mut()?, connection))
    }

    fn take_queues(&self, index: usize) -> PathQueues {
        self.with_paths(|paths, _| mem::take(&mut paths.queues[index])).unwrap_or_default()
    }

    fn offer_path(&self, index: usize) -> Result<()> {
        let offer = self.make_path(index, None)?;
        self.with_paths(|paths, connection| {
            let ours = offer.ours;
            paths.queues[index] = PathQueues::Offered(Box::new(offer));
            paths.multipath.handle_offered(connection, index, ours);
        });
        Ok(())
    }

    fn accept_path(&self, index: usize, theirs: &Endpoint) -> Result<()> {
        let offer = self.make_path(index, Some(theirs.address))?;
        let ours = offer.ours;
        self.connect_path(index, offer, theirs, |paths, connection| {
            paths.multipath.handle_offered(connection, index, ours);
        })
    }

    fn pair_path(&self, index: usize, theirs: &Endpoint) -> Result<()> {
        let PathQueues::Offered(offer) = self.take_queues(index) else { return Err(has_ended()) };
        self.connect_path(index, *offer, theirs, |paths, connection| {
            paths.multipath.handle_paired(connection, Moment::now(), index);
        })
    }

    fn make_path(&self, index: usize, peer: Option<Address>) -> Result<Offer> {
        let peer_gid = peer.map(|peer| peer.gid);
        let rail = self.rail_for(index, peer_gid)?;
        if !rail.is_up() {
            bail!(Wire, "{rail} is down");
        }
        let mut route = self.fabric.route_through(&rail, peer_gid)?;
        // Nothing is made or registered for an address that is not allowed.
        if let Some(peer) = peer {
            route.aim(peer)?;
        }
        if self.options.may_expose() {
            self.expose_on(&rail)?;
        }
        Offer::new(&self.fabric, route, &self.options, Some(&self.exposures), None)
    }

    /// A refusal empties no pool, since the link can do without the path, and tries it for ever.
    fn expose_on(&self, rail: &Rail) -> Result<()> {
        self.exposures.domain(&rail.adapter).map(drop).inspect_err(|cause| {
            let was_logged =
                self.with_paths(|paths, _| mem::replace(&mut paths.has_logged_refusal, true));
            if was_logged == Some(false) {
                let name = self.name();
                let line = format_args!("{name} cannot expose memory on {rail} yet: {cause}");
                self.fabric.runtime.logger.error_within(&self.fabric.failed_paths, line);
            }
        })
    }

    /// Of the ports that best reach the peer's, the one in the fewest other pairs, then one that is
    /// up. A pair that has opened keeps its port, so that a port which fails has paths to come back to.
    fn rail_for(&self, index: usize, peer: Option<Gid>) -> Result<Arc<Rail>> {
        let reach = |rail: &Rail| match peer {
            Some(_) => rail.choose_gid(peer).map_or(Reach::NoRoute, |choice| choice.reach),
            None => Reach::OnNetwork,
        };
        let rails =
            Vec::from_iter(self.fabric.rails().into_iter().map(|rail| (reach(&rail), rail)));
        let chosen = self.with_paths(|Paths { pair_rails, failed_tries, count, .. }, _| {
            let pair = index % count.pairs;
            if pair_rails[pair].is_some() {
                return pair_rails[pair];
            }
            let uses =
                |rail: &Rail| pair_rails.iter().filter(|it| **it == Some(rail.index)).count();
            let reaching = rails.iter().filter(|(reach, _)| *reach != Reach::NoRoute);
            let ranked = Vec::from_iter(
                reaching.map(|(reach, it)| ((Reverse(*reach), uses(it), !it.is_up()), it.index)),
            );
            let best = ranked.iter().min()?.0;
            let equals = Vec::from_iter(ranked.iter().filter(|(rank, _)| *rank == best));
            // An address cannot show that a port is on another network, so each try takes another.
            // If both ends took them in turn, they could miss each other for ever.
            let turn = match (failed_tries[pair], peer) {
                (1.., Some(_)) => usize::from_ne_bytes(self.fabric.runtime.random.bytes()),
                (tries, _) => tries,
            };
            pair_rails[pair] = Some(equals[turn % equals.len()].1);
            pair_rails[pair]
        });
        let rail = rails
            .into_iter()
            .map(|(_, rail)| rail)
            .find(|rail| Some(rail.index) == chosen.flatten());
        rail.ok_or_else(|| error!(Wire, "no port that is open reaches the peer's"))
    }

    /// Calls `then` under the lock that makes the path known.
    fn connect_path(
        &self,
        index: usize,
        offer: Offer,
        theirs: &Endpoint,
        then: impl FnOnce(&mut Paths, &mut Connection),
    ) -> Result<()> {
        let (transport, pairing) = offer.pair(&self.fabric, theirs, false, true)?;
        if self.with_paths(|paths, _| can_stand_in(&pairing, &paths.first_pairing)) != Some(true) {
            bail!(Wire, "{} allows less than the link's first port does", pairing.port_name);
        }
        self.with_paths(|paths, connection| {
            paths.install(index, transport);
            then(paths, connection);
        });
        Ok(())
    }

    fn stop_path(&self, index: usize, cause: &Error) {
        let mut queues = self.take_queues(index);
        if let PathQueues::Paired(transport) = &mut queues {
            let last = transport.drain();
            self.with_paths(|paths, connection| {
                let path = (&mut paths.multipath, index);
                transport.hand_over_path(&last, path, connection, Moment::now());
            });
            let (name, rail) = (self.name(), transport.rail());
            let line = format_args!("{name} gave up a path on {rail}: {cause}");
            self.fabric.runtime.logger.error_within(&self.fabric.failed_paths, line);
        }
        let guard = Arc::new(StopGuard { link: self.weak(), index, close_guard: Mutex::default() });
        let mut state = self.state.lock();
        state.stopping_paths.retain(|guard| guard.strong_count() > 0);
        state.stopping_paths.push(Arc::downgrade(&guard));
        drop(state);
        queues.dismantle(&(guard as KeepAlive));
    }
}

fn can_stand_in(path: &Pairing, first: &Pairing) -> bool {
    path.terms.max_request >= first.terms.max_request
        && (path.terms.read_depth > 0 || first.terms.read_depth == 0)
        && path.send_depth >= first.send_depth
        && path.write_sges >= first.write_sges
        && path.read_sges >= first.read_sges
        && path.rendezvous_sges >= first.rendezvous_sges
}

fn has_ended() -> Error {
    error!(Stale, "the link has ended")
}
