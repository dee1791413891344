//! A worker's has, get and put.
#![no_main]

use rcgate::blocks::wire::Request;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(request) = Request::parse(bytes) else { return };
    let (keys, blocks): (Vec<_>, Vec<_>) = (request.keys.iter())
        .map(|key| (&bytes[key.place.start as usize..key.place.end as usize], key.block))
        .unzip();
    if let Some((metadata, layers)) = &request.target {
        let (shape, last_layer) = (metadata.shape, layers.first + layers.count - 1);
        for (plane, offset) in blocks.iter().map(|&block| shape.locate(block, last_layer)) {
            assert!(offset + shape.layer_bytes <= metadata.planes[plane].len);
        }
    }
    let target = request.target.as_ref().map(|(metadata, layers)| (metadata, *layers, &blocks[..]));
    let encoded = Request::encode(request.verb, &keys, target).unwrap();
    assert_eq!(Request::parse(&encoded), Ok(request));
});
