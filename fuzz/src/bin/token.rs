//! Tokens, and session ids.
#![no_main]

use rcgate::base::SessionId;
use rcgate::wire::Token;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let is_dc = Token::is_dc(text);
    if let Ok(Some(token)) = Token::parse(text) {
        assert!(!is_dc);
        assert!(text.trim_ascii()[..88].eq_ignore_ascii_case(&token.encode()));
        assert_eq!(Token::parse(&token.encode()), Ok(Some(token)));
    }
    if let Some(id) = SessionId::parse(text) {
        assert!(text.trim_ascii().eq_ignore_ascii_case(id.hex().as_bytes()));
    }
});
