//! The writes of a transfer, from either end.

use super::{MAX_WRITES, QpStage, SessionQp};
use crate::base::{Error, Psn, Result, error};
use crate::device::{
    Access, Completion, Completions, Opcode, Payload, Remote, SendOp, SendWork, Sge, WorkStatus,
};
use crate::engine::{Interrupt, WaitMode};

/// How a write went wrong.
#[derive(Debug)]
pub enum WriteFailure {
    /// The wait was interrupted.
    Interrupted,
    /// The peer never took the write.
    Unanswered(Error),
    /// The peer's write was not the one agreed.
    Mismatch(Error),
    /// A verb or a completion failed.
    Failed(Error),
}

impl From<Error> for WriteFailure {
    fn from(failure: Error) -> Self {
        Self::Failed(failure)
    }
}

impl SessionQp {
    /// Lets a paired sender write, starting at `psn`.
    pub(crate) fn start_sending(&mut self, psn: Psn) -> Result<()> {
        self.settle(psn, None)
    }

    /// Takes a paired receiver's peer's right to write, on a driver that is known to allow that.
    /// The peer is still acknowledged if it repeats what it has sent.
    pub fn seal(&mut self, psn: Psn) -> Result<()> {
        self.settle(psn, Some(Access::NONE))
    }

    /// How many writes have been posted and not acknowledged.
    pub(crate) fn writes_out(&self) -> usize {
        if let QpStage::Writing(count) = self.stage { count } else { 0 }
    }

    /// Whether another write can be posted.
    pub(crate) fn has_room(&self) -> bool {
        self.writes_out() < MAX_WRITES as usize
    }

    /// Posts a write. Its pieces are in use until [`Self::written`] counts it or the queue pair is
    /// stopped.
    pub fn write(&mut self, pieces: &[Sge], to: Remote, immediate: Option<u32>) -> Result<()> {
        self.stage = QpStage::Writing(self.writes_out() + 1);
        let (op, payload) = (SendOp::Write { to, immediate }, Payload::Gather(pieces));
        self.qp.post_send(&[SendWork { id: 0, op, payload, signalled: true }])
    }

    /// Waits until the peer has acknowledged one or more of the oldest writes, and counts them.
    pub async fn written(
        &mut self,
        wait_mode: WaitMode,
        interrupt: &Interrupt,
    ) -> Result<usize, WriteFailure> {
        let (_, count) = self.completions(wait_mode, interrupt).await?;
        let left = self.writes_out().saturating_sub(count);
        self.stage = if left == 0 { QpStage::Settled } else { QpStage::Writing(left) };
        Ok(count)
    }

    /// Waits for the peer's write with `cookie` as its immediate, and gives its length.
    pub async fn received(
        &mut self,
        cookie: u32,
        wait_mode: WaitMode,
        interrupt: &Interrupt,
    ) -> Result<u32, WriteFailure> {
        let (done, _) = self.completions(wait_mode, interrupt).await?;
        let wrong = match done.opcode {
            Opcode::RecvWrite if done.immediate == Some(cookie) => return Ok(done.len),
            Opcode::RecvWrite => "a write whose immediate is not the cookie",
            _ => "something other than a write with immediate",
        };
        Err(WriteFailure::Mismatch(error!(Wire, "the peer sent {wrong}")))
    }

    fn settle(&mut self, psn: Psn, access: Option<Access>) -> Result<()> {
        self.stage = QpStage::Failed;
        self.qp.modify(&self.rail.ready_to_send(psn, 0, access))?;
        self.stage = QpStage::Settled;
        Ok(())
    }

    /// Gives the first of those that have come, and their number.
    async fn completions(
        &mut self,
        wait_mode: WaitMode,
        interrupt: &Interrupt,
    ) -> Result<(Completion, usize), WriteFailure> {
        let mut polled = Completions::new();
        self.cq.wait(&mut polled, wait_mode, interrupt).await?;
        let first = *polled.first().ok_or(WriteFailure::Interrupted)?;
        let Some(&done) = polled.iter().find(|done| done.status != WorkStatus::SUCCESS) else {
            return Ok((first, polled.len()));
        };
        self.stage = QpStage::Failed;
        wait_mode.leave_loop().await;
        let rail = &self.rail;
        rail.adapter.await_qp_fault(&done);
        let failure = error!(
            Wire,
            "the write on {rail} ended with {}",
            rail.adapter.explain(&done, self.mtu)
        );
        Err(if first.status.ran_out_of_retries() {
            WriteFailure::Unanswered
        } else {
            WriteFailure::Failed
        }(failure))
    }
}
