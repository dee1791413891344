//! What an operator sees: the log, and the outcome that the gateway audits.

use rcgate::base::{LogSink, Mutex};

use crate::prelude::*;

type Lines = Arc<Mutex<Vec<String>>>;

/// Keeps only errors, as versitygw does.
fn errors() -> (LogSink, Lines) {
    let lines = Lines::default();
    let kept = lines.clone();
    let sink: LogSink = Arc::new(move |line| {
        if line.level == ::log::Level::Error {
            kept.lock().push(line.message.to_string());
        }
    });
    (sink, lines)
}

fn count(lines: &Lines, text: &str) -> usize {
    lines.lock().iter().filter(|line| line.contains(text)).count()
}

#[test]
fn the_first_sink_is_told_the_device_port_and_gid_once() {
    let engine = Faults::default().open(config(&server_device(), &[])).unwrap();
    let (server, (sink, lines)) = (Server::new(&engine, Options::default()), errors());
    server.set_log_sink(Some(sink.clone()));
    server.set_log_sink(Some(sink));
    let gid = engine.rails()[0].choose_gid(None).unwrap().entry;
    let wanted = format!("serving on {}/1 (GID {}, {})", server_device(), gid.index, gid.gid);
    assert_eq!((count(&lines, &wanted), lines.lock().len()), (1, 1));
}

#[test]
fn a_server_with_a_device_of_its_own_reports_that_devices_lines() {
    let faults = Faults::default();
    let engine = faults.open(config(&server_device(), &[])).unwrap();
    let (server, (sink, lines)) = (Server::owning(engine, Options::default()), errors());
    server.set_log_sink(Some(sink));
    faults.raise(&server_device(), rcgate::device::Event::Lost);
    eventually("it is back", || count(&lines, "is back in use") == 1);
    assert_eq!(count(&lines, "has failed or been removed"), 1);
}

#[test]
fn a_flood_of_refusals_is_bounded_and_hides_no_failed_transfer() {
    let options = Options { execute_ms: 20, ..Options::default() };
    let (rig, (sink, lines)) = (Setup { options, ..Setup::default() }.open(), errors());
    rig.engine.runtime.logger.set_sink(Some(sink));
    for _ in 0..200 {
        let request = Prepare { token: b"nonsense", ..unaddressed(ALICE, Put, 10) };
        rig.server.prepare(&request, PrepareOptions::default()).unwrap_err();
    }
    let flow = rig.publish(ALICE, Put, 10);
    rig.server.ready(&flow.ready()).unwrap_err();
    assert!((1..=20).contains(&count(&lines, "PREPARE refused")));
    assert_eq!(
        count(&lines, &format!("PUT {} failed: the transfer did not end", flow.reply.id)),
        1
    );
}

#[test]
fn a_shutdown_says_what_it_is_waiting_for() {
    let (rig, (sink, lines)) = (Rig::new(), errors());
    rig.server.set_log_sink(Some(sink));
    let id = rig.server.prepare(&unaddressed(ALICE, Get, 9), PrepareOptions::default()).unwrap().id;
    let lease = rig.server.borrow_staging(Some(id)).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| rig.server.shut_down());
        eventually("it says so", || count(&lines, &format!("{id} needs rc_finish_staging")) > 0);
        rig.server.finish_staging(lease.handle, None).unwrap();
    });
}

#[test]
fn the_outcome_is_that_of_the_last_ready() {
    let options = Options { execute_ms: 300, ..Options::default() };
    let settings = &[("ack_timeout", "8"), ("retry_count", "1")];
    let (rig, (sink, lines)) = (Setup { options, settings, ..Setup::default() }.open(), errors());
    rig.server.set_log_sink(Some(sink));
    let last = || rig.ended.lock().last().map(|end| (end.reason, end.outcome)).unwrap();

    let brief = PrepareOptions { prepare_ms: Some(1), ..PrepareOptions::default() };
    rig.server.prepare(&unaddressed(ALICE, Put, 10), brief).unwrap();
    eventually("it expires", || rig.reasons().len() == 1);
    assert_eq!(last(), (Reason::Expired, Outcome::NoFault));

    let unanswered = rig.publish(ALICE, Get, 10);
    assert_eq!(rig.server.ready(&unanswered.ready()), Ok(Final::Busy));
    assert_eq!(count(&lines, "GET"), 1);
    rig.server.cancel(unanswered.id(), ALICE).unwrap();
    assert_eq!(last(), (Reason::Cancelled, Outcome::Busy));

    let unwritten = rig.publish(ALICE, Put, 10);
    rig.server.ready(&unwritten.ready()).unwrap_err();
    assert_eq!(last(), (Reason::TimedOut, Outcome::TimedOut));

    rig.publish(ALICE, Put, 10);
    rig.server.shut_down();
    assert_eq!(last(), (Reason::ShutDown, Outcome::NoFault));
}
