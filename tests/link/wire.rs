//! The parsers take what the encoders make, and refuse the rest without a panic.

use rcgate::base::{Error, Gid, Psn, Qpn, Rkey, Status};
use rcgate::device::{Mtu, Remote};
use rcgate::engine::Address;
use rcgate::link::wire::*;

use crate::rig::mangle;
use crate::support::refused;

fn endpoint() -> Endpoint {
    Endpoint {
        nonce: 0x0102_0304_0506_0708,
        address: Address { gid: Gid([9; 16]), lid: 7 },
        qps: [1, 2, 3].map(|number| Qpn::new(number).unwrap()),
        psn: Psn::wrapping(5),
        mtu: Mtu::MAX,
        reads_out: 16,
        reads_in: 0,
        max_request: 1 << 20,
        message_window: 4 << 20,
        peer_timeout_ms: 10_000,
        group: 77,
        domain: 3,
        ports: 8,
        max_ports: 16,
        qps_per_port: 2,
        features: 1 << 40,
    }
}

#[test]
fn probes_come_back_as_they_were() {
    let start = rcgate::device::Remote { addr: 9, rkey: rcgate::base::Rkey(3) };
    let stages = [PathStage::Offered(endpoint()), PathStage::Open, PathStage::Stopping];
    let probe = Probe {
        number: 5,
        is_ping: true,
        packets_received: 7,
        receive_path: Some((1, 2)),
        paths: stages.map(|stage| PathState { epoch: 2, stage }).into(),
        wanted: vec![start],
        keys: vec![RegionKeys { start, len: 4, domains: vec![(1, start)] }],
        ..Probe::default()
    };
    assert_eq!(Probe::parse(&probe.encode()).as_ref(), Ok(&probe));
    mangle(&probe.encode(), |bytes| Probe::parse(bytes).is_ok(), false);
    let keys = RegionKeys { start, len: 4, domains: vec![(1, start); RegionKeys::MAX_DOMAINS] };
    let largest = Probe {
        paths: vec![probe.paths[0]; Probe::MAX_PATHS],
        wanted: vec![start; Probe::MAX_WANTED],
        keys: vec![keys; Probe::MAX_WANTED],
        ..probe
    };
    assert!(largest.encode().len() <= Probe::MAX_BYTES);
}

#[test]
fn greetings_come_back_as_they_were() {
    for greeting in [
        Greeting::Hello { from: vec![endpoint(); 2], credentials: b"secret" },
        Greeting::Welcome { from: endpoint(), to: 77 },
        Greeting::Refusal(Refusal {
            error: Error { status: Status::Limit, message: "it's \"full\"".into() },
            is_temporary: true,
        }),
    ] {
        let bytes = greeting.encode();
        assert_eq!(Greeting::parse(&bytes), Ok(greeting));
        assert_eq!(Greeting::size(bytes.first_chunk().unwrap()), Ok(bytes.len()));
        refused(Greeting::parse(&[&bytes[..], &[0]].concat()), Status::Arg, "too many");
        mangle(&bytes, |bytes| Greeting::parse(bytes).is_ok(), false);
    }
}

#[test]
fn an_unknown_extension_is_skipped_unless_it_is_required() {
    let welcome = Greeting::Welcome { from: endpoint(), to: 77 };
    let with_extension = |kind: u8| {
        let mut bytes = welcome.encode();
        let list = bytes.len() - 10;
        bytes.splice(list..list + 2, [5, 0, kind, 2, 0, 0xaa, 0xbb]);
        bytes[6] += 5;
        bytes
    };
    assert_eq!(Greeting::parse(&with_extension(1)), Ok(welcome.clone()));
    refused(Greeting::parse(&with_extension(0x81)), Status::Arg, "needs extension 129");
}

#[test]
fn limits_that_would_stall_or_flood_a_link_are_refused() {
    for (from, field) in [
        (Endpoint { peer_timeout_ms: 1, ..endpoint() }, "peer timeout"),
        (Endpoint { message_window: 0, ..endpoint() }, "message window"),
        (Endpoint { max_request: 0, ..endpoint() }, "largest request"),
    ] {
        refused(Greeting::parse(&Greeting::Welcome { from, to: 0 }.encode()), Status::Arg, field);
    }
}

#[test]
fn a_hello_offers_at_least_one_endpoint_and_the_largest_fits() {
    let credentials = &[0; Greeting::MAX_CREDENTIALS];
    let hello = |count| Greeting::Hello { from: vec![endpoint(); count], credentials }.encode();
    assert!(Greeting::parse(&hello(Greeting::MAX_ENDPOINTS)).is_ok());
    for count in [0, Greeting::MAX_ENDPOINTS + 1] {
        refused(Greeting::parse(&hello(count)), Status::Arg, "number of endpoints");
    }
}

#[test]
fn a_descriptor_has_the_documented_bytes() {
    let start = Remote { addr: 2, rkey: Rkey(3) };
    let (descriptor, mut bytes) =
        (Descriptor { owner: 1, start, len: 4, rights: Rights::Write }, vec![]);
    descriptor.encode(&mut bytes);
    assert_eq!(
        bytes,
        b"rcgD\x02\x02\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03\0\0\0\x04\0\0\0\0\0\0\0"
    );
    assert_eq!((Descriptor::parse(&bytes), bytes.len()), (Ok(descriptor), Descriptor::BYTES));
    mangle(&bytes, |bytes| Descriptor::parse(bytes).is_ok(), false);
}

#[test]
fn every_frame_comes_back_as_it_was() {
    let mode = DataMode::Offered { direct: true };
    let envelope = Envelope {
        channel: Channel::Id(65535),
        mode,
        wants_reply: true,
        send: 1,
        reply_to: 2,
        len: 3,
    };
    let frames = [
        Frame::Message { envelope, header: b"head" },
        Frame::Eager { data: b"data" },
        Frame::Credit { channel: Channel::Calls, bytes: 9 },
        Frame::Starved,
        Frame::Clear { send: 1, len: 2, pad: 3 },
        Frame::Pull { send: 1 },
        Frame::Pulled { send: 2, data: b"data" },
        Frame::Withdrawn { send: 2 },
        Frame::Discard { send: 1 },
        Frame::Finished { send: 1 },
        Frame::Response { send: 1, data: b"" },
        Frame::Abandon { send: 1 },
        Frame::Received { send: 1 },
        Frame::Released { send: 1 },
        Frame::Closing,
        Frame::Goodbye,
        Frame::Abort,
    ];
    let mut bytes = Vec::new();
    Packet::begin(5, &mut bytes);
    frames[0].encode(&mut bytes);
    assert_eq!(bytes.len(), Packet::MIN_BYTES + Frame::OVERHEAD + 4);
    frames[1..].iter().for_each(|frame| frame.encode(&mut bytes));
    let packet = Packet::parse(&bytes).unwrap();
    assert_eq!(packet.freed_slots, 5);
    assert_eq!(packet.map(Result::unwrap).collect::<Vec<_>>(), frames);
    mangle(&bytes, |bytes| Packet::parse(bytes).is_ok_and(|mut it| it.all(|it| it.is_ok())), true);
}
