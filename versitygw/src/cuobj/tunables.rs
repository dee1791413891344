//! NVIDIA's settings, and the device that an address picks, as a config of ours.

use std::ffi::{c_int, c_uint, c_ulong};
use std::net::IpAddr;

use rcgate::base::{Result, bail, error};
use rcgate::device::{hardware_ports, local_gid};
use rcgate::engine::{Config, PortName};
use rcgate::wire::TokenWire;

/// `cuobj_rdma_tunables_t`. The fields that start with `_` tune how NVIDIA's library polls and
/// recovers, and have no counterpart here.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tunables {
    num_dcis: c_int,
    _cq_depth: c_uint,
    dc_key: c_ulong,
    service_level: c_int,
    timeout: u8,
    hop_limit: c_uint,
    pkey_index: c_int,
    _delay_interval: u32,
    _delay_mode: c_int,
    retry_cnt: u8,
    _qp_reset_on_failure: c_int,
    traffic_class: c_uint,
    max_rd_atomic: c_int,
}

const _: () = assert!(size_of::<Tunables>() == 56);

impl Tunables {
    /// NVIDIA's, for which a fabric may have been set up.
    pub const DEFAULT: Self = Self {
        num_dcis: 128,
        _cq_depth: 640,
        dc_key: 0xffee_ddcc,
        service_level: 0,
        timeout: 16,
        hop_limit: 4,
        pkey_index: 0,
        _delay_interval: 5000,
        _delay_mode: 1,
        retry_cnt: 7,
        _qp_reset_on_failure: 1,
        traffic_class: 96,
        max_rd_atomic: 0,
    };

    /// How many channels the gateway may allocate.
    pub fn channels(&self) -> Result<u16> {
        let count = u16::try_from(self.num_dcis).ok().filter(|&count| count > 0);
        count.ok_or_else(|| error!(Arg, "num_dcis must be 1 to 65535, not {}", self.num_dcis))
    }

    /// The gateway fills in every tunable, so only one that it has changed wins over an `RCGATE_*`
    /// variable. It always gives an address too, so `RCGATE_DEVICES` wins over that.
    pub fn config(&self, address: IpAddr) -> Result<Config> {
        let mut config = crate::token_config();
        for (name, value) in Self::DEFAULT.settings() {
            config.set(name, &value)?;
        }
        let mut config = config.with_environment()?;
        for (name, value) in self.settings() {
            if !Self::DEFAULT.settings().contains(&(name, value.clone())) {
                config.set(name, &value)?;
            }
        }
        config.token_wires.retain(|&wire| wire == TokenWire::Dc);
        if config.devices.is_empty() {
            config.devices.push(port_holding(address)?.0);
        }
        if self.pkey_index != 0 {
            config.set("pkey", &self.pkey(address)?.to_string())?;
        }
        Ok(config)
    }

    /// By the names of our settings.
    fn settings(&self) -> [(&'static str, String); 7] {
        [
            ("dc_key", self.dc_key.to_string()),
            ("service_level", self.service_level.to_string()),
            ("ack_timeout", self.timeout.to_string()),
            ("hop_limit", self.hop_limit.to_string()),
            ("retry_count", self.retry_cnt.to_string()),
            ("traffic_class", self.traffic_class.to_string()),
            ("read_depth", self.max_rd_atomic.to_string()),
        ]
    }

    fn pkey(&self, address: IpAddr) -> Result<u16> {
        let ((port, pkeys), index) = (port_holding(address)?, self.pkey_index);
        let pkey = usize::try_from(index).ok().and_then(|index| pkeys.get(index).copied());
        pkey.ok_or_else(|| error!(Arg, "pkey_index {index} is not in the table of {port}"))
    }
}

/// With its partition keys.
fn port_holding(address: IpAddr) -> Result<(PortName, Vec<u16>)> {
    let (gid, mut passed_over) = (local_gid(address), Vec::new());
    for (device, port, info) in hardware_ports()? {
        let name = PortName { device: device.name, port };
        if info.has_gid(gid) {
            return Ok((name, info.pkeys));
        }
        passed_over.push(name.to_string());
    }
    bail!(
        Arg,
        "{address} is not an address of {}; `rcgate doctor` lists theirs",
        passed_over.join(" or ")
    )
}
