//! A queue pair that stays connected for long enough to use every PSN.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::retired::Retired;
use super::{Adapter, Booking};
use crate::base::{Psn, Result, bail};
use crate::device::{Cq, Pd, Qp, QpShape};
use crate::session::Run;

/// A driver that gives out its lowest free number may have this many retired ones to get past.
const REPLACEMENTS: usize = 4096;

/// A queue pair whose number has no run in the retired ring, and is retired whole when it goes.
pub struct LastingQp {
    qp: Qp,
    booking: Booking,
    retired: Arc<Retired>,
}

impl LastingQp {
    /// Makes one, in RESET.
    pub fn new(adapter: &Adapter, pd: &Arc<Pd>, cq: &Arc<Cq>, shape: QpShape) -> Result<Self> {
        let every_psn = Run { first: Psn::wrapping(0), count: Psn::SPACE };
        let (retired, mut booking) = (adapter.retired.clone(), Booking::new());
        for _ in 0..REPLACEMENTS {
            let qp = Qp::new(pd, cq, shape)?;
            if retired.book(&mut booking, qp.number(), every_psn)? {
                return Ok(Self { qp, booking, retired });
            }
            retired.hold_as_ballast(qp);
        }
        bail!(Limit, "{} keeps giving QP numbers that are retired", adapter.name())
    }
}

impl Deref for LastingQp {
    type Target = Qp;

    fn deref(&self) -> &Qp {
        &self.qp
    }
}

impl DerefMut for LastingQp {
    fn deref_mut(&mut self) -> &mut Qp {
        &mut self.qp
    }
}

impl Drop for LastingQp {
    fn drop(&mut self) {
        self.retired.record(&mut self.booking, self.qp.number());
    }
}
