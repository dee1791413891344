//! What one end's threads share: its devices, its memory and its server.

use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use rcgate::base::Mutex;
use rcgate::engine::{Config, Engine};
use rcgate::memory::{Area, Budget, Charge, QuotaLimits, Range, Usage};
use rcgate::server::{Options, Server};

use super::job::MAX_CONNECTIONS;
use crate::pattern::fill_random;
use crate::size::Size;

pub struct Host {
    pub engine: Arc<Engine>,
    memory: Size,
    budget: Budget,
    server: Mutex<Weak<Server>>,
}

impl Host {
    pub fn open(device: Option<&str>, memory: Size) -> Result<Self> {
        let mut config = Config::from_environment()?;
        if let Some(device) = device {
            config.set("devices", device)?;
        }
        let engine = Engine::open(config)?;
        Ok(Self { engine, memory, budget: Budget::default(), server: Mutex::default() })
    }

    pub fn devices(&self) -> String {
        Vec::from_iter(self.engine.rails().iter().map(ToString::to_string)).join(",")
    }

    pub fn charge(&self, bytes: u64) -> Result<Charge> {
        let charge = self.budget.charge(bytes, self.memory.0);
        charge.with_context(|| format!("the objects need more than --memory, {}", self.memory))
    }

    /// A new region of random bytes, since a host might treat zeros or untouched pages specially.
    pub fn object(&self, bytes: u64) -> Result<Range> {
        let numa_node = self.engine.adapters()[0].device.info().numa_node;
        let area = Area::map(bytes as usize, numa_node, Some(self.charge(bytes)?))?;
        let object = Range::new(&self.engine.register(area)?, 0, bytes)?;
        fill_random(&object)?;
        Ok(object)
    }

    /// It lasts only while jobs use it, so each row starts with no staging buffers.
    pub fn server(&self) -> Arc<Server> {
        let mut shared = self.server.lock();
        shared.upgrade().unwrap_or_else(|| {
            let sessions = MAX_CONNECTIONS;
            let all = Usage { sessions, qps: sessions, bytes: self.memory.0 };
            let quotas = QuotaLimits { total: all, each: all };
            let options = Options { quotas, ready_slots: sessions, ..Options::default() };
            let server = Arc::new(Server::new(&self.engine, options));
            *shared = Arc::downgrade(&server);
            server
        })
    }
}
