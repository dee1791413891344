//! `rcgate bench`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::run::*;
use crate::support::{client_device, server_device};

fn on_one_host(arguments: &str) -> std::process::Command {
    let (client, server) = (client_device(), server_device());
    rcgate(&format!("bench --device {client} --server-device {server} --seconds 0.02 {arguments}"))
}

fn against(listener: &BenchServer, arguments: &str) -> std::process::Command {
    let (client, port) = (client_device(), listener.address.port());
    rcgate(&format!("bench --device {client} --connect {port} {arguments}"))
}

fn rows(results: &Value) -> &[Value] {
    results["rows"].as_array().unwrap()
}

#[test]
fn every_op_is_timed_and_its_figures_agree() {
    let arguments = "--ops all --sizes 1,16k+1 --threads 2 --principals 3 --batch 5 --json";
    // Just what the largest row needs, so that any row which kept its memory would fail the next.
    let results = assert_exits(0, on_one_host(arguments).arg("--memory=160k+10")).json();
    assert_eq!(results["server_devices"], format!("{}/1", server_device()));
    let help = assert_exits(0, &mut rcgate("bench --help")).out;
    let listed =
        help.split("Ops:\n").nth(1).unwrap().lines().map_while(|it| it.split_whitespace().next());
    let ops = Vec::from_iter(listed.filter(|op| !op.starts_with(lacking_wire().unwrap_or(" "))));
    assert!(ops.contains(&"get") && ops.contains(&"put"));
    assert_eq!(rows(&results).len(), 2 * ops.len());
    let wanted = [1, 16385].into_iter().flat_map(|size| ops.iter().map(move |&op| (op, size)));
    for (row, (op, size)) in rows(&results).iter().zip(wanted) {
        assert!(row["op"] == op && row["size"] == size, "{row}");
        let figure = |name: &str| row[name].as_f64().unwrap();
        let objects = figure("operations") * figure("batch");
        assert!(figure("operations") >= 2.0, "each thread takes a step: {row}");
        assert!((figure("objects_per_second") * figure("seconds") / objects - 1.0).abs() < 1e-6);
        let bytes = figure("bytes_per_second") * figure("seconds");
        assert!((bytes / (objects * figure("size")) - 1.0).abs() < 1e-6, "{row}");
        let latencies = ["p50", "p90", "p99", "max"].map(|it| row["latency_us"][it].as_f64());
        assert!(latencies[0] > Some(0.0) && latencies.is_sorted(), "{row}");
    }
}

#[test]
fn sizes_and_ops_are_read_as_people_type_them() {
    let mut command = on_one_host("--sizes 4KB");
    command.args(["--sizes", " 4 kib, 0.5K ,1k + 1,", "--ops", " TCP_trip "]);
    let table = assert_exits(0, &mut command).out;
    let rows = table.lines().filter_map(|line| line.strip_prefix("tcp-trip "));
    let sizes = rows.map(|row| Vec::from_iter(row.split_whitespace().take(2)).join(" "));
    assert_eq!(Vec::from_iter(sizes), ["4 KiB", "4 KiB", "512 B", "1 KiB+1"]);
}

#[test]
fn a_row_that_the_server_refuses_costs_no_other_row() {
    let listener = BenchServer::start(&format!("--device {} --memory 64k", server_device()));
    assert!(listener.address.ip().is_loopback());
    let finished =
        assert_exits(1, &mut against(&listener, "--sizes 64k,65k,64k --seconds 0.02 --json"));
    let results = finished.json();
    assert_eq!(Vec::from_iter(rows(&results).iter().map(|row| &row["size"])), [65536; 4]);
    assert_contains(
        &results["failures"][0],
        "get of 65 KiB: the server says: the objects need more than",
    );
    assert_contains(&finished.errors, "put of 65 KiB: the server says: max_");
}

#[test]
fn a_link_that_the_server_cannot_open_is_explained() {
    let mut command = on_one_host("--ops write --sizes 1");
    let finished = assert_exits(1, command.env("RCGATE_PEER_NETWORKS", "127.9.0.0/16"));
    assert_contains(&finished.errors, "the server says: ");
    assert_contains(&finished.errors, "not in peer_networks");
}

/// Starts a long run, and returns once it has printed its headings.
fn start_long_run(listener: &BenchServer) -> std::process::Child {
    let mut command = against(listener, "--sizes 4k --ops put --threads 2 --seconds 600");
    let mut client = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().starts_with("op ")));
    // So that it is usually in the middle of a session. The test holds wherever it is.
    std::thread::sleep(std::time::Duration::from_millis(300));
    client
}

#[test]
fn either_end_outlives_the_other() {
    let listener = BenchServer::start(&format!("--device {}", server_device()));
    let mut client = start_long_run(&listener);
    client.kill().and_then(|()| client.wait()).unwrap();
    assert_exits(0, &mut against(&listener, "--sizes 4k --seconds 0.02"));

    let client = start_long_run(&listener);
    drop(listener);
    let output = client.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains(String::from_utf8_lossy(&output.stderr), "rcgate: put of 4 KiB: ");
}

#[test]
fn a_declined_wire_is_left_out_of_all_but_fails_when_it_is_named() {
    let wire = if lacking_wire() == Some("dc") { "v3" } else { "dc" };
    let run = |code, ops: &str| {
        let mut command = on_one_host(&format!("--sizes 1 --batch 1 --json --ops {ops}"));
        assert_exits(code, command.env("RCGATE_TOKEN_WIRES", "none"))
    };
    let all = run(0, "all");
    assert_contains(&all.errors, &format!("{wire}-put of 1 B is left out: the server says: "));
    assert!(rows(&all.json()).iter().all(|row| !row["op"].as_str().unwrap().starts_with(wire)));
    assert_contains(&run(1, &format!("{wire}-get")).json()["failures"][0], "not in token_wires");
}
