//! A queue pair that stays connected for long enough to use every PSN.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::retired::RetiredRing;
use super::{Adapter, ReservedRuns};
use crate::base::{Psn, Result, bail};
use crate::device::{Cq, Pd, Qp, QpShape, Retries};
use crate::session::Run;

/// A driver that gives out its lowest free number may have this many retired ones to get past.
const REPLACEMENTS: usize = 4096;
const MAX_RETRIES: u8 = 7;
/// ConnectX is reported to raise any shorter ack timeout to about this one, which is 0.5 s.
const LEAST_NIC_ACK_TIMEOUT: u8 = 17;

/// A queue pair whose number has no run in the retired ring, and is retired whole when it goes.
pub struct LinkQp {
    qp: Qp,
    reserved: ReservedRuns,
    retired: Arc<RetiredRing>,
}

impl LinkQp {
    /// Makes one, in RESET.
    pub fn new(adapter: &Adapter, pd: &Arc<Pd>, cq: &Arc<Cq>, shape: QpShape) -> Result<Self> {
        let every_psn = Run { first: Psn::wrapping(0), count: Psn::SPACE };
        let (retired, mut reserved) = (adapter.retired.clone(), ReservedRuns::new());
        for _ in 0..REPLACEMENTS {
            let qp = Qp::new(pd, cq, shape)?;
            if retired.reserve(&mut reserved, qp.number(), every_psn)? {
                return Ok(Self { qp, reserved, retired });
            }
            retired.hold_qp(qp);
        }
        bail!(Limit, "{} keeps giving QP numbers that are retired", adapter.name())
    }

    /// Retries that outlast a silence of `silence_ms`, so that the link decides when its peer is
    /// dead. A NIC tries at most eight times, so it must wait longer before each.
    pub fn retries(adapter: &Adapter, silence_ms: u32) -> Retries {
        let configured = Retries { count: MAX_RETRIES, ..adapter.config.retries };
        if adapter.traits.outwaits_silence {
            return configured;
        }
        let lasts_ms = |exponent: u8| u64::from(MAX_RETRIES) * (4096 << exponent) / 1_000_000;
        let enough = (configured.ack_timeout..31).find(|&it| lasts_ms(it) >= silence_ms.into());
        Retries { ack_timeout: enough.unwrap_or(31), ..configured }
    }

    /// How long a NIC takes to send a lost packet again with these retries. 0 for any other device.
    pub fn resend_ms(adapter: &Adapter, retries: Retries) -> u32 {
        if adapter.traits.outwaits_silence {
            return 0;
        }
        (4096u64 << retries.ack_timeout.max(LEAST_NIC_ACK_TIMEOUT)).div_ceil(1_000_000) as u32
    }
}

impl Deref for LinkQp {
    type Target = Qp;

    fn deref(&self) -> &Qp {
        &self.qp
    }
}

impl DerefMut for LinkQp {
    fn deref_mut(&mut self) -> &mut Qp {
        &mut self.qp
    }
}

impl Drop for LinkQp {
    fn drop(&mut self) {
        self.retired.record(&mut self.reserved, self.qp.number());
    }
}
