//! Settings as people type them.

use rcgate::engine::Config;

use crate::prelude::*;

fn with(name: &str, value: &str) -> String {
    let mut config = Config::default();
    config.set(name, value).unwrap();
    format!("{config:?}")
}

#[test]
fn case_spaces_and_padding_make_no_difference() {
    for (clean, typed) in [
        (("traffic_class", "106"), (" Traffic-Class ", " 0x6A\r\n")),
        (("service_level", "3"), ("SERVICE_LEVEL", "003")),
        (("ring_size", "4000000"), ("ring_size", "4,000,000")),
        (("ring_size", "1073741824"), ("ring_size", "2^30")),
        (("pool_idle_ms", "60000"), ("pool_idle_ms", "60 000")),
        (("split_gets", "on"), ("split_gets", "TRUE ")),
        (("devices", "a/1,b/2"), ("devices", " a  b:2, ")),
        (("peer_networks", "10.0.0.1/32,fd00::/8"), ("peer_networks", "10.0.0.1 , FD00::/8")),
    ] {
        assert_eq!(with(clean.0, clean.1), with(typed.0, typed.1));
        assert_ne!(with(clean.0, clean.1), format!("{:?}", Config::default()));
    }
}

#[test]
fn a_value_out_of_range_is_refused_by_name_and_changes_nothing() {
    let mut config = Config::default();
    for (name, value) in [
        ("traffic_class", "256"),
        ("service_level", "16"),
        ("hop_limit", "0"),
        ("pkey", "0x10000"),
        ("path_mtu", "1500"),
        ("retry_count", "8"),
        ("read_depth", "129"),
        ("gid_index", "-1"),
        ("gid", "10.0.0"),
        ("pool_size", "4294967296"),
        ("ring_size", "99999999999999999999999"),
        ("spin_us", "1.5"),
        ("spin_us", "1,5"),
        ("spin_us", ",500"),
        ("ring_size", "2^64"),
        ("split_gets", "maybe"),
        ("devices", "mlx5_0/0"),
        ("peer_networks", "10.0.0.0/33"),
    ] {
        refused(config.set(name, value), Status::Arg, &format!("{name} must be"));
    }
    refused(config.set("mtu", "1024"), Status::Arg, "path_mtu");
    assert_eq!(format!("{config:?}"), format!("{:?}", Config::default()));
}

#[test]
fn the_manual_describes_every_setting() {
    let manual = include_str!("../../docs/settings.md");
    Config::names().for_each(|name| assert!(manual.contains(&format!("`{name}`")), "{name}"));
}
