//! The way by which a server writes a GET into a client's region.

use std::sync::Arc;

use crate::base::{Mutex, Result, bail};
use crate::device::{Access, Mr, Pd};
use crate::engine::{Fabric, Pool, QpPool, QpRole, Rail};
use crate::memory::Region;

/// The region and the queue pairs for one rail, in a domain of the client's own.
#[derive(Clone)]
pub(crate) struct RailReceiver {
    rail: Arc<Rail>,
    pd: Arc<Pd>,
    pub mr: Arc<Mr>,
    pub qps: Arc<QpPool>,
}

/// One for each rail that is open.
#[derive(Default)]
pub(crate) struct Receivers(Mutex<Vec<RailReceiver>>);

impl Receivers {
    /// The one for `rail`, which is made if this is the rail's first use.
    pub(super) fn on(
        &self,
        rail: &Arc<Rail>,
        region: &Region,
        fabric: &Fabric,
    ) -> Result<RailReceiver> {
        let find = |matches: &dyn Fn(&Rail) -> bool| {
            self.0.lock().iter().find(|known| matches(&known.rail)).cloned()
        };
        if let Some(known) = find(&|known| std::ptr::eq(known, &**rail)) {
            return Ok(known);
        }
        if !region.area().is_writable() {
            bail!(Arg, "a GET cannot land in a read-only region");
        }
        let (pd, mr) = match find(&|known| Arc::ptr_eq(&known.adapter, &rail.adapter)) {
            Some(other_port) => (other_port.pd, other_port.mr),
            None => {
                let pd = fabric.with_room(|| Pd::new(&rail.adapter.device))?;
                let mr = fabric.with_room(|| Mr::new(&pd, region.area(), Access::REMOTE_WRITE))?;
                (pd, Arc::new(mr))
            }
        };
        let qps = QpPool::new(rail, &pd, QpRole::Receiver, &Arc::default());
        let made = RailReceiver { rail: rail.clone(), pd, mr, qps };
        // Another thread may have made one meanwhile, or the adapter may have been lost.
        let mut all = self.0.lock();
        if !rail.adapter.is_lost() && !all.iter().any(|known| Arc::ptr_eq(&known.rail, rail)) {
            all.push(made.clone());
        }
        Ok(made)
    }

    /// Lets go of the region before it returns.
    pub(super) fn close(&self) {
        self.0.lock().drain(..).for_each(|receiver| receiver.qps.empty());
    }
}

impl Pool for Receivers {
    fn empty(&self) {
        self.0.lock().iter().for_each(|receiver| receiver.qps.empty());
    }

    fn forget_lost(&self) {
        self.0.lock().retain(|receiver| !receiver.rail.adapter.is_lost());
    }
}
