//! A path, then lines of `name:value`, read as a request with a token and as the reply to one.
#![no_main]

use rcgate::base::{Op, Result, Status};
use rcgate::wire::{Headers, MemoryToken, RequestKind, TokenOffer, TokenReply, TokenWire};

/// One for each wire, of 4096 bytes.
const TOKENS: [&[u8]; 2] = [
    b"00000000000000000000ffffc0000201:4705:00001234:00007f0000001000:0000000000001000",
    b"00007f0000001000:00001000:00001234:0000:000042:1:00000000000000000000ffffc0000201",
];

fn header(line: &[u8]) -> (&[u8], &[u8]) {
    let mut halves = line.splitn(2, |&byte| byte == b':');
    (halves.next().unwrap_or_default(), halves.next().unwrap_or_default())
}

fn route(method: &[u8], path: &[u8], lines: &[(&[u8], &[u8])]) -> Result<RequestKind> {
    let mut headers = Headers::default();
    lines.iter().try_for_each(|(name, value)| headers.add(name, value))?;
    RequestKind::of(method, path, &headers)
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let mut lines = text.split(|&byte| byte == b'\n');
    let path = lines.next().unwrap_or_default();
    let headers = Vec::from_iter(lines.map(header));
    for (method, op) in [(b"GET", Op::Get), (b"PUT", Op::Put)] {
        match TokenOffer::read(method, path, &headers) {
            Ok(offer) => {
                assert!(offer.op == op && MemoryToken::parse(offer.text) == Ok(offer.token));
                // Such a PUT, taken for plain HTTP, would store an empty object.
                assert_ne!(route(method, path, &headers), Ok(RequestKind::Plain));
            }
            Err(refusal) => assert!(matches!(refusal.status, Status::Arg | Status::Declined)),
        }
        for token in TOKENS.map(|text| MemoryToken::parse(text).unwrap()) {
            if let Ok(reply) = TokenReply::read(op, &token, 200, &headers) {
                let may_be_short = op == Op::Get && token.wire() == TokenWire::Dc;
                assert!(reply.bytes == token.len || (may_be_short && reply.bytes < token.len));
            }
        }
    }
});
