//! Settings, as `name=value`.
#![no_main]

use rcgate::engine::Config;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (name, value) = text.split_once('=').unwrap_or((text, ""));
    let outcome = |name: &str, value: &str| {
        let mut config = Config::default();
        (config.set(name, value).is_ok(), format!("{config:?}"))
    };
    let (accepted, config) = outcome(name, value);
    assert!(accepted || config == format!("{:?}", Config::default()));
    let (loud_name, padded_value) = (name.to_ascii_uppercase(), format!(" {value}\t"));
    assert_eq!(outcome(&loud_name, &padded_value), (accepted, config));
});
