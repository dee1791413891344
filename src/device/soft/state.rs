//! Everything behind the device's lock, and one turn of its work.
//!
//! Memory is touched only under this lock, and only in steps of about a segment. So a call that
//! takes memory away waits for one step at most, whatever a peer does.

use std::net::IpAddr;
use std::{io, mem};

use rustix::event::epoll::{Event, EventData, EventFlags};

use super::LIMITS;
use super::connection::{ConnectionId, Half};
use super::inbox::SCRATCH_BYTES;
use super::network::{LISTENER, Network, TIMERS};
use super::qp::{Port, Qp};
use super::table::Table;
use super::timers::Timer;

pub struct State {
    pub qps: Table<Box<Qp>>,
    pub port: Port,
    pub scratch: Vec<u8>,
    /// Whether frames may be held, because someone is sure to flush them soon.
    pub may_hold: bool,
    latest: ConnectionId,
}

impl State {
    pub fn new(address: IpAddr) -> io::Result<Self> {
        let regions = Table::new("regions", 32, LIMITS.mrs);
        Ok(Self {
            qps: Table::new("queue pairs", 24, LIMITS.qps),
            port: Port { regions, network: Network::new(address)?, last_attempt: 0 },
            scratch: vec![0; SCRATCH_BYTES],
            may_hold: false,
            latest: ConnectionId::MAX,
        })
    }

    /// Serves one thing that epoll reported, if it reported any.
    pub fn turn(&mut self, event: Option<&Event>) {
        self.port.network.release_requests();
        match event.map(|event| (event.data.u64(), event.flags)) {
            None => {}
            Some((LISTENER, _)) => self.port.network.accept(),
            Some((TIMERS, _)) => self.fire_timers(),
            Some((id, flags)) => {
                if flags != EventFlags::OUT {
                    self.serve(id);
                }
                if flags.contains(EventFlags::OUT) {
                    self.transmit(id);
                }
            }
        }
        self.flush();
    }

    /// Serves the connection that was last heard, which saves asking epoll first.
    pub fn turn_on_latest(&mut self) {
        self.turn(Some(&Event { flags: EventFlags::IN, data: EventData::new_u64(self.latest) }));
    }

    /// Writes what the call in hand has queued. With nothing queued, it makes no system call.
    pub fn flush(&mut self) {
        let mut held = 0;
        loop {
            let (now, network) = (self.port.network.now, &mut self.port.network);
            if let Some(id) = network.lost.pop() {
                self.reroute(id);
                continue;
            }
            let Some(&id) = network.unflushed.get(held) else { return };
            let until = network.get(id).and_then(|connection| connection.held_until);
            if self.may_hold && until.is_some_and(|until| now < until) {
                held += 1;
            } else {
                network.unflushed.swap_remove(held);
                self.transmit(id);
            }
        }
    }

    fn serve(&mut self, id: ConnectionId) {
        let received = self.receive(id);
        if received == 0 {
            return;
        }
        self.latest = id;
        let now = self.port.network.now;
        let Some(connection) = self.port.network.get(id) else { return };
        if !connection.turns.is_empty() {
            let is_brief = mem::take(&mut connection.conversing) && received < SCRATCH_BYTES;
            let only_acks = connection.turns.iter().all(|&(number, half)| {
                matches!(half, Half::Responder)
                    && self.qps.get(number).is_some_and(|qp| qp.responder.owes_only_an_ack())
            });
            connection.hold(is_brief && only_acks, now);
        }
    }

    /// Gives QPs their turns until there is enough for one write, and makes it.
    fn transmit(&mut self, id: ConnectionId) {
        let now = self.port.network.now;
        self.port.network.filling = Some(id);
        while let Some(connection) = self.port.network.get(id) {
            let turn = connection.outbox.has_room().then(|| connection.turns.pop_front());
            let Some((number, half)) = turn.flatten() else {
                connection.held_until = None;
                connection.write(now);
                break;
            };
            let wants_more = self.qps.get_mut(number).is_some_and(|qp| match half {
                Half::Requester => qp.write_request(&mut self.port, id),
                Half::Responder => qp.write_reply(&mut self.port, id),
            });
            if wants_more && let Some(connection) = self.port.network.get(id) {
                connection.turns.push_back((number, half));
            }
        }
        self.port.network.filling = None;
        self.port.network.watch_backlog(id);
    }

    /// Every QP with work in flight has a timer, so idle ones cost nothing here.
    fn reroute(&mut self, lost: ConnectionId) {
        for timer in self.port.network.timers.pending().collect::<Vec<_>>() {
            if let Timer::Qp(number) = timer
                && let Some(qp) = self.qps.get_mut(number)
            {
                qp.lose_connection(&mut self.port, lost);
            }
        }
    }

    fn fire_timers(&mut self) {
        let now = self.port.network.now;
        while let Some(timer) = self.port.network.timers.next_due(now) {
            match timer {
                Timer::Sweep => self.port.network.sweep(),
                Timer::Listen => self.port.network.watch_listener(EventFlags::IN),
                Timer::Qp(number) => {
                    if let Some(qp) = self.qps.get_mut(number) {
                        qp.timer_fired(&mut self.port);
                    }
                }
            }
        }
    }
}
