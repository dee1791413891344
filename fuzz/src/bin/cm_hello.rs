//! The hellos of the software device's connection manager.
#![no_main]

use rcgate::device::SoftCmHello;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(hello) = SoftCmHello::parse(bytes) {
        assert_eq!(hello.encode(), bytes);
    }
});
