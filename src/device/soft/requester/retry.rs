//! When a requester tries again, and when it gives up.
//!
//! TCP loses nothing, so requests are sent again only if the peer refused them or the
//! connection closed. A silent peer gets at least the time that all the retries would have taken.

use std::mem;
use std::time::{Duration, Instant};

use crate::device::soft::connection::ConnectionId;
use crate::device::soft::qp::{QpContext, SoftQp};
use crate::device::soft::timers::TimerId;
use crate::device::{Retries, WorkStatus};

/// A NIC answers whatever its host is doing. Our peer is a process, which a busy host can keep from
/// its socket for longer than all the retries take.
const MIN_REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// The peer says when it has a receive, so endless retries need only check that it is still there.
const ENDLESS_RNR_WAIT: Duration = Duration::from_millis(50);
/// With the most retries, a peer that is connected may be silent for as long as it likes.
const ENDLESS_REPLY_TIMEOUT: Duration = Duration::from_secs(1 << 30);
const ENDLESS: u8 = 7;

#[derive(Clone, Copy)]
pub(crate) enum PauseReason {
    Dropped,
    /// With the peer's RNR timer.
    NoReceive(u8),
}

#[derive(Default)]
pub(crate) struct RetryState {
    ack_timeout: Duration,
    max_drops: u8,
    max_rnrs: u8,
    drops: u8,
    rnrs: u8,
    redialled: bool,
    pause: Option<PauseReason>,
    /// When the attempt or the pause began.
    since: Option<Instant>,
    pub timer: Option<Instant>,
}

impl RetryState {
    pub(super) fn new(retries: Retries) -> Self {
        // 0 means no timeout; 200 days stands in for that.
        let exponent = if retries.ack_timeout == 0 { 42 } else { retries.ack_timeout };
        let ack_timeout = Duration::from_nanos(4096 << exponent);
        Self {
            ack_timeout,
            max_drops: retries.count,
            max_rnrs: retries.rnr_count,
            ..Self::default()
        }
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// Called on progress, as a NIC does.
    pub(crate) fn reset_counts(&mut self) {
        (self.drops, self.rnrs, self.redialled) = (0, 0, false);
    }

    fn wait(&self) -> Duration {
        match self.pause {
            None if self.max_drops == ENDLESS => ENDLESS_REPLY_TIMEOUT,
            None => (self.ack_timeout * (u32::from(self.max_drops) + 1)).max(MIN_REPLY_TIMEOUT),
            Some(PauseReason::Dropped) => self.ack_timeout,
            Some(PauseReason::NoReceive(_)) if self.max_rnrs == ENDLESS => ENDLESS_RNR_WAIT,
            Some(PauseReason::NoReceive(timer)) => rnr_wait(timer),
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

impl SoftQp {
    /// Starts the clock on a new attempt.
    pub(crate) fn await_reply(&mut self, context: &mut QpContext) {
        self.wait(context, self.requester.connection.is_none().then_some(PauseReason::Dropped));
    }

    /// Stops sending until it is time to try again.
    pub(crate) fn pause(&mut self, context: &mut QpContext, pause: PauseReason) {
        let retry = &mut self.requester.retry;
        if let PauseReason::NoReceive(_) = pause {
            retry.drops = 0;
            retry.rnrs += u8::from(retry.max_rnrs != ENDLESS);
            if retry.rnrs > retry.max_rnrs {
                return self.fail_oldest(context, WorkStatus::RNR_RETRIES_EXCEEDED);
            }
        }
        self.wait(context, Some(pause));
    }

    /// The first loss costs no retry, since the peer may only have closed an idle connection.
    pub(crate) fn lose_connection(&mut self, context: &mut QpContext, id: ConnectionId) {
        let requester = &mut self.requester;
        if requester.connection != Some(id) || requester.is_idle() {
            return;
        }
        if !mem::replace(&mut requester.retry.redialled, true) {
            self.retry(context);
        } else if !requester.retry.is_paused() {
            self.pause(context, PauseReason::Dropped);
        }
    }

    pub(crate) fn timer_fired(&mut self, context: &mut QpContext) {
        let (requester, network) = (&mut self.requester, &mut context.network);
        requester.retry.timer = None;
        let Some(mut since) = requester.retry.since.filter(|_| !requester.is_idle()) else {
            return;
        };
        let retry = &mut requester.retry;
        if let Some(connection) = requester.connection.and_then(|id| network.get(id))
            && !retry.is_paused()
        {
            since = since.max(connection.last_read);
        }
        let deadline = since + retry.wait();
        if deadline > network.now {
            return network.timers.fire_by(TimerId::Qp(self.number), &mut retry.timer, deadline);
        }
        match retry.pause {
            Some(PauseReason::NoReceive(_)) => self.retry(context),
            Some(PauseReason::Dropped) if retry.drops < retry.max_drops => {
                retry.drops += 1;
                self.retry(context);
            }
            _ => self.fail_oldest(context, WorkStatus::RETRIES_EXCEEDED),
        }
    }

    fn retry(&mut self, context: &mut QpContext) {
        context.network.copy_borrowed(|borrowed| borrowed.qp == self.number);
        self.send_from_oldest(context);
        self.advance(context);
    }

    fn wait(&mut self, context: &mut QpContext, pause: Option<PauseReason>) {
        let (retry, now) = (&mut self.requester.retry, context.network.now);
        (retry.pause, retry.since) = (pause, Some(now));
        let deadline = now + retry.wait();
        context.network.timers.fire_by(TimerId::Qp(self.number), &mut retry.timer, deadline);
    }
}
