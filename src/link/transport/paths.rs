//! A transport for each of a link's paths, and what passes between them and its [`Multipath`].

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use std::{mem, thread};

use super::{Offer, Transport};
use crate::base::{Lkey, Moment, Result, error};
use crate::device::{Completion, Completions, KeepAlive, Remote, Sge, Transition, WorkStatus};
use crate::engine::{Rail, WaitMode};
use crate::link::buffers::Sges;
use crate::link::exposure::Exposures;
use crate::link::local_keys::LocalKeys;
use crate::link::multipath::{Multipath, PathCount, PathSet, Placement, Registry};
use crate::link::proto::{Connection, Pairing, Transmit, WorkId};
use crate::link::wire::{Endpoint, RegionKeys};

/// Stands for the pad of whichever path a request goes by.
const ANY_PAD: Sge = Sge { addr: 0, len: 0, lkey: Lkey(0) };
/// A driver may still be finishing a receive when its queue pair has stopped.
const LAST_COMPLETION: Duration = Duration::from_millis(5);

/// What a path has now, unless a job has taken it.
#[derive(Default)]
pub(crate) enum PathQueues {
    #[default]
    None,
    Offered(Box<Offer>),
    Paired(Box<Transport>),
}

pub(crate) struct Paths {
    pub multipath: Multipath,
    pub queues: Vec<PathQueues>,
    pub count: PathCount,
    /// What every path must be able to do, since work may move to any.
    pub first_pairing: Pairing,
    /// The index of our rail in each pair of ports, once it is chosen.
    pub pair_rails: Vec<Option<usize>>,
    /// For each pair that has never opened, how many tries have failed.
    pub failed_tries: Vec<usize>,
    /// The log has said that a device refused what is exposed.
    pub has_logged_refusal: bool,
    first_rail: Arc<Rail>,
    memory: LinkMemory,
}

struct LinkMemory {
    local_keys: Arc<LocalKeys>,
    exposures: Arc<Exposures>,
    /// For each path, its rail's index and whether that is on the first device.
    rails: Vec<(usize, bool)>,
}

impl Registry for LinkMemory {
    fn placement(&self, sge: &Sge) -> Placement {
        let paths = |is_member: &dyn Fn(usize, bool) -> bool| -> PathSet {
            let rails = self.rails.iter().enumerate();
            rails
                .map(|(path, &(rail, is_first))| PathSet::from(is_member(rail, is_first)) << path)
                .sum()
        };
        match self.local_keys.find(sge) {
            Some((region, _)) => {
                Placement { usable: PathSet::MAX, near: paths(&|rail, _| region.is_near(rail)) }
            }
            None => Placement { usable: paths(&|_, is_first| is_first), near: 0 },
        }
    }

    fn keys(&self, at: Remote) -> Option<RegionKeys> {
        self.exposures.keys(at)
    }
}

impl Paths {
    /// `first` becomes path 0, and `pairing` is made to suit any path.
    pub(crate) fn new(
        (first, pairing): (Box<Transport>, &mut Pairing),
        count: PathCount,
        (ours, theirs): (&Endpoint, &Endpoint),
        local_keys: Arc<LocalKeys>,
        exposures: Arc<Exposures>,
    ) -> Self {
        pairing.pad = ANY_PAD;
        let mut paths = Self {
            multipath: Multipath::new(
                Moment::now(),
                count,
                pairing,
                theirs.domain,
                ours.peer_timeout_ms,
            ),
            queues: (0..count.paths()).map(|_| PathQueues::None).collect(),
            count,
            first_pairing: pairing.clone(),
            pair_rails: vec![None; count.pairs],
            failed_tries: vec![0; count.pairs],
            has_logged_refusal: false,
            first_rail: first.rail().clone(),
            memory: LinkMemory { local_keys, exposures, rails: vec![(0, false); count.paths()] },
        };
        paths.pair_rails[0] = Some(first.rail().index);
        paths.install(0, first);
        paths
    }

    /// A path's queue pairs are gone. A pair that has never opened gives up its port.
    pub(crate) fn handle_stopped(&mut self, connection: &mut Connection, index: usize) {
        let pair = index % self.count.pairs;
        if !self.multipath.has_opened(pair) {
            self.pair_rails[pair] = None;
            self.failed_tries[pair] += 1;
        }
        self.multipath.handle_stopped(connection, Moment::now(), index);
    }

    pub(crate) fn install(&mut self, index: usize, transport: Box<Transport>) {
        let rail = transport.rail();
        self.memory.rails[index] = (rail.index, self.memory.local_keys.is_first(&rail.adapter.pd));
        self.queues[index] = PathQueues::Paired(transport);
    }

    /// How many completions are to come on the path that packets go by.
    pub(crate) fn signals(&self) -> usize {
        match self.multipath.packet_path().map(|index| &self.queues[index]) {
            Some(PathQueues::Paired(transport)) => transport.signals(),
            _ => 0,
        }
    }

    /// Posts all that can go. A path that fails meanwhile leaves news for the others.
    pub(crate) fn transmit(&mut self, connection: &mut Connection, now: Moment) {
        let Self { multipath, queues, memory, .. } = self;
        loop {
            let mut failures = Vec::new();
            multipath.transmit(connection, now, memory, |index, work| {
                // Nothing may follow a request that was left out.
                if let PathQueues::Paired(transport) = &mut queues[index]
                    && failures.iter().all(|(failed, _)| *failed != index)
                    && let Err(error) = transport.add_translated(work, &memory.local_keys)
                {
                    failures.push((index, error));
                }
            });
            for (index, queues) in queues.iter_mut().enumerate() {
                let PathQueues::Paired(transport) = queues else { continue };
                let posted = transport.flush().and_then(|()| {
                    let probe = multipath.poll_probe(index, memory);
                    probe.map_or(Ok(()), |bytes| transport.send_probe(&bytes))
                });
                failures.extend(posted.err().map(|error| (index, error)));
            }
            let is_settled = failures.is_empty();
            for (index, error) in failures {
                multipath.handle_path_failure(connection, index, error);
            }
            if is_settled || connection.has_failed() {
                return;
            }
        }
    }

    /// Polls each path once, and says whether any had something. With a `waker`, those that have
    /// nothing wake it when they do.
    pub(crate) fn poll(
        &mut self,
        connection: &mut Connection,
        now: Moment,
        waker: Option<&Waker>,
    ) -> bool {
        // New work is made with that device's keys.
        if self.first_rail.adapter.is_lost() {
            connection.handle_failure(error!(Wire, "{} has failed or gone", self.first_rail));
        }
        let mut had_something = connection.has_failed() && waker.is_none();
        for (index, queues) in self.queues.iter_mut().enumerate() {
            let PathQueues::Paired(transport) = queues else { continue };
            let mut completions = Completions::new();
            let polled = match waker.map(Context::from_waker) {
                None => transport.poll(&mut completions),
                Some(mut context) => match transport.cq().poll_or_sleep(
                    &mut context,
                    &mut completions,
                    WaitMode::Yield,
                ) {
                    Poll::Ready(polled) => polled,
                    Poll::Pending => Ok(()),
                },
            };
            had_something |= !completions.is_empty() || (polled.is_err() && waker.is_none());
            transport.hand_over_path(&completions, (&mut self.multipath, index), connection, now);
            if let Err(error) = polled {
                self.multipath.handle_path_failure(connection, index, error);
            }
        }
        had_something
    }

    /// Has other ports preferred for this peer for a while.
    pub(crate) fn note_unreachable(&self) {
        for queues in &self.queues {
            if let PathQueues::Paired(transport) = queues {
                transport.note_unreachable();
            }
        }
    }

    /// Destroys everything. `kept` is held until the queue pairs are really gone.
    pub(crate) fn dismantle(mut self, kept: &KeepAlive) {
        mem::take(&mut self.queues).into_iter().for_each(|queues| queues.dismantle(kept));
    }
}

impl PathQueues {
    /// Destroys them. `kept` is held until the queue pairs are really gone.
    pub(crate) fn dismantle(self, kept: &KeepAlive) {
        match self {
            Self::None => {}
            Self::Offered(offer) => offer.dismantle(kept),
            Self::Paired(transport) => transport.dismantle(kept),
        }
    }
}

impl Transport {
    /// Stops its queue pairs, and gives their last completions, which destroying them would lose.
    /// If one is lost even so, the peer's count differs from ours, and the link fails.
    pub(crate) fn drain(&mut self) -> Vec<Completion> {
        let queues = &mut self.queues;
        for qp in [&mut queues.requester_qp, &mut queues.rendezvous_qp, &mut queues.responder_qp] {
            let _ = qp.modify(&Transition::Error);
        }
        thread::sleep(LAST_COMPLETION);
        let mut last = Vec::new();
        loop {
            let mut completions = Completions::new();
            if self.poll(&mut completions).is_err() || completions.is_empty() {
                return last;
            }
            last.extend(completions);
        }
    }

    pub(crate) fn hand_over_path(
        &mut self,
        completions: &[Completion],
        (multipath, index): (&mut Multipath, usize),
        connection: &mut Connection,
        now: Moment,
    ) {
        for done in completions {
            let handled = match WorkId::of(done.id) {
                _ if done.status != WorkStatus::SUCCESS => {
                    multipath.handle_failed_work(connection, index, done, self.explain(done));
                    Ok(())
                }
                WorkId::Slot(slot) => {
                    let handle = |it: &[u8]| multipath.handle_packet(connection, now, it);
                    self.read_packet(slot, done.len, handle).and_then(|()| self.post_slots(1))
                }
                WorkId::ProbeSlot(slot) => {
                    let handle = |it: &[u8]| multipath.handle_probe(connection, now, index, it);
                    self.read_probe(slot, done.len, handle)
                        .and_then(|()| self.post_probe_slot(slot))
                }
                id => {
                    if let WorkId::Requester(_) = id {
                        self.note_signal();
                    }
                    multipath.handle_completion(connection, now, index, done);
                    Ok(())
                }
            };
            if let Err(error) = handled {
                multipath.handle_path_failure(connection, index, error);
            }
        }
    }

    /// Adds a request that has the first device's keys.
    fn add_translated(&mut self, work: Transmit<'_>, keys: &LocalKeys) -> Result<()> {
        let translate = |sge: Sge| match sge {
            Sge { addr: 0, len, .. } => Ok(Sge { len, ..self.pad() }),
            _ => keys.translate(sge, &self.rail().adapter.pd),
        };
        let all = |sges: &[Sge]| sges.iter().copied().map(translate).collect::<Result<Sges>>();
        let translated;
        let work = match work {
            Transmit::Packet { sequence, bytes, tail, freed_slots, signalled } => {
                let tail = tail.map(translate).transpose()?;
                Transmit::Packet { sequence, bytes, tail, freed_slots, signalled }
            }
            Transmit::Transfer { sequence, op, sges } => {
                translated = all(sges)?;
                Transmit::Transfer { sequence, op, sges: &translated }
            }
            Transmit::RendezvousSend { sges, immediate } => {
                Transmit::RendezvousSend { sges: all(&sges)?, immediate }
            }
            Transmit::RendezvousReceive { sges } => {
                Transmit::RendezvousReceive { sges: all(&sges)? }
            }
        };
        self.add(work)
    }
}
