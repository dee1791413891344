//! A path, then lines of `name:value`, read as each of the protocol's messages.
#![no_main]

use rcgate::base::{Result, Status};
use rcgate::wire::{
    CancelHeaders, FinalHeaders, HeaderWriter, Headers, PrepareHeaders, PreparedHeaders,
    ReadyHeaders, RequestKind, is_declined,
};

fn headers(text: &[u8]) -> Result<Headers<'_>> {
    let mut headers = Headers::default();
    for line in text.split(|&byte| byte == b'\n') {
        let mut halves = line.splitn(2, |&byte| byte == b':');
        headers.add(halves.next().unwrap_or_default(), halves.next().unwrap_or_default())?;
    }
    Ok(headers)
}

/// `None` if escapes have made a value too long.
fn written(write: impl FnOnce(&mut HeaderWriter<'_>) -> Result<()>) -> Option<Vec<u8>> {
    let mut text = Vec::new();
    let result = write(&mut HeaderWriter(&mut |name, value| {
        assert!(value.to_bytes().iter().all(|byte| (b' '..=b'~').contains(byte)));
        text.extend([name.to_bytes(), b":", value.to_bytes(), b"\n"].concat());
    }));
    result.inspect_err(|failure| assert_eq!(failure.status, Status::Trunc)).ok().map(|()| text)
}

/// What was read can be written, and that reads and writes the same again.
macro_rules! round_trip {
    ($message:ident, $headers:expr, $write:expr) => {
        if let Ok(message) = $message::read($headers)
            && let Some(text) = written(|writer| $write(&message, writer))
        {
            match $message::read(&headers(&text).unwrap()) {
                Ok(again) => assert_eq!(written(|writer| $write(&again, writer)), Some(text)),
                Err(failure) => assert!(failure.status == Status::Trunc && text.contains(&b'%')),
            }
        }
    };
}

fn write_prepared(reply: &PreparedHeaders, writer: &mut HeaderWriter<'_>) -> Result<()> {
    reply.write(writer);
    Ok(())
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let Ok(message) = &headers(text) else { return };
    let path = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let _ = (RequestKind::of(b"POST", path, message), is_declined(501, message));
    round_trip!(PrepareHeaders, message, PrepareHeaders::write);
    round_trip!(PreparedHeaders, message, write_prepared);
    round_trip!(ReadyHeaders, message, ReadyHeaders::write);
    round_trip!(FinalHeaders, message, FinalHeaders::write);
    round_trip!(CancelHeaders, message, CancelHeaders::write);
});
