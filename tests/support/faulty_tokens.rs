//! The connection manager's and DC's parts of the faulty back end.

use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use rcgate::base::{Qpn, Result};
use rcgate::device::*;

use super::faulty::{Facts, Faults, Faulty, Verb};

pub struct FaultyCm {
    pub inner: Box<dyn CmChannel>,
    pub faults: Faults,
}

impl CmChannel for FaultyCm {
    fn fd(&self) -> BorrowedFd<'_> {
        self.inner.fd()
    }

    fn dispatch(&self) {
        self.inner.dispatch();
    }

    fn dial(&self, dial: &Dial) -> Result<Box<dyn CmId>> {
        self.faults.call(Verb::Cm)?;
        Ok(Box::new(FaultyId { inner: self.inner.dial(dial)?, faults: self.faults.clone() }))
    }

    fn listen(&self, address: IpAddr) -> Result<(Box<dyn CmId>, u16)> {
        self.faults.call(Verb::Cm)?;
        self.inner.listen(address)
    }
}

struct FaultyId {
    inner: Box<dyn CmId>,
    faults: Faults,
}

impl CmId for FaultyId {
    fn events(&self) -> &CmEvents {
        self.inner.events()
    }

    fn advance(&mut self) -> Result<()> {
        self.faults.call(Verb::Cm)?;
        self.inner.advance()
    }

    fn terms(&self) -> Result<CmTerms> {
        self.faults.call(Verb::Cm)?;
        self.inner.terms()
    }

    fn establish(&mut self) -> Result<()> {
        self.faults.call(Verb::Cm)?;
        self.inner.establish()
    }

    fn accept(&mut self, qpn: Qpn, reads_in: u8) -> Result<()> {
        self.faults.call(Verb::Cm)?;
        self.inner.accept(qpn, reads_in)
    }
}

// SAFETY, for each block below: the caller's promises are passed on unchanged.
#[allow(unsafe_op_in_unsafe_fn)]
impl DcBackend for Faulty {
    unsafe fn create_initiator(&self, pd: Raw, cq: Raw, depth: u32) -> Result<(Raw, Qpn)> {
        self.create(Kind::Qp)?;
        let (raw, qpn) = self.inner.dc()?.create_initiator(pd, cq, depth)?;
        Ok((self.created(Kind::Qp, raw, Facts::default()), qpn))
    }

    unsafe fn start_initiator(&self, qp: Raw, setup: &DcSetup) -> Result<()> {
        self.faults.call(Verb::Modify)?;
        self.inner.dc()?.start_initiator(qp, setup)
    }

    unsafe fn create_srq(&self, pd: Raw) -> Result<Raw> {
        self.create(Kind::Srq)?;
        Ok(self.created(Kind::Srq, self.inner.dc()?.create_srq(pd)?, Facts::default()))
    }

    unsafe fn create_target(&self, pd: Raw, cq: Raw, srq: Raw, key: u64) -> Result<Raw> {
        self.create(Kind::Qp)?;
        let raw = self.inner.dc()?.create_target(pd, cq, srq, key)?;
        Ok(self.created(Kind::Qp, raw, Facts::default()))
    }

    unsafe fn start_target(&self, qp: Raw, setup: &DcSetup) -> Result<Qpn> {
        self.faults.call(Verb::Modify)?;
        self.inner.dc()?.start_target(qp, setup)
    }

    unsafe fn create_ah(&self, pd: Raw, path: &Path) -> Result<Raw> {
        self.create(Kind::Ah)?;
        Ok(self.created(Kind::Ah, self.inner.dc()?.create_ah(pd, path)?, Facts::default()))
    }

    unsafe fn post(&self, qp: Raw, ah: Raw, to: DcTargetId, work: &[SendWork<'_>]) -> Result<()> {
        self.faults.call(Verb::PostSend)?;
        if let [
            write @ SendWork { op: SendOp::Write { .. }, payload: Payload::Gather([piece]), .. },
        ] = work
            && self.faults.script().drops_dc_writes
        {
            let payload = Payload::Gather(&[Sge { len: 1, ..*piece }]);
            return self.inner.dc()?.post(qp, ah, to, &[SendWork { payload, ..*write }]);
        }
        self.inner.dc()?.post(qp, ah, to, work)
    }
}
