//! Everything behind a shard's lock, and one turn of its work.
//!
//! Memory is touched only under this lock, and only in steps of about a segment. So a call that
//! takes memory away waits for one step at most, whatever a peer does.

use std::mem;

use hashbrown::HashSet;
use rustix::event::epoll::{Event, EventData, EventFlags};

use super::LIMITS;
use super::connection::{ConnectionId, QpRole};
use super::frame::SHARDS;
use super::inbox::SCRATCH_BYTES;
use super::network::{LISTENER, Network, TIMERS};
use super::number_map::NumberMap;
use super::qp::{QpContext, SoftQp};
use super::regions::RegionCache;
use super::timers::TimerId;

pub(crate) struct ShardState {
    pub qps: NumberMap<Box<SoftQp>>,
    pub context: QpContext,
    pub scratch: Vec<u8>,
    /// The DC targets that have served a request.
    pub dc_targets: HashSet<u32>,
    /// Whether frames may stay corked: a thread is polling, and will soon flush them.
    pub may_cork: bool,
    last_read: ConnectionId,
    was_read_twice: bool,
}

impl ShardState {
    pub(super) fn new(network: Network, regions: RegionCache) -> Self {
        let qps = NumberMap::new("queue pairs in one shard", 24, LIMITS.qps / SHARDS);
        Self {
            qps: qps.stepping(SHARDS, network.address.shard.index() as u32),
            context: QpContext { regions, network, last_attempt: 0 },
            scratch: vec![0; SCRATCH_BYTES],
            dc_targets: HashSet::new(),
            may_cork: false,
            last_read: ConnectionId::MAX,
            was_read_twice: false,
        }
    }

    /// Serves one thing that epoll reported, if it reported any. Says whether bytes moved.
    pub(super) fn turn(&mut self, event: Option<&Event>) -> bool {
        let mut moved = false;
        self.context.network.uncork_requests();
        match event.map(|event| (event.data.u64(), event.flags)) {
            None => {}
            Some((LISTENER, _)) => self.context.network.accept(),
            Some((TIMERS, _)) => self.fire_timers(),
            Some((id, flags)) => {
                if flags != EventFlags::OUT {
                    moved = self.serve(id);
                }
                if flags.contains(EventFlags::OUT) {
                    self.transmit(id);
                    moved = true;
                }
            }
        }
        self.flush();
        moved
    }

    /// Serves the connection that was last read, which saves asking epoll first. `None` if
    /// connections are taking turns, so that it would be the wrong one.
    pub(crate) fn turn_on_last_read(&mut self) -> Option<bool> {
        let event = Event { flags: EventFlags::IN, data: EventData::new_u64(self.last_read) };
        self.was_read_twice.then(|| self.turn(Some(&event)))
    }

    /// Writes what the current call has queued. With nothing queued, it makes no system call.
    pub(super) fn flush(&mut self) {
        let mut corked = 0;
        loop {
            let (now, network) = (self.context.network.now, &mut self.context.network);
            if let Some(id) = network.lost.pop() {
                self.reroute(id);
                self.forget_initiators(id);
                continue;
            }
            let Some(&id) = network.unflushed.get(corked) else { return };
            let until = network.get(id).and_then(|connection| connection.corked_until);
            if self.may_cork && until.is_some_and(|until| now < until) {
                corked += 1;
            } else {
                network.unflushed.swap_remove(corked);
                self.transmit(id);
            }
        }
    }

    /// Says whether anything had arrived.
    fn serve(&mut self, id: ConnectionId) -> bool {
        let received = self.receive(id);
        if received == 0 {
            return false;
        }
        self.was_read_twice = mem::replace(&mut self.last_read, id) == id;
        let now = self.context.network.now;
        if let Some(connection) = self.context.network.get(id)
            && !connection.turns.is_empty()
        {
            let is_brief =
                mem::take(&mut connection.posted_since_reply) && received < SCRATCH_BYTES;
            let may_delay = connection.turns.iter().all(|&(number, role)| {
                matches!(role, QpRole::Responder)
                    && self.qps.get(number).is_some_and(|qp| qp.responder.may_delay_reply())
            });
            connection.set_corked(is_brief && may_delay, now);
        }
        true
    }

    /// Gives QPs their turns until there is enough for one write, and makes it.
    fn transmit(&mut self, id: ConnectionId) {
        let now = self.context.network.now;
        self.context.network.filling = Some(id);
        while let Some(connection) = self.context.network.get(id) {
            let turn =
                if connection.outbox.has_room() { connection.turns.pop_front() } else { None };
            let Some((number, role)) = turn else {
                connection.corked_until = None;
                connection.write(now);
                break;
            };
            let wants_more = self.qps.get_mut(number).is_some_and(|qp| match role {
                QpRole::Requester => qp.write_request(&mut self.context, id),
                QpRole::Responder => qp.write_reply(&mut self.context, id),
            });
            if wants_more && let Some(connection) = self.context.network.get(id) {
                connection.turns.push_back((number, role));
            }
        }
        self.context.network.filling = None;
        self.context.network.watch_backlog(id);
    }

    /// Every QP with work in flight has a timer, so idle ones cost nothing here.
    fn reroute(&mut self, lost: ConnectionId) {
        for timer in self.context.network.timers.pending().collect::<Vec<_>>() {
            if let TimerId::Qp(number) = timer
                && let Some(qp) = self.qps.get_mut(number)
            {
                qp.lose_connection(&mut self.context, lost);
            }
        }
    }

    fn fire_timers(&mut self) {
        let now = self.context.network.now;
        while let Some(timer) = self.context.network.timers.next_due(now) {
            match timer {
                TimerId::Sweep => self.context.network.sweep(),
                TimerId::Listen => self.context.network.watch_listener(EventFlags::IN),
                TimerId::Qp(number) => {
                    if let Some(qp) = self.qps.get_mut(number) {
                        qp.timer_fired(&mut self.context);
                    }
                }
            }
        }
    }
}
