//! Every device call of a session fails in turn. This is one test in a process of its own, so that
//! it can count the process's descriptors and threads.

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::sync::mpsc;

use rcgate::base::{Op, Result};
use rcgate::device::Kind;
use rcgate::memory::Range;
use rcgate::server::{Options, PrepareOptions};
use support::faulty::{Faults, Verb};
use support::rig::{ALICE, BOB, Flow, Rig, Setup, region};
use support::sweep::sweep;
use support::{eventually, server_device};

type Transfer = fn(&Rig) -> Result<()>;

fn get_from_a_region(rig: &Rig) -> Result<()> {
    let source = vec![Range::new(&region(&rig.engine, 5000)?, 0, 5000)?];
    rig.region.area().write(0, &[1; 5000])?;
    let options = PrepareOptions { source, ..PrepareOptions::default() };
    let flow = rig.begin_with((ALICE, Op::Get), (0, 5000), |it| rig.server.prepare(it, options))?;
    rig.server.finish_prepare(flow.id(), true)?;
    rig.complete(Flow { bytes: vec![0; 5000], ..flow })
}

/// READY comes first, so the server arms its queue and sleeps.
fn put_on_an_event_loop(rig: &Rig) -> Result<()> {
    let (mut flow, (done, result)) = (rig.publish_at(ALICE, Op::Put, 0, 5000)?, mpsc::channel());
    rig.server.start_ready(&flow.ready(), move |reply| {
        done.send(support::rig::collected(reply)).unwrap()
    })?;
    if flow.connect().is_err() {
        let _ = rig.server.cancel(flow.id(), ALICE);
    }
    rig.conclude(flow, result.recv().unwrap())
}

const GET: Transfer = |rig| rig.round_trip(ALICE, Op::Get, 5000);
const PUT: Transfer = |rig| rig.round_trip(ALICE, Op::Put, 5000);

/// Transfers, heals, and checks that service resumes with nothing lost.
fn scenario(faults: &Faults, on_client: bool, cautious: &str, transfer: Transfer) {
    let settings = &[("cautious_verbs", cautious), ("pool_warm", "0")];
    let options = Options { execute_ms: 2000, ..Options::default() };
    faults.pause();
    let mut setup = Setup { options, settings, client_settings: settings, ..Setup::default() };
    *if on_client { &mut setup.client_faults } else { &mut setup.faults } = faults.clone();
    let rig = setup.open();
    faults.resume();
    // A success with the wrong bytes would be a panic.
    let _ = transfer(&rig);
    faults.heal();
    eventually("poisoned objects and unreadable ports are retried", || {
        let engines = [&rig.engine, &rig.client_engine];
        engines
            .iter()
            .all(|engine| engine.adapters()[0].device.poisoned() == 0 && engine.rails()[0].is_up())
    });
    [Op::Get, Op::Put].into_iter().for_each(|op| rig.round_trip(BOB, op, 5000).unwrap());
    let stats = rig.server.stats();
    assert_eq!((stats.sessions, stats.staged_bytes), ([0; 5], 0));
    assert_eq!(stats.ended.iter().sum::<u64>(), rig.reasons().len() as u64);
}

/// Opening and closing, with a session of each kind left open. Destroys fail only once here: what
/// a closing device never lets go of is leaked on purpose, which the last case shows.
fn open_and_close(faults: &Faults) {
    let mut rule = faults.script().fails.take().unwrap();
    let mut destroy_has_failed = false;
    faults.fail(move |verb| match verb {
        Verb::Destroy(_) => rule(verb) && !std::mem::replace(&mut destroy_has_failed, true),
        _ => rule(verb),
    });
    let settings = &[("pool_warm", "0")];
    let (faults, client_faults) = (faults.clone(), faults.clone());
    let setup =
        Setup { faults, client_faults, settings, client_settings: settings, ..Setup::default() };
    if let Ok(rig) = setup.try_open() {
        let _open = [Op::Get, Op::Put].map(|op| rig.publish_at(ALICE, op, 0, 100));
        rig.server.shut_down();
    }
}

fn closing_a_device_that_destroys_nothing_keeps_its_memory_mapped() {
    let rig = Rig::new();
    let faults = rig.faults.clone();
    rig.publish(ALICE, Op::Put, 100);
    faults.fail(|verb| matches!(verb, Verb::Destroy(_)));
    drop(rig);
    assert_eq!(faults.live(Kind::Mr), 1);
    let staging = faults.script().live.values().find_map(|facts| facts.memory).unwrap();
    let mappings = fs::read_to_string("/proc/self/maps").unwrap();
    assert!(mappings.lines().any(|line| {
        let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        (start..end).contains(&staging.start())
    }));
}

fn descriptors_and_threads() -> [usize; 2] {
    ["/proc/self/fd", "/proc/self/task"].map(|folder| fs::read_dir(folder).unwrap().count())
}

#[test]
fn no_failed_call_causes_a_crash_a_hang_a_false_success_or_a_leak() {
    // Once first, so that what libibverbs opens for good is not counted.
    drop(Rig::new());
    let before = descriptors_and_threads();
    let mut cases = vec![(false, "off", GET), (false, "off", PUT)];
    // The guest is slow, and the rest differ from these only above the device interface.
    if server_device() == "soft" {
        cases.extend([
            (false, "on", GET),
            (false, "on", PUT),
            (true, "off", GET),
            (true, "on", GET),
        ]);
        cases.extend([
            (true, "off", PUT),
            (false, "off", get_from_a_region),
            (false, "off", put_on_an_event_loop),
        ]);
        assert!(sweep(open_and_close) > 30);
    }
    for (on_client, cautious, transfer) in cases {
        assert!(sweep(|faults| scenario(faults, on_client, cautious, transfer)) > 5);
    }
    eventually("all is given back", || {
        descriptors_and_threads().into_iter().zip(before).all(|(now, before)| now <= before)
    });
    closing_a_device_that_destroys_nothing_keeps_its_memory_mapped();
}
