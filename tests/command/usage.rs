//! Help, bad arguments and awkward places to print to.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket};

use crate::run::*;

#[test]
fn it_says_what_it_is_and_does() {
    let version = assert_exits(0, &mut rcgate("--version")).out;
    assert_eq!(version, format!("rcgate {}\n", env!("CARGO_PKG_VERSION")));
    assert_contains(assert_exits(2, &mut rcgate("")).errors, "doctor");
    assert_contains(assert_exits(0, &mut rcgate("doctor --help")).out, "[default: \"4 GiB\"]");
}

#[test]
fn a_bad_argument_is_refused_with_its_cause() {
    for (command, option, value, cause) in [
        ("bench", "sizes", "4x", "\"4x\" is not a size"),
        ("bench", "sizes", "-1", "is not a size"),
        ("bench", "sizes", "99999999999T", "is not a size"),
        ("bench", "sizes", "0", "at least 1 byte"),
        ("bench", "sizes", " , ", "the list is empty"),
        ("bench", "sizes", "1,048,576", "leave them out of a number"),
        ("bench", "sizes", "512 4096", "put commas between"),
        ("bench", "ops", "gte", "there is no op \"gte\"; there are get, "),
        ("bench", "threads", "0", "from 1 to 256"),
        ("bench", "principals", "1,000", "in digits only"),
        ("bench", "seconds", "nan", "up to 600"),
        ("bench", "seconds", "1e99", "up to 600"),
        ("bench", "listen", "65536", "from 0 to 65535"),
        ("doctor", "peer", "127.0.0.1:80", "with no port"),
    ] {
        assert_contains(
            assert_exits(2, rcgate(command).arg(format!("--{option}={value}"))).errors,
            cause,
        );
    }
    assert_contains(
        assert_exits(2, &mut rcgate("bench --listen 0 --sizes 1")).errors,
        "cannot be used with",
    );
}

#[test]
fn a_run_that_cannot_work_is_refused_before_it_starts() {
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let deaf = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&deaf, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
    let deaf_address = SocketAddr::try_from(getsockname(&deaf).unwrap()).unwrap();
    for (arguments, cause) in [
        ("--sizes 1,1G+1".into(), "sizes run from 1 B to 1 GiB, not 1 GiB+1"),
        ("--sizes 1G --threads 5".into(), "needs 5 GiB in all, but --memory is 4 GiB"),
        ("--server-device soft/2".into(), "has no port 2"),
        (format!("--listen {}", taken.local_addr().unwrap()), "cannot listen on"),
        (format!("--connect {deaf_address}"), "is `rcgate bench --listen` running there?"),
    ] {
        let finished = assert_exits(1, &mut rcgate(&format!("bench --device soft {arguments}")));
        assert_contains(&finished.errors, cause);
        assert_eq!(finished.out, "");
    }
    let finished = assert_exits(1, rcgate("bench --device soft").env("RCGATE_SPIN_US", "lots"));
    assert_contains(finished.errors, "RCGATE_SPIN_US");
}

#[test]
fn a_closed_pipe_ends_it_quietly_and_a_full_disk_does_not() {
    for arguments in ["doctor --device soft", "doctor --device soft --json", "bench --device soft"]
    {
        let (_, closed) = io::pipe().unwrap();
        assert_eq!(assert_exits(141, rcgate(arguments).stdout(closed)).errors, "");
        let full = File::create("/dev/full").unwrap();
        assert_contains(
            assert_exits(1, rcgate(arguments).stdout(full)).errors,
            "cannot write to standard output",
        );
    }
}
