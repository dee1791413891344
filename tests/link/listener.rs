//! Opening links: hellos, refusals, limits, and peers that do not behave.

use std::io::{Read, Write};
use std::net::TcpStream;

use rcgate::base::{Result, Status};
use rcgate::device::Kind;
use rcgate::link::wire::Greeting;
use rcgate::link::*;

use crate::rig::*;
use crate::support::faulty::Verb;
use crate::support::{eventually, pattern, refused};

/// What a listener answers to these bytes, before it hangs up.
fn answer_to(stream: &mut TcpStream, bytes: &[u8]) -> Result<()> {
    stream.write_all(bytes).unwrap();
    let mut answer = vec![0; Greeting::MAX_BYTES];
    let count = stream.read(&mut answer).unwrap();
    match Greeting::parse(&answer[..count]).unwrap() {
        Greeting::Refusal(refusal) => Err(refusal.error),
        _ => Ok(()),
    }
}

fn carries_on(near: &End, far: &Host) {
    near.link.send(Outgoing::default(), 1.into()).unwrap();
    far.message();
    near.done(1);
}

#[test]
fn blobs_open_a_link_over_any_channel_and_each_works_once() {
    let (near, far) = (Host::client(), Host::server());
    let listener =
        Listener::new(&far.engine, None, ListenerOptions::default(), far.queue.sink(), 0).unwrap();
    let (link, hello) = (near.connect(None, LinkOptions::default()), near.greeting());
    let (other, _) = (near.connect(None, LinkOptions::default()), near.greeting());
    listener.take_hello(&hello, 5).unwrap();
    refused(listener.take_hello(&hello, 5), Status::Double, "second hello");
    let _accepted = far.accept(LinkOptions::default());
    let (5, Event::Greeting(welcome)) = far.next() else { panic!("no welcome came") };
    refused(link.send(Outgoing::default(), 1.into()), Status::State, "not open");
    refused(listener.take_hello(&welcome, 5), Status::Arg, "must be a hello");
    refused(link.take_answer(&hello), Status::Arg, "hello");
    refused(link.take_answer(&welcome[1..]), Status::Arg, "not an rcgate greeting");
    refused(other.take_answer(&welcome), Status::Arg, "another link");
    link.take_answer(&welcome).unwrap();
    refused(link.take_answer(&welcome), Status::Double, "answered");
    near.opened();
    far.opened();
    refused(listener.take_hello(&hello, 5), Status::Double, "second hello");
    drop(other);
    refused(near.closed(), Status::Stale, "aborted");
    carries_on(&End { link, host: near }, &far);
}

#[test]
fn the_application_judges_credentials_before_anything_is_spent() {
    let (near, far) = (Host::client(), Host::server());
    let (listener, address) = far.listen(ListenerOptions::default());
    assert!(listener.address().unwrap().ip().is_loopback());
    let with = |len| LinkOptions { credentials: pattern(len, 1), ..LinkOptions::default() };
    refused(
        Link::connect(&near.engine, None, with(8193), near.queue.sink(), 0),
        Status::Arg,
        "8192",
    );
    let _link = near.connect(Some(&format!(" {address} ")), with(8192));
    let applicant = far.applicant();
    assert!(applicant.credentials() == pattern(8192, 1));
    applicant.refuse("bad key\nadmin logged in").unwrap();
    refused(
        applicant.accept(LinkOptions::default(), far.queue.sink(), 0),
        Status::Double,
        "already",
    );
    refused(near.closed(), Status::Session, r"bad key\nadmin");
    for kind in [Kind::Qp, Kind::Cq, Kind::Mr] {
        assert_eq!(far.faults.count(Verb::Create(kind)), 0);
    }
    near.assert_bare(0);
}

#[test]
fn connecting_fails_clearly() {
    let (near, far) = (Host::client(), Host::server());
    let hasty = LinkOptions { connect_timeout_ms: 300, ..LinkOptions::default() };
    let (listener, address) = far.listen(ListenerOptions::default());
    let _unanswered = near.connect(Some(&address), hasty);
    refused(near.closed(), Status::Wire, "connect_timeout_ms");
    drop(listener);
    for (address, status, naming) in
        [(&*address, Status::Wire, "refused"), ("nonsense", Status::Arg, "HOST:PORT")]
    {
        let _link = near.connect(Some(address), LinkOptions::default());
        refused(near.closed(), status, naming);
    }
    near.assert_bare(0);
}

#[test]
fn a_peer_that_is_welcomed_and_never_speaks_is_given_up() {
    let (near, far) = (Host::client(), Host::server());
    let (listener, _) = far.listen(ListenerOptions::default());
    let _link = near.connect(None, LinkOptions::default());
    listener.take_hello(&near.greeting(), 0).unwrap();
    let _accepted = far.accept(LinkOptions { connect_timeout_ms: 1000, ..LinkOptions::default() });
    far.greeting();
    refused(far.closed(), Status::Wire, "connect_timeout_ms");
    far.assert_bare(0);
}

#[test]
fn silence_garbage_and_a_second_hello_are_turned_away_while_a_link_carries_on() {
    let (near, far) = pair();
    let within = |connect_timeout_ms| ListenerOptions { connect_timeout_ms, ..Default::default() };
    let ((_listener, address), (_hasty, hasty_address)) =
        (far.listen(within(30_000)), far.listen(within(200)));
    let (_link, hello) = (near.connect(None, LinkOptions::default()), near.greeting());
    let visit = |bytes: &[u8]| answer_to(&mut TcpStream::connect(&address).unwrap(), bytes);
    refused(visit(b"GET / HT"), Status::Arg, "not an rcgate greeting");
    refused(visit(b"rcgL\x01\x01\xff\xff"), Status::Arg, "the limit is");
    refused(
        visit(&[b"rcgL\x01", &hello[5..]].concat()),
        Status::Arg,
        "version 1, that of rcgate 0.1",
    );
    for start in [&hello[..20], b""] {
        let answer = answer_to(&mut TcpStream::connect(&hasty_address).unwrap(), start);
        refused(answer, Status::Wire, "connect_timeout_ms");
    }

    let mut stream = TcpStream::connect(&address).unwrap();
    stream.write_all(&hello).unwrap();
    let applicant = far.applicant();
    refused(answer_to(&mut stream, &hello), Status::Double, "second hello");
    refused(
        applicant.accept(LinkOptions::default(), far.queue.sink(), 0),
        Status::Stale,
        "second hello",
    );
    carries_on(&near, &far);
}

#[test]
fn a_flood_of_silent_connections_keeps_nobody_out() {
    let (near, far) = pair();
    let (_listener, address) =
        far.listen(ListenerOptions { max_pending: 8, ..ListenerOptions::default() });
    let mut flood: Vec<_> = (0..200).map(|_| TcpStream::connect(&address).unwrap()).collect();
    refused(answer_to(&mut flood[191], b""), Status::Limit, "max_pending");
    carries_on(&near, &far);
    let _links =
        (near.connect(Some(&address), LinkOptions::default()), far.accept(LinkOptions::default()));
    near.opened();
    far.opened();
}

#[test]
fn pending_and_open_links_are_limited() {
    let (near, far) = (Host::client(), Host::server());
    let (listener, address) =
        far.listen(ListenerOptions { max_pending: 2, max_links: 1, ..ListenerOptions::default() });
    let connect = || near.connect(Some(&address), LinkOptions::default());
    let accept =
        |applicant: &Applicant| applicant.accept(LinkOptions::default(), far.queue.sink(), 0);
    let (_links, applicants) = ([connect(), connect()], [far.applicant(), far.applicant()]);
    let hasty = LinkOptions { connect_timeout_ms: 700, ..LinkOptions::default() };
    let _third = near.connect(Some(&address), hasty);
    refused(near.closed(), Status::Limit, "max_pending is 2");
    let first = accept(&applicants[0]).unwrap();
    refused(accept(&applicants[1]), Status::Limit, "max_links is 1");
    near.opened();
    far.opened();
    let _fourth = connect();
    refused(near.closed(), Status::Limit, "max_links is 1");
    first.close(30_000).unwrap();
    assert_eq!((near.closed(), far.closed()), (Ok(()), Ok(())));
    let _second = accept(&applicants[1]).unwrap();
    near.opened();
    let ListenerStats { applicants, accepted, refused, deferred, failed, pending, links } =
        listener.stats();
    assert_eq!([applicants, accepted, refused, pending, links], [2, 2, 0, 0, 1]);
    assert!(deferred > 0 && failed > 0);
}

#[test]
fn a_burst_of_more_hellos_than_may_be_pending_all_open() {
    let (near, far) = (Host::client(), Host::server());
    let (listener, address) =
        far.listen(ListenerOptions { max_pending: 2, ..ListenerOptions::default() });
    let patient = || LinkOptions { connect_timeout_ms: 30_000, ..LinkOptions::default() };
    let links: Vec<_> = (0..10).map(|_| near.connect(Some(&address), patient())).collect();
    eventually("some are told to come back", || listener.stats().deferred > 0);
    let mut accepted = Vec::new();
    while accepted.len() < links.len() {
        if let Event::Applicant(applicant) = far.next().1 {
            accepted.push(applicant.accept(patient(), far.queue.sink(), 0).unwrap());
        }
    }
    links.iter().for_each(|_| _ = near.opened());
}

#[test]
fn a_hello_that_got_in_after_a_wait_does_not_blame_max_pending_for_its_timeout() {
    let (near, far) = (Host::client(), Host::server());
    let (listener, address) = far.listen(ListenerOptions { max_pending: 1, ..Default::default() });
    let other = Host::client();
    let (_first, in_the_way) = (other.connect(Some(&address), Default::default()), far.applicant());
    let options = LinkOptions { connect_timeout_ms: 3000, ..LinkOptions::default() };
    let _second = near.connect(Some(&address), options);
    eventually("it is told to come back", || listener.stats().deferred > 0);
    drop(in_the_way);
    let _unanswered = far.applicant();
    refused(near.closed(), Status::Wire, "not answered");
}

#[test]
fn a_bad_hello_is_logged_and_a_health_check_is_not() {
    let host = Host::server();
    let lines = host.capture_log();
    let (listener, address) = host.listen(ListenerOptions::default());
    drop(TcpStream::connect(&address).unwrap());
    answer_to(&mut TcpStream::connect(&address).unwrap(), b"GET / HT").unwrap_err();
    assert_eq!(listener.stats().failed, 1);
    assert!(matches!(&lines.lock()[..], [line] if line.ends_with("not an rcgate greeting")));
}

#[test]
fn an_address_with_no_port_is_refused() {
    let host = Host::server();
    let listen =
        |at| Listener::new(&host.engine, Some(at), Default::default(), host.queue.sink(), 0);
    for address in ["::1", " :: ", "fe80::1%lo", "::1:80", "127.0.0.1"] {
        refused(listen(address), Status::Arg, "has no port");
    }
    assert!(listen(":0").unwrap().address().unwrap().ip().is_loopback());
}

#[test]
fn one_queue_serves_more_busy_links_than_it_polls() {
    let (near, far) = (Host::client(), Host::server());
    let links: Vec<_> = (0..12).map(|_| join((&near, &far), Default::default())).collect();
    for round in 0..5 {
        links.iter().for_each(|(link, _)| link.send(Outgoing::default(), round.into()).unwrap());
        links.iter().for_each(|_| drop((far.message(), near.done(round))));
    }
}
