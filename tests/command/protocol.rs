//! The control protocol of `rcgate bench`, against peers that get it wrong.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;

use crate::run::*;

const GREETING: &[u8] = b"rcgate bench\x01\0\0\0";

fn framed(json: &str) -> Vec<u8> {
    [&(json.len() as u32).to_le_bytes(), json.as_bytes()].concat()
}

/// Sends `bytes`, and gives all that comes back.
fn exchange(mut stream: TcpStream, bytes: &[u8]) -> String {
    let mut heard = Vec::new();
    stream.write_all(bytes).unwrap();
    let _ = stream.shutdown(Shutdown::Write).and_then(|()| stream.read_to_end(&mut heard));
    String::from_utf8_lossy(&heard).into()
}

/// What a client says of a server that sends these bytes on each of its connections in turn.
fn client_against(scripts: &[Vec<u8>]) -> String {
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = server.local_addr().unwrap();
    let arguments = format!("bench --device soft --ops tcp-trip --sizes 1 --connect {address}");
    let mut client = rcgate(&arguments);
    let scripts = scripts.to_vec();
    thread::spawn(move || {
        scripts.iter().for_each(|it| _ = exchange(server.accept().unwrap().0, it))
    });
    assert_exits(1, client.arg("--seconds=1e-9")).errors
}

#[test]
fn the_server_refuses_bad_requests_by_name_and_carries_on() {
    let listener = BenchServer::start("--device soft");
    let job = |op: &str, size: u64, batch: u32| {
        framed(&format!(r#"{{"op":"{op}","size":{size},"batch":{batch}}}"#))
    };
    let early_ready = framed(r#"{"Ready":{"qpn":1,"wants_checksum":false}}"#);
    for (request, cause) in [
        (u32::MAX.to_le_bytes().to_vec(), "the most is 65536"),
        (framed("{"), "malformed"),
        (framed(&"[".repeat(60_000)), "malformed"),
        (job("get", 0, 1), "sizes run from 1 B"),
        (job("put", u64::MAX, 1), "sizes run from 1 B"),
        (job("get", 1, u32::MAX), "batches run from 1"),
        (job("get", 1, 1)[..9].to_vec(), "closed the connection"),
        ([job("put", 1, 1), early_ready].concat(), "READY came before PREPARE"),
        ([job("tcp-trip", 1, 1), vec![9]].concat(), "9 is not a request"),
    ] {
        let stream = TcpStream::connect(listener.address).unwrap();
        assert_contains(exchange(stream, &[GREETING, &request].concat()), cause);
    }
    let stranger = TcpStream::connect(listener.address).unwrap();
    assert_eq!(exchange(stranger, b"GET / HTTP/1.1\r\n").as_bytes(), GREETING);

    let _silent = TcpStream::connect(listener.address).unwrap();
    let address = format!("localhost:{}", listener.address.port());
    assert_exits(
        0,
        &mut rcgate(&format!("bench --device soft --seconds 0.01 --connect {address}")),
    );
}

#[test]
fn the_client_names_what_is_wrong_with_a_server() {
    let refusal = framed(r#"{"Err":"a\u001b[2J"}"#);
    for (script, cause) in [
        (b"HTTP/1.1 400 Bad Request\r\n".to_vec(), "is not `rcgate bench`"),
        (b"rcgate bench\x02\0\0\0".to_vec(), "speaks version 2 and we speak 1"),
        (Vec::new(), "no greeting came"),
        ([GREETING, &[0xff; 4]].concat(), "the most is 65536"),
        ([GREETING, &refusal].concat(), r"the server says: a\u{1b}[2J"),
    ] {
        assert_contains(client_against(&[script]), cause);
    }
}

#[test]
fn wrong_bytes_fail_the_row() {
    let welcome = [GREETING, &framed(r#"{"Ok":{"devices":"d","gid":"127.0.0.1"}}"#)].concat();
    // One answer each for the first step, the warm-up, the timed step and the verified one.
    let row = [welcome.clone(), framed(r#"{"Ok":null}"#), vec![2; 4], framed(r#"{"Ok":7}"#)];
    assert_contains(client_against(&[welcome, row.concat()]), "are not the bytes that were sent");
}
