//! A port serves DC only after a write and a read to a target of its own have passed on it. Our DC
//! code has not met every firmware, and a client that is declined can still use plain HTTP.

use std::mem;
use std::sync::{Arc, Weak};

use super::channel::PooledInitiator;
use crate::base::{Error, Moment, Mutex, Result, bail, error};
use crate::device::{
    Access, AddressHandle, Completions, DcTarget, DcTargetId, Mr, Payload, Pd, SendOp, SendWork,
    WorkStatus,
};
use crate::engine::{Fabric, Interrupt, Rail, Route, WaitMode, block_until};
use crate::memory::Area;

/// Several packets at any MTU.
const BYTES: usize = 3 * 4096 + 1;
const TIMEOUT_MS: u64 = 5000;
/// A failure may be passing, such as a lack of memory.
const RECHECK_MS: u64 = 10_000;

struct CheckResult {
    rail: Weak<Rail>,
    /// With when to check again.
    failure: Option<(Error, Moment)>,
    /// A worker has been asked to check it again.
    is_rechecking: bool,
}

#[derive(Default)]
pub(crate) struct DcChecks {
    verdicts: Mutex<Vec<CheckResult>>,
    running: Mutex<()>,
}

impl DcChecks {
    /// Refuses a port that has no DC or has just failed the check. It calls no verb.
    #[inline]
    pub(crate) fn refuse_if_known_bad(&self, rail: &Arc<Rail>) -> Result<()> {
        if let Err(cause) = rail.adapter.device.backend().dc() {
            bail!(Declined, "{cause}");
        }
        self.verdict(rail).unwrap_or(Ok(()))
    }

    /// `None` unless a port's last check failed. Gives `true` once when another check is due.
    pub(super) fn claim_recheck(&self, rail: &Arc<Rail>) -> Option<bool> {
        let mut verdicts = self.verdicts.lock();
        let known = verdicts.iter_mut().find(|known| known.is_for(rail))?;
        let is_due = Moment::now() >= known.failure.as_ref()?.1;
        Some(is_due && !mem::replace(&mut known.is_rechecking, true))
    }

    /// Runs the check, unless its verdict is known.
    pub(super) fn run(&self, fabric: &Fabric, rail: &Arc<Rail>) -> Result<()> {
        self.refuse_if_known_bad(rail)?;
        // A port that has passed does not wait for another's check.
        if let Some(verdict) = self.verdict(rail) {
            return verdict;
        }
        let _running = self.running.lock();
        if let Some(verdict) = self.verdict(rail) {
            return verdict;
        }
        // Firmware that refuses DC would otherwise have every pool emptied at each recheck.
        let is_first = !self.verdicts.lock().iter().any(|known| known.is_for(rail));
        let result = fabric.route_from(rail).and_then(|route| {
            if is_first { fabric.with_room(|| loop_back(&route)) } else { loop_back(&route) }
        });
        let result = result
            .map_err(|cause| error!(Declined, "DC's loopback check failed on {rail}: {cause}"));
        let failure =
            result.clone().err().map(|failure| (failure, Moment::now().after(RECHECK_MS)));
        let mut verdicts = self.verdicts.lock();
        verdicts.retain(|known| known.rail.strong_count() > 0 && !known.is_for(rail));
        verdicts.push(CheckResult { rail: Arc::downgrade(rail), failure, is_rechecking: false });
        result
    }

    fn verdict(&self, rail: &Arc<Rail>) -> Option<Result<()>> {
        match &self.verdicts.lock().iter().find(|known| known.is_for(rail))?.failure {
            None => Some(Ok(())),
            Some((failure, until)) => (Moment::now() < *until).then(|| Err(failure.clone())),
        }
    }
}

impl CheckResult {
    fn is_for(&self, rail: &Arc<Rail>) -> bool {
        self.rail.as_ptr() == Arc::as_ptr(rail)
    }
}

/// Writes random bytes to a target, and reads them back to another place.
fn loop_back(route: &Route) -> Result<()> {
    let adapter = &route.rail.adapter;
    let pattern = adapter.runtime.random.bytes::<BYTES>();
    let (ours, theirs) = (Area::map(2 * BYTES, None, None)?, Area::map(BYTES, None, None)?);
    ours.write(0, &pattern)?;
    let (own_pd, key) = (Pd::new(&adapter.device)?, adapter.config.dc_key);
    let exposed = Mr::new(&own_pd, &theirs, Access { remote_read: true, ..Access::REMOTE_WRITE })?;
    let to_ourselves = route.dc_setup(0)?;
    let target = DcTarget::new(&own_pd, key, &to_ourselves)?;
    let local = Mr::new(&adapter.pd, &ours, Access::LOCAL)?;
    let ah = AddressHandle::new(&adapter.pd, &to_ourselves.path)?;
    let mut initiator = PooledInitiator::new(route)?;

    let write = SendOp::Write { to: exposed.remote(0), immediate: None };
    for (op, offset) in [(write, 0), (SendOp::Read { from: exposed.remote(0) }, BYTES)] {
        let piece = [local.sge(offset as u64, BYTES as u32)];
        let work = SendWork { id: 0, op, payload: Payload::Gather(&piece), signalled: true };
        initiator.qp.post(&ah, DcTargetId { number: target.number(), key }, &[work])?;
        let (mut done, never) = (Completions::new(), Interrupt::default());
        let wait = initiator.cq.wait(&mut done, WaitMode::Spin, &never);
        block_until(Moment::now().after(TIMEOUT_MS), wait).transpose()?;
        match done.first().map(|done| done.status) {
            Some(WorkStatus::SUCCESS) => {}
            Some(status) => bail!(Wire, "a request ended with {status}"),
            None => bail!(Wire, "a request did not end within {TIMEOUT_MS} ms"),
        }
    }
    if !ours.with_copy(BYTES, BYTES, |read_back| read_back == pattern)? {
        bail!(Wire, "the bytes that were read are not those that were written");
    }
    Ok(())
}
