//! A link's packets, and the messages and other frames in them.
#![no_main]

use rcgate::link::wire::Packet;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(packet) = Packet::parse(bytes) else { return };
    let (mut encoded, mut is_whole) = (Vec::new(), true);
    Packet::begin(packet.freed_slots, &mut encoded);
    for frame in packet {
        assert!(is_whole, "a frame came after an error");
        is_whole = frame.map(|frame| frame.encode(&mut encoded)).is_ok();
    }
    assert!(bytes.starts_with(&encoded));
    assert_eq!(is_whole, encoded.len() == bytes.len());
});
