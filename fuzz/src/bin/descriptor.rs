//! Descriptors of exposed regions.
#![no_main]

use rcgate::link::Descriptor;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(descriptor) = Descriptor::parse(bytes) else { return };
    assert!(descriptor.at(descriptor.len).addr > descriptor.start.addr);
    let mut encoded = Vec::new();
    descriptor.encode(&mut encoded);
    assert_eq!(encoded, bytes);
});
