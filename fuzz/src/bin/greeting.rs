//! A link's hellos, welcomes and refusals.
#![no_main]

use rcgate::link::wire::Greeting;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let size = bytes.first_chunk().and_then(|prefix| Greeting::size(prefix).ok());
    assert!(size <= Some(Greeting::MAX_BYTES));
    let Ok(greeting) = Greeting::parse(bytes) else { return };
    assert_eq!(size, Some(bytes.len()));
    match &greeting {
        Greeting::Refusal(refusal) => {
            assert!(!refusal.error.message.chars().any(char::is_control));
            assert!(Greeting::parse(&greeting.encode()).is_ok());
        }
        // Extensions are skipped, so the bytes may differ.
        _ => assert_eq!(Greeting::parse(&greeting.encode()).as_ref(), Ok(&greeting)),
    }
});
