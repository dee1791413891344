//! The one write of a transfer, from either end.

use super::{QpStage, SessionQp};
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

    /// Posts a write. Its pieces are in use until [`Self::written`] succeeds or the queue pair is stopped.
    pub fn write(&mut self, pieces: &[Sge], to: Remote, immediate: Option<u32>) -> Result<()> {
        self.stage = QpStage::Writing;
        let (op, payload) = (SendOp::Write { to, immediate }, Payload::Gather(pieces));
        self.qp.post_send(&[SendWork { id: 0, op, payload, signalled: true }])
    }

    /// Waits until the peer has acknowledged the write.
    pub async fn written(
        &mut self,
        wait_mode: WaitMode,
        interrupt: &Interrupt,
    ) -> Result<(), WriteFailure> {
        self.completion(wait_mode, interrupt).await?;
        self.stage = QpStage::Settled;
        Ok(())
    }

    /// Waits for the peer's write with `cookie` as its immediate, and gives its length.
    pub async fn received(
        &mut self,
        cookie: u32,
        wait_mode: WaitMode,
        interrupt: &Interrupt,
    ) -> Result<u32, WriteFailure> {
        let done = self.completion(wait_mode, interrupt).await?;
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

    async fn completion(
        &mut self,
        wait_mode: WaitMode,
        interrupt: &Interrupt,
    ) -> Result<Completion, WriteFailure> {
        let mut done = Completions::new();
        self.cq.wait(&mut done, wait_mode, interrupt).await?;
        let done = *done.first().ok_or(WriteFailure::Interrupted)?;
        if done.status == WorkStatus::SUCCESS {
            return Ok(done);
        }
        self.stage = QpStage::Failed;
        wait_mode.leave_loop().await;
        let rail = &self.rail;
        rail.adapter.await_qp_fault(&done);
        let failure = error!(
            Wire,
            "the write on {rail} ended with {}",
            rail.adapter.explain(&done, self.mtu)
        );
        Err(if done.status.ran_out_of_retries() {
            WriteFailure::Unanswered
        } else {
            WriteFailure::Failed
        }(failure))
    }
}
