//! Telling whether a header offers the client's memory, in a vendor's form that we may not know.

/// Every such header that we have met has one of these at either end of a part of its name.
const WORDS: [&[u8]; 3] = [b"rdma", b"cuobj", b"hipobj"];

/// The hex fields that start a token: cuObject's, hipObject v3's, and hipObject v1's.
const TOKEN_SHAPES: [&[usize]; 3] = [&[16, 8, 8, 4, 6, 1, 32], &[32, 4, 8, 16, 16], &[88]];
const SHORTEST_TOKEN: usize = 80;
/// versitygw's and elbencho's.
const TOKEN_PREFIXES: [&[u8]; 2] = [b"AMD:RC:3:", b"rc:"];
const LIBFABRIC_MARK: &[u8] = b":ofi1:";

/// An empty value counts too: its client has still left the body out.
pub fn offers_rdma(name: &[u8], value: &[u8]) -> bool {
    let parts = || name.split(|byte| b"-_".contains(byte));
    // The user names x-amz-meta-* and its like, and they are only ever stored.
    let is_metadata = parts().nth(2).is_some_and(|part| part.eq_ignore_ascii_case(b"meta"));
    !is_metadata && (parts().any(names_rdma) || looks_like_token(value))
}

fn names_rdma(part: &[u8]) -> bool {
    WORDS.iter().any(|word| {
        let mut stretches = part.windows(word.len());
        let ends = [stretches.next(), stretches.next_back()];
        ends.iter().flatten().any(|end| end.eq_ignore_ascii_case(word))
    })
}

fn looks_like_token(value: &[u8]) -> bool {
    if value.windows(LIBFABRIC_MARK.len()).any(|stretch| stretch == LIBFABRIC_MARK) {
        return true;
    }
    let value =
        TOKEN_PREFIXES.iter().find_map(|prefix| value.strip_prefix(*prefix)).unwrap_or(value);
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
