//! The client's end of a hipobj-rc-v2 transfer. The caller carries the control messages.

mod transfer;

use std::sync::Arc;

pub use transfer::{Answer, Offer, Receipt, Transfer};

use crate::base::{Gid, Result, RwLock};
use crate::device::{Access, Mr, Pd};
use crate::engine::{Engine, QpPool, QpRole};
use crate::memory::Region;

/// The way by which a server writes a GET into the region, on one port.
struct Inlet {
    qps: Arc<QpPool>,
    mr: Arc<Mr>,
}

/// Transfers to and from one region. A server can write the region only while a GET from it is
/// connected, and can never read it.
pub struct Client {
    /// One for each rail; none if the region is read-only.
    inlets: Vec<Inlet>,
    region: Arc<Region>,
    server: RwLock<Option<Gid>>,
    engine: Arc<Engine>,
}

impl Client {
    /// Registers `region` again for GETs, in a domain of this client's own on each adapter.
    pub fn new(engine: &Arc<Engine>, region: Arc<Region>) -> Result<Arc<Self>> {
        let mut inlets = Vec::new();
        for adapter in &engine.adapters {
            region.mr(&adapter.pd)?;
            if region.area().is_writable() {
                let pd = engine.with_room(|| Pd::new(&adapter.device))?;
                let mr = engine.with_room(|| Mr::new(&pd, region.area(), Access::REMOTE_WRITE))?;
                let mr = Arc::new(mr);
                let rails = engine.rails.iter().filter(|rail| Arc::ptr_eq(&rail.adapter, adapter));
                let qps = rails.map(|rail| QpPool::new(rail, &pd, QpRole::Receiver));
                inlets.extend(qps.map(|qps| Inlet { qps, mr: mr.clone() }));
            }
        }
        Ok(Arc::new(Self { inlets, region, server: RwLock::default(), engine: engine.clone() }))
    }

    /// Says where the server is, so that a port and a GID can be chosen to suit it. The token goes
    /// out before the server's address comes back, so without this the best GID there is is used.
    pub fn set_server(&self, server: Option<Gid>) {
        *self.server.write() = server;
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.inlets.iter().for_each(|inlet| inlet.qps.empty());
    }
}
