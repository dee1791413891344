//! A gateway's results for a batch of keys.
#![no_main]

use rcgate::blocks::KeyResult;

const KEYS: usize = 16;
const MOST_BYTES: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(results) = KeyResult::parse_all(bytes, KEYS, MOST_BYTES) else { return };
    assert!(results.len() == KEYS && results.iter().all(|result| result.size <= MOST_BYTES));
    let mut encoded = Vec::new();
    (0..).zip(&results).for_each(|(index, result)| result.encode(index, &mut encoded));
    assert_eq!(KeyResult::parse_all(&encoded, KEYS, MOST_BYTES), Ok(results));
});
