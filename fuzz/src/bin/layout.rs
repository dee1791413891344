//! Exported layouts.
#![no_main]

use rcgate::blocks::wire::Metadata;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(metadata) = Metadata::parse(bytes) else { return };
    let shape = metadata.shape;
    let (plane, offset) = shape.locate(shape.blocks - 1, shape.layers - 1);
    assert_eq!((plane + 1, offset + shape.layer_bytes), (shape.planes(), shape.plane_bytes()));
    let mut encoded = Vec::new();
    metadata.encode(&mut encoded);
    // Extensions are skipped, so the bytes may differ.
    assert_eq!(Metadata::parse(&encoded), Ok(metadata));
});
