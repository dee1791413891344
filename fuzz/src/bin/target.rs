//! Targets.
#![no_main]

use rcgate::base::Status;
use rcgate::wire::Target;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let Ok(target) = Target::parse(text) else { return };
    match target.encode() {
        Ok(encoded) => {
            assert!(encoded.bytes().all(|byte| byte.is_ascii_graphic()));
            assert_eq!(Target::parse(encoded.as_bytes()), Ok(target));
        }
        // Escapes can make it too long.
        Err(failure) => assert_eq!(failure.status, Status::Trunc),
    }
});
