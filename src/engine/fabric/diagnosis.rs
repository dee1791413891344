//! Saying why a work request failed, from its completion and its queue pair's asynchronous event.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use super::Adapter;
use crate::base::Mutex;
use crate::device::{Completion, Mtu, QpFault, WorkStatus};

const MAX_KEPT: usize = 256;
/// An event comes by another way than the completions that it flushes, and may be a little later.
const EVENT_WAIT_MS: u32 = 10;

/// The latest faults that no message has named yet, newest first.
#[derive(Default)]
pub(super) struct QpFaults(Mutex<VecDeque<(u32, QpFault)>>);

impl QpFaults {
    pub(super) fn add(&self, qp_number: u32, fault: QpFault) {
        let mut faults = self.0.lock();
        faults.truncate(MAX_KEPT - 1);
        faults.push_front((qp_number, fault));
    }

    fn place(faults: &VecDeque<(u32, QpFault)>, qp_number: u32) -> Option<usize> {
        faults.iter().position(|&(number, _)| number == qp_number)
    }

    fn take(&self, qp_number: u32) -> Option<QpFault> {
        let mut faults = self.0.lock();
        let place = Self::place(&faults, qp_number)?;
        faults.remove(place).map(|(_, fault)| fault)
    }
}

impl Adapter {
    /// Blocks briefly for the event that [`Self::explain`] would name, if `done` says nothing itself.
    pub(crate) fn await_qp_fault(&self, done: &Completion) {
        if done.status != WorkStatus::FLUSHED || !self.traits.reports_qp_faults {
            return;
        }
        for _ in 0..EVENT_WAIT_MS {
            if QpFaults::place(&self.qp_faults.0.lock(), done.qp_number).is_some() {
                return;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// A failed completion's status and likely cause, for a queue pair that was paired at `mtu`.
    pub fn explain(&self, done: &Completion, mtu: Mtu) -> String {
        let cause = match self.qp_faults.take(done.qp_number) {
            Some(QpFault::InvalidRequest) => format!(
                " after IBV_EVENT_QP_REQ_ERR: is the peer's MTU {}, as ours is?",
                mtu.bytes()
            ),
            Some(QpFault::Access) => {
                " after IBV_EVENT_QP_ACCESS_ERR: the peer's address, length or rkey was wrong"
                    .into()
            }
            Some(QpFault::Fatal) => " after IBV_EVENT_QP_FATAL: see the kernel's log".into(),
            None => done.status.hint(mtu).map(|hint| format!(": {hint}")).unwrap_or_default(),
        };
        match done.vendor_error {
            0 => format!("{}{cause}", done.status),
            code => format!("{}, vendor_err {code:#x}{cause}", done.status),
        }
    }
}
