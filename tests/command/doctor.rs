//! `rcgate doctor`.

use std::{env, fs, process};

use rcgate::device::hardware_names;
use serde_json::Value;

use crate::run::*;
use crate::support::{client_device, server_device};

fn doctor(code: i32, arguments: &str, variables: &[(&str, &str)]) -> Value {
    let mut command = rcgate(&format!("doctor --json --device {} {arguments}", server_device()));
    assert_exits(code, command.envs(variables.iter().copied())).json()
}

/// The checks of this name and status, as text. Each problem must have a remedy.
#[track_caller]
fn found(report: &Value, name: &str, status: &str) -> String {
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.iter().all(|it| (it["status"] == "ok") == it["remedy"].is_null()), "{report:#}");
    assert_eq!(report["ok"], checks.iter().all(|it| it["status"] != "failure"));
    let wanted = checks.iter().filter(|it| it["name"] == name && it["status"] == status);
    let text: String = wanted.map(|it| format!("{} {}\n", it["detail"], it["remedy"])).collect();
    assert!(!text.is_empty(), "no {name} check is {status}: {report:#}");
    text
}

fn gid_of(device: &str) -> String {
    let report = assert_exits(0, &mut rcgate(&format!("doctor --json --device {device}"))).json();
    report["choice"]["gid"].as_str().unwrap().into()
}

#[test]
fn a_working_device_passes_every_check() {
    let report = doctor(0, "", &[]);
    for name in ["settings", "port", "gid", "memlock", "fork", "loopback"] {
        found(&report, name, "ok");
    }
    assert_contains(
        found(&report, "seal", "ok"),
        "access flags: a write after READY got IBV_WC_REM_",
    );
    let ports = report["ports"].as_array().unwrap();
    let used = Vec::from_iter(ports.iter().filter(|port| port["in_use"] == true));
    assert_eq!(Vec::from_iter(used.iter().map(|port| &port["device"])), [&server_device()]);
    let (gids, choice) = (used[0]["gids"].as_array().unwrap(), &report["choice"]);
    assert!(gids.iter().any(|it| it["index"] == choice["gid_index"] && it["gid"] == choice["gid"]));
}

#[test]
fn the_text_lists_gids_and_ends_with_the_verdict() {
    let mut command = rcgate(&format!("doctor --device {}", server_device()));
    let finished = assert_exits(0, command.env("RCGATE_TOKEN_WIRES", "dc"));
    assert_contains(&finished.out, &format!("{}/1: active, Ethernet, MTU ", server_device()));
    assert_contains(&finished.out, "  GID 0 ");
    assert!(finished.out.ends_with("\nTransfers work.\n"), "{finished:?}");
}

#[test]
fn each_token_wire_is_tried_or_its_decline_is_explained() {
    let (report, none) = (doctor(0, "", &[]), doctor(0, "", &[("RCGATE_TOKEN_WIRES", "none")]));
    for wire in ["v3", "dc"] {
        let (status, saying) = match lacking_wire().filter(|lacking| *lacking == wire) {
            Some("dc") => ("ok", "not an mlx5"),
            Some(_) => ("warning", "rdma_ucm"),
            None => ("ok", "tokens: a GET and a PUT of 64 KiB+1 moved the right bytes"),
        };
        assert_contains(found(&report, wire, status), saying);
        assert_contains(found(&none, wire, "ok"), "is not in token_wires");
    }
}

#[test]
fn the_cautious_seal_holds_too() {
    let report = doctor(0, "", &[("RCGATE_CAUTIOUS_VERBS", " On ")]);
    assert_contains(found(&report, "seal", "ok"), "by deregistering");
}

#[test]
fn a_peer_gets_the_gid_on_its_network_unless_it_is_barred() {
    let peer = gid_of(&client_device());
    let allowed = doctor(0, &format!("--peer ::FFFF:{peer}"), &[("RCGATE_PEER_NETWORKS", &peer)]);
    assert_eq!(allowed["choice"]["reason"], "it is on the peer's network");
    let barred = doctor(1, &format!("--peer {peer}"), &[("RCGATE_PEER_NETWORKS", "127.9.0.0/16")]);
    assert_contains(found(&barred, "gid", "failure"), "not in peer_networks");
    found(&barred, "loopback", "ok");

    let stays_on_loopback = peer.starts_with("127.");
    let mut on_soft = rcgate(&format!("doctor --device soft --peer {peer}"));
    let remedied =
        assert_exits((!stays_on_loopback).into(), &mut on_soft).out.contains("soft@ADDRESS");
    assert_eq!(remedied, !stays_on_loopback);
}

#[test]
fn a_peer_of_another_family_cannot_be_reached() {
    assert_contains(found(&doctor(1, "--peer [::1]", &[]), "gid", "failure"), "can reach ::1");
}

#[test]
fn every_bad_setting_is_named_and_the_rest_is_still_checked() {
    let variables = [
        ("RCGATE_HOP_LIMIT", "0"),
        ("RCGATE_PATH_MTU", "1500"),
        ("RCGATE_TRAFIC_CLASS", "106"),
        ("RCGATE_DEVICE", "mlx5_0"),
        ("rcgate_spin_us", "5"),
        ("RCGATE_LOG", "verbose"),
    ];
    let report = doctor(1, "", &variables);
    for name in ["RCGATE_HOP_LIMIT", "RCGATE_PATH_MTU"] {
        assert_contains(found(&report, "settings", "failure"), name);
    }
    for hint in ["to RCGATE_TRAFFIC_CLASS", "to RCGATE_DEVICES", "to RCGATE_SPIN_US", "verbose"] {
        assert_contains(found(&report, "settings", "warning"), hint);
    }
    found(&report, "seal", "ok");
}

#[test]
fn a_log_level_is_judged_as_the_library_reads_it() {
    for (level, warns) in [(" Warning", false), ("off", false), ("rcgate=debug", true)] {
        let finished = assert_exits(0, rcgate("doctor --device soft").env("RCGATE_LOG", level));
        assert_eq!(finished.out.contains("names no level"), warns, "{level}");
    }
}

#[test]
fn a_misspelt_name_is_only_a_warning_and_stays_text() {
    let mut command = rcgate("doctor --device soft");
    let finished = assert_exits(0, command.env("RCGATE_\x1b[2J\nok", "1"));
    assert_contains(&finished.out, r"RCGATE_\u{1b}[2J\nok is not a setting");
    assert_contains(&finished.out, "Transfers work, but see the warnings.");
}

#[test]
fn a_missing_library_is_told_from_a_missing_device() {
    let folder = env::temp_dir().join(format!("rcgate-doctor-{}", process::id()));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("libibverbs.so.1"), "").unwrap();
    let report = assert_exits(1, rcgate("doctor --json").env("LD_LIBRARY_PATH", &folder)).json();
    assert_exits(0, rcgate("doctor --device soft").env("LD_LIBRARY_PATH", &folder));
    fs::remove_dir_all(folder).unwrap();
    assert_contains(found(&report, "device", "failure"), "install libibverbs1");

    let report = assert_exits(1, &mut rcgate("doctor --json --device absent")).json();
    let cause = if hardware_names().is_ok() { "is named" } else { "no RDMA device was found" };
    assert_contains(found(&report, "device", "failure"), cause);
}

#[test]
fn a_low_locked_memory_limit_is_set_against_the_need() {
    let limited = |limit: &str, arguments: &str| {
        // Root would otherwise have the capability that lifts the limit.
        let is_root = rustix::process::geteuid().is_root();
        let plain = if is_root { "setpriv --bounding-set -ipc_lock" } else { "" };
        let script = format!("ulimit -l {limit}; exec {plain} \"$0\" doctor --json {arguments}");
        let output = without_settings("bash").args(["-c", &script, RCGATE]).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    let warning = found(&limited("64", "--device absent --staging 1g"), "memlock", "warning");
    assert_contains(&warning, "the limit is 64 KiB");
    assert_contains(&warning, "1 GiB of staging needs 1");
    assert_contains(&warning, "ulimit -l");

    let report = limited("64", &format!("--device {}", server_device()));
    match server_device().as_str() {
        "soft" => assert_contains(found(&report, "memlock", "ok"), "pins no memory"),
        // The simulated card pins nothing, so it has no such limit.
        _ if std::env::var_os("CONNECTX_FABRIC").is_some() => {
            _ = found(&report, "memlock", "warning")
        }
        _ => assert_contains(found(&report, "loopback", "failure"), "locked-memory limit is 65536"),
    }
}
