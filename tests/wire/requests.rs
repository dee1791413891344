//! PREPARE, READY and CANCEL, and which requests are declined.

use std::ffi::CStr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rcgate::base::{Op, Psn, Qpn, Rkey};
use rcgate::wire::{
    CancelHeaders, HeaderWriter, PrepareHeaders, ReadyHeaders, RequestKind, write_fallback,
};

use crate::message::{DC_TOKEN, Message, SESSION, TOKEN, assert_refused};

fn prepare() -> Message {
    Message::new(&[
        ("token", TOKEN),
        ("psn", "00002a"),
        ("cookie", "00c0ffee"),
        ("op", "GET"),
        ("target", "/bucket/a%20key"),
        ("size", "4096"),
        ("offset", "5000000000"),
    ])
}

fn ready() -> Message {
    Message::new(&[
        ("session", SESSION),
        ("cookie", "00c0ffee"),
        ("qpn", "2a"),
        ("mr-addr", "7f0000001000"),
        ("mr-rkey", "beef"),
    ])
}

fn prepare_values() -> PrepareHeaders<'static> {
    PrepareHeaders {
        op: Op::Get,
        target: b"/bucket/a%20key",
        offset: 5_000_000_000,
        size: 4096,
        psn: Psn::wrapping(0x2a),
        cookie: 0xc0_ffee,
        token: TOKEN.as_bytes(),
    }
}

/// What we would send for a PREPARE that we have read.
fn tidied(message: &Message) -> Message {
    Message::written(|writer| message.read(PrepareHeaders::read)?.write(writer))
}

#[test]
fn prepare_is_written_in_the_form_that_every_gateway_reads() {
    assert_eq!(Message::written(|writer| prepare_values().write(writer)), prepare());
    assert_eq!(prepare().read(PrepareHeaders::read), Ok(prepare_values()));
}

#[test]
fn every_form_of_prepare_is_read() {
    let forms = [
        prepare().shouted(),
        prepare().with("token", &format!("{TOKEN}:7f0000001000:1000")),
        prepare().with("psn", "2a").with("cookie", "c0ffee"),
        prepare().with("psn", "00000000000000000002a").with("cookie", "0000000000c0ffee"),
        prepare().with("op", "get").with("size", "004096"),
        prepare().with("target", "/%62ucket/a key"),
    ];
    for form in forms {
        assert_eq!(tidied(&form), prepare(), "{form:?}");
    }
    assert_eq!(prepare().without("offset").read(PrepareHeaders::read).unwrap().offset, 0);
    let zeros = prepare().with("token", &"0".repeat(88));
    assert_eq!(tidied(&prepare().without("token")), tidied(&zeros));
}

#[test]
fn a_refused_prepare_names_the_header_and_the_fault() {
    let cases = [
        ("protocol", "hipobj-rc-v3", "not hipobj-rc-v2"),
        ("token", &TOKEN[1..], "88 hex digits"),
        ("token", DC_TOKEN, "DC"),
        ("psn", "0", "from 1 to ffffff"),
        ("psn", "1000000", "from 1 to ffffff"),
        ("psn", "0x2a", "no 0x"),
        ("cookie", "0", "from 1 to ffffffff"),
        ("cookie", "100000000", "from 1 to ffffffff"),
        ("op", "DELETE", "GET or PUT"),
        ("target", "/bucket", "key is empty"),
        ("target", "/bucket/key?uploadId=u&partNumber=1", "GET cannot"),
        ("size", "0", "from 1 to 2147483647"),
        ("size", "2147483648", "from 1 to 2147483647"),
        ("size", "+1", "decimal"),
        ("size", "1, 1", "decimal"),
        ("offset", "-1", "decimal"),
        ("offset", "9223372036854775807", "ends past"),
    ];
    for (name, value, fault) in cases {
        assert_refused(prepare().with(name, value).read(PrepareHeaders::read), name, fault);
    }
    for name in ["protocol", "psn", "cookie", "op", "target", "size"] {
        assert_refused(prepare().without(name).read(PrepareHeaders::read), name, "missing");
    }
    assert_refused(
        prepare().plus("X-Amz-Rdma-Size", "4096").read(PrepareHeaders::read),
        "size",
        "repeat",
    );
    assert_refused(
        prepare().with("op", "PUT").read(PrepareHeaders::read),
        "offset",
        "PUT's must be 0",
    );
}

#[test]
fn a_target_cannot_break_out_of_its_header() {
    let request = PrepareHeaders { target: b"/bucket/key\r\nHost: elsewhere", ..prepare_values() };
    let result = request.write(&mut HeaderWriter(&mut |_, _| panic!("a header was written")));
    assert_refused(result, "target", "control character");
}

#[test]
fn the_longest_target_is_written_and_one_that_grows_past_it_is_refused() {
    let longest = format!("/b/k{}", "%20".repeat(681));
    assert_eq!(longest.len(), 2047);
    assert_eq!(tidied(&prepare().with("target", &longest)).get("target"), longest);

    let grows = format!("/b/k{}k", " ".repeat(681));
    let request = PrepareHeaders { target: grows.as_bytes(), ..prepare_values() };
    assert_refused(request.write(&mut HeaderWriter(&mut |_, _| ())), "target", "limit is 2047");
}

#[test]
fn every_form_of_ready_is_read() {
    let (qpn, addr, rkey) = (Qpn::new(0x2a).unwrap(), 0x7f00_0000_1000, Rkey(0xbeef));
    let values = ReadyHeaders { session: SESSION.as_bytes(), cookie: 0xc0_ffee, qpn, addr, rkey };
    assert_eq!(Message::written(|writer| values.write(writer)), ready());
    assert_eq!(
        Message::written(|writer| ready().shouted().read(ReadyHeaders::read)?.write(writer)),
        ready()
    );

    let padded = ready()
        .with("qpn", "000000000000002a")
        .with("mr-addr", "00007f0000001000")
        .with("mr-rkey", "000000000000beef");
    assert_eq!(padded.read(ReadyHeaders::read), Ok(values));

    let of_a_put = Ok(ReadyHeaders { addr: 0, rkey: Rkey(0), ..values });
    assert_eq!(ready().without("mr-addr").without("mr-rkey").read(ReadyHeaders::read), of_a_put);
    assert_eq!(
        ready().with("mr-addr", "0").with("mr-rkey", "0").read(ReadyHeaders::read),
        of_a_put
    );
}

#[test]
fn a_refused_ready_names_the_header_and_the_fault() {
    let cases = [
        ("session", &SESSION[1..], "32 hex digits"),
        ("qpn", "0", "from 1 to ffffff"),
        ("qpn", "1000000", "from 1 to ffffff"),
        ("qpn", "", "missing"),
        ("mr-addr", "10000000000000000", "hex"),
        ("mr-rkey", "100000000", "to ffffffff"),
    ];
    for (name, value, fault) in cases {
        assert_refused(ready().with(name, value).read(ReadyHeaders::read), name, fault);
    }
}

#[test]
fn cancel_needs_only_its_session() {
    let (cancel, values) =
        (Message::new(&[("session", SESSION)]), CancelHeaders { session: SESSION.as_bytes() });
    assert_eq!(Message::written(|writer| values.write(writer)), cancel);
    assert_eq!(cancel.with("cookie", "00000000").read(CancelHeaders::read), Ok(values));
}

#[test]
fn other_protocols_and_transports_are_declined() {
    let route = |method: &str, path: &str, message: Message| {
        message.read(|headers| RequestKind::of(method.as_bytes(), path.as_bytes(), headers)).ok()
    };
    let on_prepare = |message| route("POST", "/.hipobj-rc/prepare", message);
    assert_eq!(on_prepare(prepare().shouted()), Some(RequestKind::Prepare));
    assert_eq!(on_prepare(prepare().with("token", &"0".repeat(88))), Some(RequestKind::Prepare));
    assert_eq!(route("POST", "/.hipobj-rc/ready?", ready()), Some(RequestKind::Ready));
    assert_eq!(route("POST", "/.hipobj-rc/cancel", ready()), Some(RequestKind::Cancel));
    assert_eq!(route("GET", "/.hipobj-rc/ready", ready()), None);
    assert_eq!(route("POST", "/.hipobj-rc/other", ready()), None);
    assert_eq!(route("PUT", "/bucket/key", Message::default()), Some(RequestKind::Plain));

    let declined = [
        on_prepare(prepare().without("protocol")),
        on_prepare(prepare().with("protocol", "hipobj-rc-v1")),
        on_prepare(prepare().with("token", DC_TOKEN)),
        on_prepare(prepare().with("token", &format!("00{}", &TOKEN[2..]))),
        route("PUT", "/bucket/key", Message::default().with("token", TOKEN)),
        route("GET", "/bucket/key", Message::default().with("token", DC_TOKEN)),
    ];
    assert_eq!(declined, [Some(RequestKind::Decline); 6]);
}

#[test]
fn any_vendors_token_is_declined_and_only_one_kind_of_get_goes_over_http() {
    let v3 = "00000000000000000000ffffc0000201:4705:00001234:00007f0000001000:0000000000001000";
    let with = |name: &str, value: &str| Message::default().plus(name, value);
    let route = |method: &str, message: &Message| {
        message.read(|headers| RequestKind::of(method.as_bytes(), b"/b/k", headers)).unwrap()
    };
    let falls_back = |method: &str, message: &Message| {
        let (mut written, headers) = (Vec::new(), message.headers().unwrap());
        let mut keep = |name: &CStr, value: &CStr| written.push(format!("{name:?}: {value:?}"));
        let result =
            write_fallback(method.as_bytes(), b"/b/k", &headers, &mut HeaderWriter(&mut keep));
        assert_eq!(written, [r#""x-amz-rdma-reply": "501""#][..usize::from(result.is_ok())]);
        result.is_ok()
    };
    let standard = with("X-Amz-RDMA-Token", DC_TOKEN);
    assert!(falls_back("GET", &standard) && !falls_back("PUT", &standard));
    assert!(falls_back("GET", &standard.clone().plus("x-amz-rdma-agent", "cuobj")));
    for offer in [
        with("x-amz-rdma-agent", "cuobj"),
        standard.clone().plus("x-amz-rdma-agent", "other"),
        standard.plus("x-rdma-info", DC_TOKEN),
        with("x-amz-rc-rdma-token", v3),
        with("x-amz-rdma-token", ""),
        with("x-amz-rdma-stream", "1"),
        with("X-RDMA-Info", DC_TOKEN),
        with("x-cuobj-size", "1"),
        with("x-scal-rdma", "x"),
        with("x-newvendor-gpurdma-v9", "x"),
        with("x-gpu-buffer", &format!(" {DC_TOKEN}:1:1")),
        with("x-gpu-buffer", &format!("AMD:RC:3:{v3}")),
        with("x-gpu-buffer", TOKEN),
        with("x-gpu-buffer", &format!("rc:{TOKEN}")),
        with("x-gpu-buffer", "1000:10:ofi1:tcp:00"),
    ] {
        assert_eq!(["PUT", "GET", "POST"].map(|it| route(it, &offer)), [RequestKind::Decline; 3]);
        assert_eq!(route("HEAD", &offer), RequestKind::Plain);
        assert!(!falls_back("GET", &offer), "{offer:?}");
    }
    for plain in [
        with("X-Amz-Meta-RDMA", DC_TOKEN),
        with("x-amz-content-sha256", &"a".repeat(64)),
        with("x-amz-checksum-sha512", &"a".repeat(128)),
        with("X-Cardmarket-Id", "1"),
        with("x-goog-meta-rdma", "1"),
        with("user-agent", "rdma-client/1"),
        with("X-Amz-Tagging", "rc:stage=1"),
        with("x-amz-copy-source", "/b/run:ofi1:log"),
    ] {
        assert_eq!(route("PUT", &plain), RequestKind::Plain);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn whatever_is_read_can_be_written_and_read_again(
        index in 0..8usize,
        value in "[0-9a-f]{1,9}|/b/[ -~é]{0,12}|\\PC{0,20}",
    ) {
        let mut message = prepare();
        message.0[index].1 = value;
        if message.read(PrepareHeaders::read).is_ok() {
            prop_assert_eq!(tidied(&tidied(&message)), tidied(&message));
        }
    }
}
