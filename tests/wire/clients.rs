//! Clients with the habits of those that exist. Each writes its own headers and drives its own
//! queue pair, so that none of our client's code is involved.

use std::thread;
use std::time::Duration;

use rcgate::base::Rkey;
use rcgate::device::{Opcode, Remote, SendOp, WorkStatus};
use rcgate::wire::Token;

use crate::gateway::Gateway;
use crate::message::Message;
use crate::rig::{ALL, Buffer, ConnectOptions, DEFAULTS, Endpoint, QpAddress, pattern};

/// Several packets, and a ragged last one.
const SIZE: usize = 20_001;
const COOKIE: u32 = 0x00c0_ffee;
const PAUSE: Duration = Duration::from_millis(100);

/// A client that has had the reply to its PREPARE.
struct Client<'a> {
    gateway: &'a Gateway,
    end: Endpoint,
    buffer: Buffer,
    psn: u32,
    reply: Message,
    ready: Message,
}

impl<'a> Client<'a> {
    /// `habit` changes the PREPARE.
    fn prepare(gateway: &'a Gateway, op: &str, habit: impl FnOnce(Message) -> Message) -> Self {
        let end = Endpoint::client();
        let fill = if op == "PUT" { Buffer::patterned } else { Buffer::blank };
        let buffer = fill(&end.pd, SIZE, ALL);
        let (QpAddress { gid, lid, qp }, Remote { addr, rkey }) =
            (end.address, buffer.mr.remote(0));
        let token = Token { qpn: Some(qp), gid, rkey, addr, len: SIZE as u64, port: 1, lid };
        let request = habit(Message::new(&[
            ("token", &token.to_string()),
            ("psn", "abcdef"),
            ("cookie", &format!("{COOKIE:08x}")),
            ("op", op),
            ("target", "/bucket/key"),
            ("size", &SIZE.to_string()),
            ("offset", "0"),
        ]));
        let reply = gateway.prepare(&request);
        let ready = Message::new(&[
            ("session", reply.get("session")),
            ("cookie", request.get("cookie")),
            ("qpn", &format!("{:x}", qp.get())),
            ("mr-addr", &format!("{addr:x}")),
            ("mr-rkey", &format!("{:x}", rkey.0)),
        ]);
        Self { gateway, end, buffer, psn: hex(&request, "psn") as u32, reply, ready }
    }

    fn connect(&mut self) {
        let token = self.reply.get("reply").strip_prefix("200:").unwrap();
        let token = Token::parse(token.as_bytes()).unwrap().unwrap();
        let peer = QpAddress { gid: token.gid, lid: token.lid, qp: token.qpn.unwrap() };
        assert_eq!(hex(&self.reply, "qpn"), peer.qp.get().into());
        let receive_psn = hex(&self.reply, "psn") as u32;
        self.end.connect(peer, ConnectOptions { send_psn: self.psn, receive_psn, ..DEFAULTS });
    }

    fn post_receive(&mut self) {
        self.end.receive(0, &[]);
    }

    fn write(&mut self) {
        let (addr, rkey) = (hex(&self.reply, "mr-addr"), Rkey(hex(&self.reply, "mr-rkey") as u32));
        let write = SendOp::Write { to: Remote { addr, rkey }, immediate: Some(COOKIE) };
        assert_eq!(self.end.run(write, &self.buffer.whole()), WorkStatus::SUCCESS);
    }

    /// Sends READY, does `meanwhile` after `delay`, and checks FINAL.
    fn ready_then(&mut self, delay: Duration, meanwhile: impl FnOnce(&mut Self)) {
        let (gateway, ready) = (self.gateway, self.ready.clone());
        let reply = thread::scope(|scope| {
            let request = scope.spawn(|| gateway.ready(&ready));
            thread::sleep(delay);
            meanwhile(self);
            request.join().unwrap()
        });
        let expected = [("cookie", "00c0ffee"), ("bytes-transferred", &SIZE.to_string())];
        assert_eq!(reply, Ok(Message::new(&expected)));
    }

    fn check_get(&mut self) {
        let done = self.end.expect(0, WorkStatus::SUCCESS);
        assert_eq!((done.opcode, done.immediate), (Opcode::RecvWrite, Some(COOKIE)));
        assert_eq!(done.len as usize, SIZE, "it came as one write");
        assert!(self.buffer.pages.bytes() == pattern(SIZE));
    }

    fn get(mut self) {
        self.connect();
        self.post_receive();
        self.ready_then(Duration::ZERO, |_| ());
        self.check_get();
    }

    fn put(mut self, delay: Duration) {
        self.gateway.object.lock().unwrap().clear();
        self.connect();
        self.ready_then(delay, Self::write);
        assert!(*self.gateway.object.lock().unwrap() == pattern(SIZE));
    }
}

fn hex(message: &Message, name: &str) -> u64 {
    u64::from_str_radix(message.get(name), 16).unwrap()
}

fn gateway() -> Gateway {
    Gateway::holding(pattern(SIZE))
}

fn as_written(request: Message) -> Message {
    request
}

#[test]
fn a_put_may_be_written_at_once_or_after_100_ms() {
    let gateway = gateway();
    for delay in [Duration::ZERO, PAUSE] {
        Client::prepare(&gateway, "PUT", as_written).put(delay);
    }
}

#[test]
fn a_put_may_be_written_before_ready_and_name_no_buffer() {
    let gateway = Gateway::holding(Vec::new());
    let mut client = Client::prepare(&gateway, "PUT", as_written);
    client.ready = client.ready.without("mr-addr").without("mr-rkey");
    client.connect();
    client.write();
    client.ready_then(Duration::ZERO, |_| ());
    assert!(*gateway.object.lock().unwrap() == pattern(SIZE));
}

#[test]
fn every_session_may_start_at_psn_1() {
    let gateway = gateway();
    let habit = |request: Message| request.with("psn", "1");
    // More than the pool holds at the start, so that its queue pairs come round again.
    for _ in 0..20 {
        Client::prepare(&gateway, "PUT", habit).put(Duration::ZERO);
        Client::prepare(&gateway, "GET", habit).get();
    }
}

#[test]
fn the_offset_may_be_absent_and_the_token_may_have_a_tail() {
    let habit = |request: Message| {
        request.without("offset").with("token", &format!("{}:7f00aa:4e21", request.get("token")))
    };
    Client::prepare(&gateway(), "GET", habit).get();
}

#[test]
fn readys_numbers_may_be_padded_to_16_digits() {
    let gateway = gateway();
    let mut client = Client::prepare(&gateway, "GET", as_written);
    for name in ["qpn", "mr-addr", "mr-rkey"] {
        client.ready = client.ready.with(name, &format!("{:016x}", hex(&client.ready, name)));
    }
    client.get();
}

#[test]
fn the_receive_may_be_posted_after_ready() {
    let gateway = gateway();
    let mut client = Client::prepare(&gateway, "GET", as_written);
    client.connect();
    client.ready_then(PAUSE, Client::post_receive);
    client.check_get();
}

#[test]
fn ready_may_be_repeated_after_409() {
    let gateway = gateway();
    let client = Client::prepare(&gateway, "GET", as_written);
    // Its queue pair is not connected yet, so the write runs out of retries.
    for _ in 0..2 {
        assert_eq!(gateway.ready(&client.ready), Err(409));
    }
    client.get();
}
