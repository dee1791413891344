//! A peer in another process, which is killed or stopped at each stage.

use std::env;
use std::process::{Child, Command, Stdio};

use rcgate::base::Status;
use rcgate::device::Driver;
use rcgate::engine::LinkQp;
use rcgate::link::*;
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

use crate::rig::*;
use crate::support::faulty::Faults;
use crate::support::{refused, server_device};

const ADDRESS: &str = "LINK_TEST_ADDRESS";

/// Connects, sends its region's descriptor, offers a large message, and holds whatever comes.
#[test]
#[ignore = "the other tests here start it, in a process of its own"]
fn peer() {
    let (host, address) = (Host::client(), env::var(ADDRESS).unwrap());
    let (link, region) = (host.connect(Some(&address), exposing()), host.region(1 << 20));
    host.opened();
    let mut header = Vec::new();
    link.expose(&region, Rights::ReadWrite).unwrap().encode(&mut header);
    let data = (0..10_000).map(|_| Buffer::Registered(whole(&region))).collect();
    link.send(Outgoing { header: &header, data, ..Outgoing::default() }, 0.into()).unwrap();
    let mut held = Vec::new();
    while !matches!(held.last(), Some(Event::Closed(_))) {
        held.push(host.next().1);
    }
}

struct Peer(Child);

impl Peer {
    fn start(address: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", "process::peer"]).env(ADDRESS, address);
        Self(command.stdout(Stdio::null()).spawn().unwrap())
    }

    fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.0);
        // Through libc, where the simulated card sees it.
        let through_libc = nix::sys::signal::Signal::try_from(signal.as_raw()).unwrap();
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid.as_raw_pid()), through_libc).unwrap();
        if signal == Signal::STOP {
            waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.0.wait().unwrap();
    }
}

fn watchful() -> LinkOptions {
    LinkOptions { peer_timeout_ms: 1000, connect_timeout_ms: 1000, ..LinkOptions::default() }
}

#[test]
fn a_peer_killed_before_it_is_open_leaves_nothing() {
    let host = Host::server();
    let (_listener, address) = host.listen(ListenerOptions::default());
    let (peer, applicant) = (Peer::start(&address), host.applicant());
    drop(peer);
    match applicant.accept(watchful(), host.queue.sink(), 0) {
        Ok(_link) => assert!(host.closed().is_err()),
        refusal => refused(refusal, Status::Stale, "hung up"),
    }

    let (peer, applicant) = (Peer::start(&address), host.applicant());
    peer.signal(Signal::STOP);
    let _link = applicant.accept(watchful(), host.queue.sink(), 0).unwrap();
    refused(host.closed(), Status::Wire, "connect_timeout_ms");
    host.assert_bare(0);
}

/// Starts work on a link to the peer, and says how many operations that is.
type Stage = fn(&Link, &Message, &[rcgate::memory::Range]) -> usize;

const IDLE: Stage = |_, _, _| 0;
const BUSY: Stage = |link, offer, local| {
    let remote = &link.import(offer.header()).unwrap();
    let batch = vec![Transfer { local, remote, offset: 0 }; 10_000];
    link.write(&batch, Some(1), 0.into()).unwrap();
    link.read(&batch, 1.into()).unwrap();
    offer
        .receive((0..10_000).map(|_| Buffer::Registered(local[0].clone())).collect(), 2.into())
        .unwrap();
    link.send(Outgoing { wants_reply: true, ..Outgoing::default() }, 3.into()).unwrap();
    link.send(owned(1, vec![0; 100], Mode::Rendezvous), 4.into()).unwrap();
    5
};
const CLOSING: Stage = |link, _, _| {
    link.close(30_000).unwrap();
    0
};

#[test]
fn a_peer_killed_or_stopped_once_open_is_found_while_another_link_carries_on() {
    let (near, host) = pair();
    let (_listener, address) = host.listen(ListenerOptions::default());
    let stages =
        [(IDLE, Signal::KILL), (BUSY, Signal::KILL), (CLOSING, Signal::KILL), (IDLE, Signal::STOP)];
    for (stage, signal) in stages {
        let (peer, mut region) = (Peer::start(&address), host.region(1 << 20));
        let link = host.accept(LinkOptions { connect_timeout_ms: 30_000, ..watchful() });
        host.opened();
        let offer = host.message();
        let operations = stage(&link, &offer, &[whole(&region)]);
        peer.signal(signal);
        (0..operations).for_each(|tag| refused(host.failed(tag as u64), Status::Wire, ""));
        refused(host.closed(), Status::Wire, "");
        region.deregister().unwrap();
        near.link.send(Outgoing::default(), 1.into()).unwrap();
        host.message();
        near.done(1);
    }
}

#[test]
fn a_peer_that_pauses_for_longer_than_the_devices_retries_keeps_its_link() {
    let hasty = [("ack_timeout", "12"), ("retry_count", "1")];
    let host = Host::open(&server_device(), &hasty, Default::default());
    let (_listener, address) = host.listen(ListenerOptions::default());
    let peer = Peer::start(&address);
    let link = host.accept(LinkOptions { connect_timeout_ms: 30_000, ..LinkOptions::default() });
    host.opened();
    let _offer = host.message();
    peer.signal(Signal::STOP);
    link.send(Outgoing::default(), 1.into()).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(700));
    peer.signal(Signal::CONT);
    host.done(1);
}

#[test]
fn a_nics_seven_retries_outlast_the_peer_timeout() {
    let faults = Faults::default();
    faults.script().edit_device = Some(|info| info.driver = Driver::Mlx5);
    let host = Host::open(&server_device(), &[("ack_timeout", "14")], faults);
    let adapter = &host.engine.rails()[0].adapter;
    for (silence_ms, exponent) in [(40, 14), (1000, 16), (10_000, 19), (u32::MAX, 31)] {
        let retries = LinkQp::retries(adapter, silence_ms);
        assert_eq!((retries.ack_timeout, retries.count), (exponent, 7));
    }
}

#[test]
fn a_cancel_that_cannot_drain_ends_the_link_after_its_grace() {
    let host = Host::open(&server_device(), &[("ack_timeout", "22")], Default::default());
    let (_listener, address) = host.listen(ListenerOptions::default());
    let (peer, region) = (Peer::start(&address), host.region(1 << 20));
    let link = host.accept(LinkOptions { grace_ms: Some(200), ..LinkOptions::default() });
    host.opened();
    let offer = host.message();
    let remote = &link.import(offer.header()).unwrap();
    drop(peer);
    link.read(&[Transfer { local: &[whole(&region)], remote, offset: 0 }], within(20, 1)).unwrap();
    refused(host.failed(1), Status::Wire, "deadline");
    refused(host.closed(), Status::Wire, "grace_ms");
}
