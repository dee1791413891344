//! Telling whether a header offers the client's memory, in a vendor's form that we may not know.

/// Every such header that we have met has one of these in its name.
const WORDS: [&[u8]; 3] = [b"rdma", b"cuobj", b"hipobj"];
/// The user names these, and they are only ever stored.
const USER_METADATA: &[u8] = b"x-amz-meta-";

/// The hex fields that start a token: cuObject's, hipObject v3's, and hipObject v1's.
const TOKEN_SHAPES: [&[usize]; 3] = [&[16, 8, 8, 4, 6, 1, 32], &[32, 4, 8, 16, 16], &[88]];
const SHORTEST_TOKEN: usize = 80;

/// An empty value counts too: its client has still left the body out.
pub fn offers_rdma(name: &[u8], value: &[u8]) -> bool {
    let is_metadata = name
        .get(..USER_METADATA.len())
        .is_some_and(|start| start.eq_ignore_ascii_case(USER_METADATA));
    let has_word =
        |word: &&[u8]| name.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word));
    !is_metadata && (WORDS.iter().any(has_word) || looks_like_token(value))
}

fn looks_like_token(value: &[u8]) -> bool {
    let value = value.strip_prefix(b"AMD:RC:3:").unwrap_or(value);
    let has_shape = |widths: &&[usize]| {
        let mut fields = value.split(|&byte| byte == b':');
        widths.iter().all(|&width| {
            fields.next().is_some_and(|field| {
                field.len() == width && field.iter().all(u8::is_ascii_hexdigit)
            })
        })
    };
    value.len() >= SHORTEST_TOKEN && TOKEN_SHAPES.iter().any(has_shape)
}
