//! When a requester tries again, and when it gives up.
//!
//! TCP loses nothing, so requests are sent again only if the peer turned them away or the
//! connection closed. A silent peer gets the time that all the retries would have taken.

use std::mem;
use std::time::{Duration, Instant};

use crate::device::soft::connection::ConnectionId;
use crate::device::soft::qp::{Port, Qp};
use crate::device::soft::timers::Timer;
use crate::device::{Retries, WorkStatus};

/// A peer is a process, and may wait this long for a core.
const MIN_SILENCE: Duration = Duration::from_millis(100);
/// The peer says when it has a receive, so endless retries need only check that it is still there.
const ENDLESS_RNR_WAIT: Duration = Duration::from_millis(50);
const ENDLESS: u8 = 7;

#[derive(Clone, Copy)]
pub enum Pause {
    Dropped,
    /// With the peer's RNR timer.
    NoReceive(u8),
}

#[derive(Default)]
pub struct Patience {
    ack_timeout: Duration,
    max_drops: u8,
    max_rnrs: u8,
    drops: u8,
    rnrs: u8,
    redialled: bool,
    pause: Option<Pause>,
    /// When the attempt or the pause began.
    since: Option<Instant>,
    pub timer: Option<Instant>,
}

impl Patience {
    pub fn new(retries: Retries) -> Self {
        // 0 means for ever, for which 200 days will do.
        let exponent = if retries.ack_timeout == 0 { 42 } else { retries.ack_timeout };
        let ack_timeout = Duration::from_nanos(4096 << exponent);
        Self {
            ack_timeout,
            max_drops: retries.count,
            max_rnrs: retries.rnr_count,
            ..Self::default()
        }
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// Progress gives back all the retries.
    pub fn renew(&mut self) {
        (self.drops, self.rnrs, self.redialled) = (0, 0, false);
    }

    fn wait(&self) -> Duration {
        match self.pause {
            None => (self.ack_timeout * (u32::from(self.max_drops) + 1)).max(MIN_SILENCE),
            Some(Pause::Dropped) => self.ack_timeout,
            Some(Pause::NoReceive(_)) if self.max_rnrs == ENDLESS => ENDLESS_RNR_WAIT,
            Some(Pause::NoReceive(timer)) => rnr_wait(timer),
        }
    }
}

/// InfiniBand's encoding, in tens of microseconds: 1, 2, 3, 4, 6, 8, 12 and so on, with 0 last.
fn rnr_wait(timer: u8) -> Duration {
    let tens = match timer {
        0 => 1 << 16,
        1 => 1,
        _ => (2 + u64::from(timer % 2)) << (timer / 2 - 1),
    };
    Duration::from_micros(10 * tens)
}

impl Qp {
    /// Starts the clock on a new attempt.
    pub fn await_reply(&mut self, port: &mut Port) {
        self.wait(port, self.requester.connection.is_none().then_some(Pause::Dropped));
    }

    /// Stops sending until it is time to try again.
    pub fn pause(&mut self, port: &mut Port, pause: Pause) {
        let patience = &mut self.requester.patience;
        if let Pause::NoReceive(_) = pause {
            patience.drops = 0;
            patience.rnrs += u8::from(patience.max_rnrs != ENDLESS);
            if patience.rnrs > patience.max_rnrs {
                return self.fail_oldest(port, WorkStatus::RNR_RETRIES_EXCEEDED);
            }
        }
        self.wait(port, Some(pause));
    }

    /// The first loss costs no retry, since the peer may only have closed an idle connection.
    pub fn lose_connection(&mut self, port: &mut Port, id: ConnectionId) {
        let requester = &mut self.requester;
        if requester.connection != Some(id) || requester.is_idle() {
            return;
        }
        if !mem::replace(&mut requester.patience.redialled, true) {
            self.retry(port);
        } else if !requester.patience.is_paused() {
            self.pause(port, Pause::Dropped);
        }
    }

    pub fn timer_fired(&mut self, port: &mut Port) {
        let (requester, network) = (&mut self.requester, &mut port.network);
        requester.patience.timer = None;
        let Some(mut since) = requester.patience.since.filter(|_| !requester.is_idle()) else {
            return;
        };
        let patience = &mut requester.patience;
        if let Some(connection) = requester.connection.and_then(|id| network.get(id))
            && !patience.is_paused()
        {
            since = since.max(connection.heard);
        }
        let deadline = since + patience.wait();
        if deadline > network.now {
            return network.timers.fire_by(Timer::Qp(self.number), &mut patience.timer, deadline);
        }
        match patience.pause {
            Some(Pause::NoReceive(_)) => self.retry(port),
            Some(Pause::Dropped) if patience.drops < patience.max_drops => {
                patience.drops += 1;
                self.retry(port);
            }
            _ => self.fail_oldest(port, WorkStatus::RETRIES_EXCEEDED),
        }
    }

    fn retry(&mut self, port: &mut Port) {
        port.network.recall(|loan| loan.qp == self.number);
        self.send_from_oldest(port);
        self.advance(port);
    }

    fn wait(&mut self, port: &mut Port, pause: Option<Pause>) {
        let (patience, now) = (&mut self.requester.patience, port.network.now);
        (patience.pause, patience.since) = (pause, Some(now));
        let deadline = now + patience.wait();
        port.network.timers.fire_by(Timer::Qp(self.number), &mut patience.timer, deadline);
    }
}
