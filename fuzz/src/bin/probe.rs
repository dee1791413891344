//! Probes between the ends of a link that has several paths.
#![no_main]

use rcgate::link::wire::Probe;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(probe) = Probe::parse(bytes) else { return };
    let encoded = probe.encode();
    assert!(encoded.len() <= Probe::MAX_BYTES);
    assert_eq!(Probe::parse(&encoded), Ok(probe));
});
