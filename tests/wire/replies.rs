//! The reply to PREPARE, FINAL, and the decline.

use rcgate::base::{Psn, Qpn, Rkey, SessionId};
use rcgate::wire::{
    Capabilities, FinalHeaders, HeaderWriter, PreparedHeaders, Token, is_declined, write_decline,
};

use crate::message::{Message, SESSION, TOKEN, assert_refused};

const MULTIPART: Capabilities = Capabilities { multipart: true };

const FINAL: FinalHeaders<'_> = FinalHeaders {
    cookie: 0xc0_ffee,
    bytes: 9,
    etag: b"\"tag\"",
    version_id: b"v1",
    checksum: Some(0xae8b_1486_0a79_9888),
    capabilities: MULTIPART,
};

fn prepared() -> (Message, PreparedHeaders) {
    let message = Message::new(&[
        ("reply", &format!("200:{TOKEN}")),
        ("session", SESSION),
        ("psn", "000007"),
        ("qpn", "2a"),
        ("mr-addr", "1000"),
        ("mr-rkey", "beef"),
        ("capabilities", "mp"),
    ]);
    let values = PreparedHeaders {
        session: SessionId::parse(SESSION.as_bytes()).unwrap(),
        token: Token::parse(TOKEN.as_bytes()).unwrap().unwrap(),
        qpn: Qpn::new(0x2a).unwrap(),
        psn: Psn::wrapping(7),
        addr: 0x1000,
        rkey: Rkey(0xbeef),
        capabilities: MULTIPART,
    };
    (message, values)
}

fn written(write: impl FnOnce(&mut HeaderWriter<'_>)) -> Message {
    Message::written(|writer| {
        write(writer);
        Ok(())
    })
}

fn final_reply() -> Message {
    Message::new(&[("cookie", "00c0ffee"), ("bytes-transferred", "9")])
        .with("etag", "\"tag\"")
        .with("version-id", "v1")
        .plus("x-amz-version-id", "v1")
        .with("checksum", "CRC64NVME rosUhgp5mIg=")
        .with("capabilities", "mp")
}

#[test]
fn only_a_puts_reply_names_a_buffer() {
    let (message, put) = prepared();
    assert_eq!(written(|writer| put.write(writer)), message);
    let get = PreparedHeaders { addr: 0, rkey: Rkey(0), ..put };
    assert_eq!(written(|writer| get.write(writer)), message.without("mr-addr").without("mr-rkey"));
}

#[test]
fn every_form_of_the_reply_to_prepare_is_read() {
    let (message, values) = prepared();
    for form in [message.shouted(), message.without("qpn"), message.with("capabilities", "x, mp")] {
        assert_eq!(form.read(PreparedHeaders::read), Ok(values), "{form:?}");
    }
    let zero_based = message.with("mr-addr", "0");
    assert_eq!(zero_based.read(PreparedHeaders::read), Ok(PreparedHeaders { addr: 0, ..values }));
    assert!(
        !message
            .with("capabilities", "mpx")
            .read(PreparedHeaders::read)
            .unwrap()
            .capabilities
            .multipart
    );
    assert_refused(message.with("reply", "501").read(PreparedHeaders::read), "reply", "200:");
    assert_refused(message.without("session").read(PreparedHeaders::read), "session", "missing");
}

#[test]
fn final_carries_what_it_has_and_no_more() {
    assert_eq!(Message::written(|writer| FINAL.write(writer)), final_reply());
    assert_eq!(final_reply().read(FinalHeaders::read), Ok(FINAL));

    let bare = FinalHeaders { cookie: 1, bytes: 9, ..FinalHeaders::default() };
    let message = Message::new(&[("cookie", "00000001"), ("bytes-transferred", "9")]);
    assert_eq!(Message::written(|writer| bare.write(writer)), message);
    assert_eq!(message.read(FinalHeaders::read), Ok(bare));
}

#[test]
fn checksums_travel_big_endian_in_base64() {
    for (value, text) in
        [(0x6482_d367_eb22_b64e, "ZILTZ+sitk4="), (0xc0dd_ba73_02ec_a3ac, "wN26cwLso6w=")]
    {
        let message = final_reply().with("checksum", &format!("crc64nvme  {text}"));
        assert_eq!(message.read(FinalHeaders::read).unwrap().checksum, Some(value));
    }
    for text in ["CRC32 AAAAAA==", "CRC64NVME", "CRC64NVME AAAAAA==", "CRC64NVME AAAAAAAAAAAA"] {
        assert_refused(
            final_reply().with("checksum", text).read(FinalHeaders::read),
            "checksum",
            "8 bytes",
        );
    }
}

#[test]
fn no_byte_of_an_etag_or_version_breaks_out_of_its_header() {
    for byte in 0..=u8::MAX {
        let text = [byte; 127];
        let reply = FinalHeaders { etag: &text, version_id: &text, ..FINAL };
        for (_, value) in Message::written(|writer| reply.write(writer)).0 {
            assert!(value.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{value:?}");
        }
    }
    let reply = FinalHeaders { etag: b"a\r\nSet-Cookie: b", ..FINAL };
    let message = Message::written(|writer| reply.write(writer));
    assert_eq!(message.read(FinalHeaders::read).unwrap().etag, b"a%0D%0ASet-Cookie: b");
}

#[test]
fn an_etag_that_would_not_fit_its_field_is_refused() {
    let message = final_reply().with("etag", &"e".repeat(128));
    assert_refused(message.read(FinalHeaders::read), "etag", "limit is 127");
}

#[test]
fn only_the_decline_lets_a_client_fall_back() {
    let decline = written(write_decline);
    assert_eq!(decline, Message::new(&[("protocol-status", "unsupported"), ("reply", "501")]));
    assert!(is_declined(501, &decline.shouted().headers().unwrap()));
    assert!(!is_declined(500, &decline.headers().unwrap()));
    assert!(!is_declined(501, &decline.without("protocol-status").headers().unwrap()));
}
