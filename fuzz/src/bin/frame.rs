//! The software device's frame headers.
#![no_main]

use rcgate::device::soft_frame::Frame;

libfuzzer_sys::fuzz_target!(|bytes: [u8; Frame::BYTES]| {
    if let Some(frame) = Frame::parse(&bytes) {
        assert!(frame.payload() <= 1 << 20);
        assert_eq!(Frame::parse(&frame.encode()), Some(frame));
    }
});
