//! One port in use.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Adapter;
use super::peers::{Backoffs, RouteCache};
use crate::base::{Gid, Result, RwLockReadGuard, bail, error};
use crate::device::{
    Access, CmTerms, GidChoice, GidRule, PortInfo, PortState, Transition, choose_gid,
};

/// The top bit of a partition key says only whether membership is full.
const PARTITION: u16 = 0x7fff;

/// A port of an adapter.
pub struct Rail {
    /// Its place among the fabric's rails.
    pub index: usize,
    /// The device it is on.
    pub adapter: Arc<Adapter>,
    /// Its number on that device.
    pub port: u8,
    /// How many routes go through it.
    pub(super) load: AtomicU32,
    pub(super) backoffs: Backoffs,
    routes: RouteCache,
    pub(in crate::engine) last_peer_psn: AtomicU32,
}

impl Rail {
    /// Refuses an active port that the settings cannot work on. One that is down may yet be mended.
    pub(super) fn new(index: usize, adapter: &Arc<Adapter>, port: u8) -> Result<Arc<Self>> {
        let (load, last_peer_psn) = (0.into(), u32::MAX.into());
        let (adapter, (backoffs, routes)) = (adapter.clone(), Default::default());
        let rail = Self { index, adapter, port, load, backoffs, routes, last_peer_psn };
        if rail.is_up() {
            rail.check_settings()?;
        }
        Ok(Arc::new(rail))
    }

    /// Its latest attributes.
    pub fn info(&self) -> RwLockReadGuard<'_, PortInfo> {
        let port = self.adapter.ports.iter().find(|(port, _)| *port == self.port);
        port.expect("an adapter knows its rails' ports").1.read()
    }

    /// Whether it carries traffic.
    pub fn is_up(&self) -> bool {
        self.info().state == PortState::Active && !self.adapter.is_lost()
    }

    /// How many sessions and links are on it.
    pub fn load(&self) -> u32 {
        self.load.load(Relaxed)
    }

    /// The GID that it would use for `peer`, or for one that is not known yet.
    pub fn choose_gid(&self, peer: Option<Gid>) -> Option<GidChoice> {
        let rule = match self.adapter.config.gid {
            // An index is meant for a NIC's table, and should not stop a gateway running on soft.
            GidRule::Index(_) if !self.adapter.traits.uses_verbs => GidRule::Automatic,
            rule => rule,
        };
        choose_gid(&self.info(), rule, peer, |from, peer| self.routes.has_route(from, peer))
    }

    /// Takes a queue pair from RESET to INIT on this port.
    pub fn init(&self, access: Access) -> Result<Transition> {
        Ok(Transition::Init { port: self.port, pkey_index: self.pkey_index()?, access })
    }

    /// The same, in the partition that RDMA CM has agreed, which the peer's IPoIB address decides.
    pub(crate) fn init_agreed(&self, terms: &CmTerms, access: Access) -> Result<Transition> {
        let pkey_index = terms.pkey_index;
        if let Some(wanted) = self.adapter.config.pkey
            && self
                .info()
                .pkeys
                .get(usize::from(pkey_index))
                .is_some_and(|key| (key ^ wanted) & PARTITION != 0)
        {
            bail!(Wire, "the peer's address is not in the partition of the pkey setting");
        }
        Ok(Transition::Init { port: self.port, pkey_index, access })
    }

    pub(super) fn pkey_index(&self) -> Result<u16> {
        let Some(wanted) = self.adapter.config.pkey else { return Ok(0) };
        let index = self.info().pkeys.iter().position(|key| (key ^ wanted) & PARTITION == 0);
        let index = index.and_then(|index| index.try_into().ok());
        index.ok_or_else(|| error!(Internal, "pkey {wanted:#x} is not in the table of {self}"))
    }

    fn check_settings(&self) -> Result<()> {
        self.pkey_index()?;
        let (active, config) = (self.info().mtu, &self.adapter.config);
        if let Some(mtu) = config.path_mtu.filter(|&mtu| mtu > active) {
            let (wanted, active) = (mtu.bytes(), active.bytes());
            bail!(Internal, "path_mtu is {wanted}, but the active MTU of {self} is {active}");
        }
        // An exact GID can be on only one of several ports.
        let optional = matches!(config.gid, GidRule::Exactly(_)) && config.devices.len() > 1;
        match (self.choose_gid(None), config.gid) {
            (Some(_), _) => Ok(()),
            _ if optional => Ok(()),
            (None, GidRule::Index(index)) => {
                bail!(Internal, "gid_index {index} is empty on {self}")
            }
            (None, GidRule::Exactly(gid)) => bail!(Internal, "gid {gid} is not on {self}"),
            (None, GidRule::Automatic) => bail!(
                Internal,
                "{self} has no GID: give its network interface an address, in this network namespace"
            ),
        }
    }
}

impl fmt::Display for Rail {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.adapter.name(), self.port)
    }
}
