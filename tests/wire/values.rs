//! Tokens, targets and checksums, against known vectors.

use std::borrow::Cow;
use std::net::IpAddr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rcgate::base::{Gid, Qpn, Rkey, Status};
use rcgate::wire::{Checksum, Part, Target, Token};

use crate::message::{DC_TOKEN, TOKEN};

fn gid(address: &str) -> Gid {
    address.parse::<IpAddr>().unwrap().into()
}

fn object<'a>(bucket: &'a str, key: &'a str) -> Target<'a> {
    let (bucket, key) = (bucket.as_bytes().into(), key.as_bytes().into());
    Target { bucket, key, version_id: None, part: None }
}

#[test]
fn tokens_match_their_vectors() {
    let on = |qpn| Token { qpn: Qpn::new(qpn).ok(), port: 1, ..Token::default() };
    let vectors = [
        (TOKEN, Token { rkey: Rkey(0xdead_beef), addr: 0x7f00_0000_1000, len: 4096, ..on(0x2a) }),
        (
            "0104030200fe000000000000000000000000000080a5a5a5a5ffffffffffffffff0100000000000000ffcdab",
            Token {
                gid: gid("fe00::80"),
                rkey: Rkey(0xa5a5_a5a5),
                addr: u64::MAX,
                len: 1,
                port: 0xff,
                lid: 0xabcd,
                ..on(0x02_0304)
            },
        ),
        (
            "011100000000000000000000000000ffff0a0000050000000000000000000000000000000000000000010000",
            Token { gid: gid("10.0.0.5"), ..on(0x11) },
        ),
    ];
    for (text, token) in vectors {
        assert_eq!(token.to_string(), text);
        for form in [text.into(), text.to_uppercase(), format!(" {text}:1:ffffffffffffffff ")] {
            assert_eq!(Token::parse(form.as_bytes()), Ok(Some(token)));
        }
    }
}

#[test]
fn an_empty_or_zero_token_is_no_token() {
    for text in [String::new(), "0".repeat(88), "0".repeat(88) + ":0:0"] {
        assert_eq!(Token::parse(text.as_bytes()), Ok(None));
    }
}

#[test]
fn bad_tokens_are_refused_with_their_cause() {
    let tails = [":", ":1", ":1:", ":1:2:3", ":g:2", ":11111111111111111:2", "0"];
    let malformed = tails.map(|tail| (format!("{TOKEN}{tail}"), "88 hex digits"));
    let others = [
        (format!("0x{}", &TOKEN[2..]), "88 hex digits"),
        (format!("00{}", &TOKEN[2..]), "DC"),
        (DC_TOKEN.into(), "DC"),
        (format!("02{}", &TOKEN[2..]), "transport is 2"),
        (format!("0104030201{}", &TOKEN[10..]), "QP number 0x1020304"),
    ];
    for (text, cause) in malformed.into_iter().chain(others) {
        let error = Token::parse(text.as_bytes()).unwrap_err();
        assert!(error.status == Status::Arg && error.message.contains(cause), "{text}: {error}");
    }
}

#[test]
fn checksums_match_their_vectors_however_they_are_cut() {
    let vectors: [(&[u8], u64); 3] = [
        (b"123456789", 0xae8b_1486_0a79_9888),
        (&[0; 4096], 0x6482_d367_eb22_b64e),
        (&[0xff; 4096], 0xc0dd_ba73_02ec_a3ac),
    ];
    for (bytes, value) in vectors {
        assert_eq!(Checksum::of(bytes), value);
        for (first, second) in [0, 4, bytes.len()].map(|at| bytes.split_at(at)) {
            let mut running = Checksum::new();
            running.update(first);
            running.update(second);
            assert_eq!(running.finish(), value);
            let (first, length) = (Checksum::of(first), second.len() as u64);
            assert_eq!(Checksum::combine(first, Checksum::of(second), length), value);
        }
    }
}

#[test]
fn targets_are_cut_before_they_are_decoded() {
    let versioned =
        Target { version_id: Some(b"v1".into()), ..object("my-bucket", "dir one/fi%le~.bin") };
    let part = Target {
        part: Some(Part { upload_id: b"a&b".into(), number: 10_000 }),
        ..object("b", "k")
    };
    let vectors = [
        ("/my-bucket/dir%20one/fi%25le~.bin?versionId=v1", versioned),
        ("/my%2Dbucket/a%20b+c%2Fd", object("my-bucket", "a b+c/d")),
        ("/b/caf%c3%A9%3FversionId=1", object("b", "café?versionId=1")),
        (" /b/café au lait? ", object("b", "café au lait")),
        ("/b/k?partNumber=10000&uploadId=a%26b", part.clone()),
        ("/b/k?uploadId=a%26b&partNumber=10000", part),
    ];
    for (text, target) in vectors {
        assert_eq!(Target::parse(text.as_bytes()), Ok(target));
    }
    assert_eq!(object("b", "é +/~?").encode().unwrap(), "/b/%C3%A9%20%2B/~%3F");
}

#[test]
fn bad_targets_are_refused_with_their_cause() {
    let cases = [
        ("bucket/key", "start with /"),
        ("/bucket", "key is empty"),
        ("/bucket/", "key is empty"),
        ("//key", "bucket is empty"),
        ("/bucket/key%2", "two hex digits"),
        ("/bucket/key%zz", "two hex digits"),
        ("/bucket/key%00", "NUL"),
        ("/bucket%2F../key", "bucket holds a /"),
        ("/b/k?acl", "may name only"),
        ("/b/k?versionId=", "versionId is empty"),
        ("/b/k?versionId=1&versionId=2", "repeats versionId"),
        ("/b/k?partNumber=1", "both"),
        ("/b/k?uploadId=u", "both"),
        ("/b/k?uploadId=u&partNumber=0", "1 to 10000"),
        ("/b/k?uploadId=u&partNumber=10001", "1 to 10000"),
        ("/b/k?uploadId=u&partNumber=1&versionId=1", "a version and a part"),
        (&format!("/b/{}", "k".repeat(1025)), "limit is 1024"),
        (&format!("/b/{}", "%20".repeat(682)), "limit is 2047"),
    ];
    for (text, cause) in cases {
        let error = Target::parse(text.as_bytes()).unwrap_err();
        assert!(error.message.contains(cause), "{text}: {error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_key_and_upload_survive_encoding(
        key in prop::collection::vec(1..=u8::MAX, 1..64),
        upload_id in prop::collection::vec(1..=u8::MAX, 1..16),
        number in 1..=10_000u32,
    ) {
        let part = Some(Part { upload_id: Cow::Owned(upload_id), number });
        let target = Target { key: Cow::Owned(key), part, ..object("b", "k") };
        let text = target.encode().unwrap();
        prop_assert_eq!(Target::parse(text.as_bytes()), Ok(target));
    }
}
