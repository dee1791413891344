//! Settings by name, from the host's code or from `RCGATE_*` variables.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::{env, fmt};

use ipnet::IpNet;

use crate::base::{Result, bail, error};
use crate::device::{GidRule, Mtu, Retries};
use crate::session::Ring;
use crate::wire::TokenWire;

/// One port of one device, written `name` or `name/port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortName {
    /// The device.
    pub device: String,
    /// From 1.
    pub port: u8,
}

impl fmt::Display for PortName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.device, self.port)
    }
}

/// Everything about a device that can be set. `docs/settings.md` describes each setting.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "each field is the setting of the same name")]
pub struct Config {
    /// If empty, one device is picked by `gid_hint` and `port`.
    pub devices: Vec<PortName>,
    pub gid_hint: String,
    pub port: u8,
    /// The `gid` and `gid_index` settings.
    pub gid: GidRule,
    pub peer_networks: Vec<IpNet>,
    pub token_networks: Vec<IpNet>,
    pub token_wires: Vec<TokenWire>,
    pub dc_key: u64,
    pub traffic_class: u8,
    pub service_level: u8,
    pub hop_limit: u8,
    pub pkey: Option<u16>,
    pub path_mtu: Option<Mtu>,
    /// The `ack_timeout`, `retry_count` and `rnr_retry` settings.
    pub retries: Retries,
    pub rnr_timer: u8,
    pub read_depth: Option<u8>,
    pub spin_us: u32,
    pub pool_size: usize,
    pub pool_warm: usize,
    pub pool_idle_ms: u64,
    pub ring_size: usize,
    pub split_gets: bool,
    pub cautious_verbs: bool,
    pub relaxed_ordering: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            devices: Vec::new(),
            gid_hint: String::new(),
            port: 1,
            gid: GidRule::Automatic,
            peer_networks: Vec::new(),
            token_networks: Vec::new(),
            token_wires: vec![TokenWire::V3, TokenWire::Dc],
            // NVIDIA's, MinIO's and versitygw's ends all use this.
            dc_key: 0xffee_ddcc,
            traffic_class: 0,
            service_level: 0,
            hop_limit: 64,
            pkey: None,
            path_mtu: None,
            // Soft-RoCE takes a count of 7 to mean for ever.
            retries: Retries { ack_timeout: 14, count: 6, rnr_count: 7 },
            rnr_timer: 12,
            read_depth: None,
            spin_us: 200,
            pool_size: 1024,
            pool_warm: 16,
            pool_idle_ms: 30_000,
            ring_size: Ring::DEFAULT_CAPACITY,
            split_gets: false,
            cautious_verbs: false,
            relaxed_ordering: true,
        }
    }
}

/// Fails with what the value should have been.
type Setter = fn(&mut Config, &str) -> Result<(), String>;

macro_rules! setters {
    ($($name:literal => $($field:ident).+ = |$text:ident| $value:expr,)*) => {
        [$(($name, |config, $text| {
            config.$($field).+ = $value;
            Ok(())
        })),*]
    };
}

const SETTERS: &[(&str, Setter)] = &setters! {
    "devices" => devices = |text| list(text, |name| port_name(name, 1))?,
    "gid_index" => gid = |text| match number(text, 0..=255)? {
        0 => GidRule::Automatic,
        index => GidRule::Index(index),
    },
    "gid" => gid = |text| {
        GidRule::Exactly(text.parse::<IpAddr>().or(Err("an IP address or a GID"))?.into())
    },
    "peer_networks" => peer_networks = |text| list(text, network)?,
    "token_networks" => token_networks = |text| list(text, network)?,
    "token_wires" => token_wires = |text| list(text, token_wire)?.into_iter().flatten().collect(),
    "dc_key" => dc_key = |text| number(text, 0..=u64::MAX)?,
    "traffic_class" => traffic_class = |text| number(text, 0..=255)?,
    "service_level" => service_level = |text| number(text, 0..=15)?,
    "hop_limit" => hop_limit = |text| number(text, 1..=255)?,
    "pkey" => pkey = |text| Some(number(text, 1..=0xffff)?),
    "path_mtu" => path_mtu = |text| {
        let mtu = number(text, 256..=4096).ok().and_then(Mtu::new);
        Some(mtu.ok_or("256, 512, 1024, 2048 or 4096")?)
    },
    "ack_timeout" => retries.ack_timeout = |text| number(text, 1..=31)?,
    "retry_count" => retries.count = |text| number(text, 0..=7)?,
    "rnr_retry" => retries.rnr_count = |text| number(text, 0..=7)?,
    "rnr_timer" => rnr_timer = |text| number(text, 0..=31)?,
    "read_depth" => read_depth = |text| Some(number(text, 0..=128)?).filter(|&depth| depth > 0),
    "spin_us" => spin_us = |text| number(text, 0..=1_000_000)?,
    "pool_size" => pool_size = |text| number(text, 0..=1 << 20)?,
    "pool_warm" => pool_warm = |text| number(text, 0..=1 << 20)?,
    "pool_idle_ms" => pool_idle_ms = |text| number(text, 1..=86_400_000)?,
    "ring_size" => ring_size = |text| number(text, 2..=1 << 30)?,
    "split_gets" => split_gets = |text| switch(text)?,
    "cautious_verbs" => cautious_verbs = |text| switch(text)?,
    "relaxed_ordering" => relaxed_ordering = |text| switch(text)?,
};

impl Config {
    /// The MTU that transfers use on a port whose own is `active`.
    pub fn mtu_on(&self, active: Mtu) -> Mtu {
        self.path_mtu.map_or(active, |mtu| mtu.min(active))
    }

    /// The settings' names.
    pub fn names() -> impl Iterator<Item = &'static str> {
        SETTERS.iter().map(|(name, _)| *name)
    }

    /// Changes one setting, or refuses and changes nothing.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let clean_name = name.trim().to_ascii_lowercase().replace('-', "_");
        let Some((name, set)) = SETTERS.iter().find(|(known, _)| *known == clean_name) else {
            let names = Self::names().collect::<Vec<_>>().join(", ");
            bail!(Arg, "there is no setting {name:?}; there are {names}");
        };
        set(self, value.trim())
            .map_err(|wanted| error!(Arg, "{name} must be {wanted}, not {value:?}"))
    }

    /// Sets `devices` from `rc_device_opts`' `dev_name`, in which `port` is the default port.
    pub(crate) fn set_devices(&mut self, names: &str) -> Result<()> {
        let devices = list(names, |name| port_name(name, self.port));
        self.devices =
            devices.map_err(|wanted| error!(Arg, "dev_name must be {wanted}, not {names:?}"))?;
        Ok(())
    }

    /// The defaults, as changed by each `RCGATE_NAME` variable that is set and not empty.
    pub fn from_environment() -> Result<Self> {
        Self::default().with_environment()
    }

    /// These settings, as changed by each `RCGATE_NAME` variable that is set and not empty.
    pub fn with_environment(mut self) -> Result<Self> {
        for name in Self::names() {
            let variable = format!("RCGATE_{}", name.to_ascii_uppercase());
            let value = env::var_os(&variable).unwrap_or_default();
            if !value.to_string_lossy().trim().is_empty() {
                self.set(name, &value.to_string_lossy())
                    .map_err(|failure| error!(Arg, "{variable}: {failure}"))?;
            }
        }
        Ok(self)
    }
}

fn number<T: TryFrom<u64>>(text: &str, range: RangeInclusive<u64>) -> Result<T, String> {
    let fitting = whole_number(text).filter(|value| range.contains(value));
    fitting
        .and_then(|value| value.try_into().ok())
        .ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

/// Any form that the manual prints: 8000000, 8,000,000, 0x6a or 2^30.
fn whole_number(text: &str) -> Option<u64> {
    if let Some(hex) = text.to_ascii_lowercase().strip_prefix("0x") {
        return u64::from_str_radix(hex, 16).ok();
    }
    if let Some(exponent) = text.strip_prefix("2^") {
        return 1u64.checked_shl(exponent.parse().ok()?);
    }
    // Only whole groups of three, so that a decimal comma or a list is not misread.
    let groups: Vec<_> = text.split([',', '_', ' ']).collect();
    let is_grouped =
        (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|it| it.len() == 3);
    if groups.len() == 1 || is_grouped { groups.concat().parse().ok() } else { None }
}

fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "on" | "yes" | "true" | "1" => Ok(true),
        "off" | "no" | "false" | "0" => Ok(false),
        _ => Err("on or off".into()),
    }
}

fn list<T>(text: &str, item: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let is_separator = |character: char| character == ',' || character.is_whitespace();
    text.split(is_separator).filter(|word| !word.is_empty()).map(item).collect()
}

fn port_name(text: &str, default_port: u8) -> Result<PortName, String> {
    // NCCL and UCX write `name:port`. After an @, a colon belongs to an IPv6 address.
    let separators: &[char] = if text.contains('@') { &['/'] } else { &['/', ':'] };
    let Some((device, port)) = text.split_once(separators) else {
        return Ok(PortName { device: text.into(), port: default_port });
    };
    let port = number(port, 1..=255).or(Err("a list such as \"mlx5_0, mlx5_1/2\""))?;
    Ok(PortName { device: device.into(), port })
}

fn token_wire(text: &str) -> Result<Option<TokenWire>, String> {
    match text.to_ascii_lowercase().as_str() {
        "v3" => Ok(Some(TokenWire::V3)),
        "dc" => Ok(Some(TokenWire::Dc)),
        "none" => Ok(None),
        _ => Err("\"v3, dc\", either one, or none".into()),
    }
}

/// Reads a list of networks or addresses, as the settings do.
pub fn parse_networks(text: &str) -> Result<Vec<IpNet>> {
    list(text, network).map_err(|wanted| error!(Arg, "the networks must be {wanted}, not {text:?}"))
}

fn network(text: &str) -> Result<IpNet, String> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.or(Err("a list such as \"10.1.0.0/16, fd00::/8\"".into()))
}
