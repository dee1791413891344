//! Cases that need a process of their own: the test program, run again for one test.

use std::io::{self, BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use rcgate::base::Qpn;
use rcgate::device::soft_frame::SHARDS;
use rcgate::device::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::mock::MockConnection;
use super::{assert_serves, soft_end};
use crate::rig::*;

const AS_CHILD: &str = "DEVICE_TEST_CHILD";

/// Runs the calling test again, with `note` in [`AS_CHILD`].
fn child(note: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    command.env(AS_CHILD, note).stdin(Stdio::piped()).stdout(Stdio::null());
    command
}

fn in_own_process(test: fn()) {
    match env::var(AS_CHILD) {
        Ok(_) => test(),
        Err(_) => assert!(child("alone").status().unwrap().success()),
    }
}

fn count(folder: &str) -> usize {
    fs::read_dir(format!("/proc/self/{folder}")).unwrap().count()
}

fn format_address(address: QpAddress) -> String {
    format!("{} {}", address.lid, address.qp.get())
}

fn parse_address(text: &str, neighbour: QpAddress) -> QpAddress {
    let (lid, qp) = text.trim().split_once(' ').unwrap();
    QpAddress { lid: lid.parse().unwrap(), qp: Qpn::new(qp.parse().unwrap()).unwrap(), ..neighbour }
}

#[test]
fn a_killed_peer_fails_the_work_that_waits_on_it() {
    let mut end = soft_end();
    if let Ok(parent) = env::var(AS_CHILD) {
        end.connect(parse_address(&parent, end.address), DEFAULTS);
        end.receive(1, &[]);
        eprintln!("{}", format_address(end.address));
        return io::stdin().read_exact(&mut [0]).unwrap_or(());
    }
    let mut peer = child(&format_address(end.address)).stderr(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(peer.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let retries = Retries { ack_timeout: 16, ..LONG_RETRIES };
    end.connect(parse_address(&line, end.address), ConnectOptions { retries, ..DEFAULTS });
    assert_eq!(end.run(SEND, &[]), WorkStatus::SUCCESS);
    end.qp.post_send(&[work(1, SEND, &[]), work(2, SEND, &[])]).unwrap();
    peer.kill().unwrap();
    peer.wait().unwrap();
    end.expect(1, WorkStatus::RETRIES_EXCEEDED);
    end.expect(2, WorkStatus::FLUSHED);
    assert_serves(end.device());
}

#[test]
fn queue_pairs_share_connections_and_closing_leaves_nothing() {
    in_own_process(|| {
        let before = (count("fd"), count("task"));
        let (near, far) = (open(SOFT), open(SOFT));
        let opened = count("fd");
        let ends: Vec<_> = (0..50)
            .map(|_| {
                let (mut client, mut server) =
                    join((Endpoint::new(&near), DEFAULTS), (Endpoint::new(&far), DEFAULTS));
                server.receive(1, &[]);
                assert_eq!(client.run(SEND, &[]), WorkStatus::SUCCESS);
                (client, server)
            })
            .collect();
        // Each connection joins a shard of each device, and has a descriptor at both ends.
        let each = 2 * SHARDS as usize;
        assert_eq!((count("fd"), count("task")), (opened + each, before.1 + each));
        drop((ends, near, far));
        assert_eq!(count("fd"), before.0);
        // A thread is listed for a moment after it has been joined.
        wait_for(|| (count("task") == before.1).then_some(()));
    });
}

#[test]
fn a_flood_of_connections_is_bounded_and_others_carry_on() {
    in_own_process(|| {
        // A device takes a quarter of the descriptors at most.
        let limit = Rlimit { current: Some(400), ..getrlimit(Resource::Nofile) };
        setrlimit(Resource::Nofile, limit).unwrap();
        let (mut client, mut server) = join((soft_end(), DEFAULTS), (soft_end(), DEFAULTS));
        let (before, address) = (count("fd"), server.address);
        let mut flood = Vec::new();
        for _ in 0..10 {
            server.receive(1, &[]);
            assert_eq!(client.run(SEND, &[]), WorkStatus::SUCCESS);
            flood.extend((0..25).map(|_| MockConnection::to(address)));
        }
        assert_serves(server.device());
        assert_eq!(flood[0].next(), None);
        assert!(count("fd") <= before + flood.len() + 100 + 1);
    });
}
