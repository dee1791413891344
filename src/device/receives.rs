//! The memory of posted receives.
//!
//! mlx5 and hns deliver a short send inside the queue's own entry, and the provider copies it to
//! the receive's addresses with the CPU when the completion is polled. No key is checked then, so
//! those addresses are checked when they are posted, and their memory is kept until that poll.

use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::{Completion, Opcode, Pd, Pinnable, RecvWork};
use crate::base::{Qpn, Result, bail};

/// The most that a provider copies with the CPU: 64 bytes on mlx5, and a whole queue entry on hns.
/// So this much at the start of a receive must be host memory. The rest may be a device's.
pub const RECEIVE_HEAD_BYTES: u32 = 1024;

type Owners = SmallVec<[Arc<dyn Pinnable>; 1]>;

/// For each queue pair of one completion queue, what its receives keep alive, oldest first.
#[derive(Default)]
pub(super) struct PostedReceives(HashMap<u32, VecDeque<Owners>>);

impl PostedReceives {
    /// Takes all of `work`, or refuses and takes none.
    pub(super) fn add(&mut self, qp: Qpn, pd: &Pd, work: &[RecvWork<'_>]) -> Result<()> {
        let posted = self.0.entry(qp.get()).or_default();
        let before = posted.len();
        let added =
            work.iter().try_for_each(|work| owners(pd, work).map(|it| posted.push_back(it)));
        added.inspect_err(|_| posted.truncate(before))
    }

    /// Lets go for each receive that succeeded. A failure does not say which queue it is from.
    pub(super) fn complete(&mut self, completions: &[Completion]) {
        for done in completions {
            if matches!(done.opcode, Opcode::Recv | Opcode::RecvWrite)
                && let Some(posted) = self.0.get_mut(&done.qp_number)
            {
                posted.pop_front();
            }
        }
    }

    /// Gives up all that `qp` has, for the caller to keep until the device has let go.
    pub(super) fn take(&mut self, qp: Qpn) -> VecDeque<Owners> {
        self.0.remove(&qp.get()).unwrap_or_default()
    }
}

fn owners(pd: &Pd, work: &RecvWork<'_>) -> Result<Owners> {
    let (mut owners, mut head) = (Owners::new(), RECEIVE_HEAD_BYTES);
    for piece in work.scatter {
        if head == 0 {
            break;
        }
        // mlx5 reads a length of 0 as 2 GiB.
        let owner = pd.writable_memory(piece.lkey).filter(|_| piece.len > 0);
        let Some(owner) = owner.filter(|it| it.memory().has_on_host(piece.addr, piece.len)) else {
            bail!(
                Arg,
                "the first {RECEIVE_HEAD_BYTES} bytes of a receive must lie in writable host memory \
                 that is registered for local use in its queue pair's domain"
            );
        };
        owners.push(owner);
        head = head.saturating_sub(piece.len);
    }
    Ok(owners)
}
