//! The client's end of sessions and of token transfers. The caller carries the control messages.

mod acceptor;
mod receivers;
mod token;
mod transfer;

use std::sync::{Arc, Weak};

pub use token::ClientToken;
pub use transfer::{Answer, Offer, Receipt, Transfer};

use self::receivers::Receivers;
use self::token::Endpoints;
use crate::base::{Gid, Result, RwLock};
use crate::engine::{Engine, Pool};
use crate::memory::Region;

/// Transfers to and from one region. A server can write the region only while a GET from it is
/// connected. It can reach just a token's bytes, while the token lasts.
pub struct Client {
    receivers: Arc<Receivers>,
    endpoints: Arc<Endpoints>,
    region: Arc<Region>,
    server: RwLock<Option<Gid>>,
    engine: Arc<Engine>,
}

impl Client {
    /// Registers `region` again for GETs, in a domain of this client's own on each adapter.
    pub fn new(engine: &Arc<Engine>, region: Arc<Region>) -> Result<Arc<Self>> {
        let receivers = Arc::<Receivers>::default();
        engine.add_pool(Arc::downgrade(&receivers) as Weak<dyn Pool>);
        let endpoints = Arc::<Endpoints>::default();
        engine.add_pool(Arc::downgrade(&endpoints) as Weak<dyn Pool>);
        let client = Self {
            receivers,
            endpoints,
            region,
            server: RwLock::default(),
            engine: engine.clone(),
        };
        for rail in engine.rails() {
            client.region.mr(&rail.adapter.pd)?;
            if client.region.area().is_writable() {
                client.receivers.on(&rail, &client.region, engine)?;
            }
        }
        Ok(Arc::new(client))
    }

    /// Says where the server is, so that a port and a GID can be chosen to suit it. The token goes
    /// out before the server's address comes back, so without this the best GID there is is used.
    pub fn set_server(&self, server: Option<Gid>) {
        *self.server.write() = server;
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.receivers.close();
    }
}
