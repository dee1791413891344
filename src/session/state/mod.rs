//! One session and its transitions. A refused transition changes nothing, unless it says so.

mod ready;

use smallvec::SmallVec;

use crate::base::{Moment, Op, Result, bail, error};

/// How long a response may take to send.
pub(crate) const SEND_TIMEOUT_MS: u64 = 5000;

/// A byte string that needs no allocation up to 32 bytes.
pub(crate) type Bytes = SmallVec<[u8; 32]>;

/// Where a session is in its life. The values are the C API's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Waiting for READY.
    Prepared = 0,
    /// PREPARE's response is being sent.
    Publishing = 1,
    /// The bytes are moving.
    Transferring = 2,
    /// The bytes have moved, and the last response is being sent.
    Completing = 3,
    /// Ended, and waiting to be torn down.
    Reaping = 4,
}

/// How far the teardown has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DestroyState {
    Unclaimed,
    UnderWay,
    /// The last attempt failed, so another may be claimed.
    Poisoned,
    /// Another attempt is under way.
    Retrying,
}

/// One transfer, from PREPARE to teardown. `T` is whatever else its user keeps with it.
pub struct Session<T> {
    /// Which way the object moves.
    pub op: Op,
    /// How many bytes move.
    pub size: u64,
    /// Where in the object they start.
    pub offset: u64,
    /// The object's name.
    pub target: Bytes,
    /// Who may use the session.
    pub owner: Bytes,
    /// The client's secret, which READY must repeat.
    pub cookie: u32,
    /// Whether READY is allowed.
    pub published: bool,
    /// Whatever else the table's user keeps with the session.
    pub payload: T,
    /// The state, or once reaping the last one before it.
    last_state: State,
    reaping: bool,
    destroy: DestroyState,
    io_count: u32,
    /// Whether the publisher's I/O reference has been the only one since publishing began.
    /// References are only counted, so otherwise expiry cannot tell that it is still held.
    only_publisher_holds: bool,
    client_deadline: Moment,
    send_deadline: Moment,
}

impl<T> Session<T> {
    /// Prepared and unpublished, with no deadline and one I/O reference that the caller owns.
    /// The size, offset and cookie are 0 and the target is empty.
    #[inline]
    pub fn new(op: Op, owner: &[u8], payload: T) -> Self {
        Self {
            op,
            size: 0,
            offset: 0,
            target: Bytes::new(),
            owner: Bytes::from_slice(owner),
            cookie: 0,
            published: false,
            payload,
            last_state: State::Prepared,
            reaping: false,
            destroy: DestroyState::Unclaimed,
            io_count: 1,
            only_publisher_holds: false,
            client_deadline: Moment::NEVER,
            send_deadline: Moment::NEVER,
        }
    }

    /// Takes the public fields and the client deadline of `other`, and keeps its own progress.
    pub(crate) fn set_fields(&mut self, other: Self) {
        *self = Self {
            last_state: self.last_state,
            reaping: self.reaping,
            destroy: self.destroy,
            io_count: self.io_count,
            only_publisher_holds: self.only_publisher_holds,
            send_deadline: self.send_deadline,
            ..other
        };
    }

    /// The state.
    pub fn state(&self) -> State {
        if self.reaping { State::Reaping } else { self.last_state }
    }

    /// The state, or for a Reaping session the one it had before.
    pub fn last_state(&self) -> State {
        self.last_state
    }

    /// How many I/O references keep it from being torn down.
    pub fn io_count(&self) -> u32 {
        self.io_count
    }

    /// Whether it is Reaping with no I/O reference left.
    pub fn is_finished(&self) -> bool {
        self.reaping && self.io_count == 0
    }

    /// Whether a destroy is under way.
    pub fn is_destroy_claimed(&self) -> bool {
        matches!(self.destroy, DestroyState::UnderWay | DestroyState::Retrying)
    }

    /// Whether a destroy has failed.
    pub fn is_poisoned(&self) -> bool {
        matches!(self.destroy, DestroyState::Poisoned | DestroyState::Retrying)
    }

    /// When a Prepared or Transferring session expires.
    pub fn client_deadline(&self) -> Moment {
        self.client_deadline
    }

    /// Moves that deadline.
    pub fn set_client_deadline(&mut self, deadline: Moment) {
        self.client_deadline = deadline;
    }

    /// When the response being sent is overdue.
    pub fn send_deadline(&self) -> Moment {
        self.send_deadline
    }

    /// Prepared to Publishing.
    #[inline]
    pub fn begin_publishing(&mut self, now: Moment) -> Result<()> {
        self.step(State::Prepared, State::Publishing)?;
        self.only_publisher_holds = self.io_count == 1;
        self.send_deadline = now.after(SEND_TIMEOUT_MS);
        Ok(())
    }

    /// Publishing to Prepared and published. The client has `prepare_ms` to send READY.
    #[inline]
    pub fn finish_publishing(&mut self, now: Moment, prepare_ms: u64) -> Result<()> {
        self.step(State::Publishing, State::Prepared)?;
        self.published = true;
        self.only_publisher_holds = false;
        self.client_deadline = now.after(prepare_ms);
        self.send_deadline = Moment::NEVER;
        Ok(())
    }

    /// Prepared to Transferring, with `execute_ms` to finish. Past its deadline the session goes
    /// to Reaping instead, and the call is refused.
    #[inline]
    pub fn begin_transferring(&mut self, now: Moment, execute_ms: u64) -> Result<()> {
        self.require(State::Prepared)?;
        if let Err(expired) = self.check_deadline(now) {
            self.reaping = true;
            return Err(expired);
        }
        self.last_state = State::Transferring;
        self.client_deadline = now.after(execute_ms);
        Ok(())
    }

    /// Transferring to Completing, which never expires: its I/O reference guards live data.
    #[inline]
    pub fn begin_completing(&mut self, now: Moment) -> Result<()> {
        self.step(State::Transferring, State::Completing)?;
        self.send_deadline = now.after(SEND_TIMEOUT_MS);
        Ok(())
    }

    /// Transferring to Prepared. The client has `prepare_ms` to send READY again.
    pub fn return_to_prepared(&mut self, now: Moment, prepare_ms: u64) -> Result<()> {
        self.step(State::Transferring, State::Prepared)?;
        self.client_deadline = now.after(prepare_ms);
        Ok(())
    }

    /// Ends the session. False if it had ended already.
    pub fn to_reaping(&mut self) -> bool {
        !std::mem::replace(&mut self.reaping, true)
    }

    /// Takes an I/O reference, unless what it would guard is being destroyed.
    #[inline]
    pub fn acquire_io(&mut self) -> Result<()> {
        if self.is_destroy_claimed() {
            bail!(Stale, "the session is being destroyed");
        }
        let count = self.io_count.checked_add(1);
        self.io_count = count.ok_or_else(|| error!(Limit, "the session's I/O count is full"))?;
        self.only_publisher_holds = false;
        Ok(())
    }

    /// Returns an I/O reference, and gives the number left.
    #[inline]
    pub fn release_io(&mut self) -> Result<u32> {
        let count = self.io_count.checked_sub(1);
        self.io_count = count.ok_or_else(|| error!(State, "the session has no I/O reference"))?;
        self.only_publisher_holds = false;
        Ok(self.io_count)
    }

    /// Makes the caller the only one to tear down a finished session.
    #[inline]
    pub fn claim_destroy(&mut self) -> Result<()> {
        self.require(State::Reaping)?;
        if self.io_count > 0 {
            bail!(State, "the session's I/O count is {}, not 0", self.io_count);
        }
        self.destroy = match self.destroy {
            DestroyState::Unclaimed => DestroyState::UnderWay,
            DestroyState::Poisoned => DestroyState::Retrying,
            _ => bail!(Double, "another caller is destroying the session"),
        };
        Ok(())
    }

    /// Ends a claimed destroy. The session is left poisoned, for another claim, unless the caller
    /// now removes it.
    #[inline]
    pub fn commit_destroy(&mut self) -> Result<()> {
        if !self.is_destroy_claimed() {
            bail!(State, "no destroy of the session is under way; claim it first");
        }
        self.destroy = DestroyState::Poisoned;
        Ok(())
    }

    /// When the table's expiry pass has work to do on it.
    #[inline]
    pub fn due(&self) -> Moment {
        match (self.last_state, self.reaping) {
            (State::Prepared | State::Transferring, false) => self.client_deadline,
            (State::Publishing, reaping) if !reaping || self.only_publisher_holds => {
                self.send_deadline
            }
            _ => Moment::NEVER,
        }
    }

    /// Ends a session that is due. An overdue publisher also loses its I/O reference.
    pub(super) fn expire(&mut self) {
        self.reaping = true;
        if std::mem::take(&mut self.only_publisher_holds) {
            self.io_count = 0;
        }
    }

    #[inline]
    fn check_deadline(&self, now: Moment) -> Result<()> {
        if now >= self.client_deadline {
            bail!(Stale, "the session expired {} ms ago", now.since(self.client_deadline));
        }
        Ok(())
    }

    #[inline]
    fn require(&self, wanted: State) -> Result<()> {
        match self.state() {
            state if state == wanted => Ok(()),
            State::Reaping => bail!(Stale, "the session has been cancelled, finished or expired"),
            state => bail!(State, "the session is {state:?}, not {wanted:?}"),
        }
    }

    #[inline]
    fn step(&mut self, from: State, to: State) -> Result<()> {
        self.require(from)?;
        self.last_state = to;
        Ok(())
    }
}
