//! The tokens of both wires, and the HTTP peer's address that they are checked against.
#![no_main]

use rcgate::token::parse_http_peer;
use rcgate::wire::MemoryToken;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    if let Ok(token) = MemoryToken::parse(text) {
        assert!(token.len > 0 && token.addr.checked_add(token.len - 1).is_some());
        assert_eq!(MemoryToken::parse(token.to_string().as_bytes()), Ok(token));
        assert_eq!(MemoryToken::parse(&text.to_ascii_uppercase()), Ok(token));
    }
    if let Ok(peer) = parse_http_peer(text) {
        assert_eq!(parse_http_peer(peer.to_string().as_bytes()), Ok(peer));
    }
});
