//! Telling whether a header offers the client's memory, in a vendor's form that we may not know.

use super::memory_token::V3_PREFIX;

/// Every such header that we have met has one of these at either end of a part of its name.
const WORDS: [&[u8]; 3] = [b"rdma", b"cuobj", b"hipobj"];

/// The widths of the hex fields that start a token: cuObject's and hipObject v3's, then v1's.
const SERVED_SHAPES: [&[usize]; 2] = [&[16, 8, 8, 4, 6, 1, 32], &[32, 4, 8, 16, 16]];
const V1_SHAPE: &[usize] = &[88];
const LIBFABRIC_MARK: &[u8] = b":ofi1:";

/// Their values are the user's own text, which may look like anything.
const USER_TEXT: [&[u8]; 4] = [
    b"x-amz-tagging",
    b"x-amz-copy-source",
    b"x-amz-website-redirect-location",
    b"content-disposition",
];

/// Whether it says only that the request's token is cuObject's, as NooBaa's client and elbencho do.
pub(super) fn is_cuobj_agent(name: &[u8], value: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b"x-amz-rdma-agent") && value.eq_ignore_ascii_case(b"cuobj")
}

/// An empty value counts too: its client has still left the body out.
pub(crate) fn offers_rdma(name: &[u8], value: &[u8]) -> bool {
    let parts = || name.split(|byte| b"-_".contains(byte));
    // The user names x-amz-meta-* and its like, and they are only ever stored.
    let is_metadata = parts().nth(2).is_some_and(|part| part.eq_ignore_ascii_case(b"meta"));
    let is_user_text = || USER_TEXT.iter().any(|known| name.eq_ignore_ascii_case(known));
    !is_metadata && (parts().any(names_rdma) || (looks_like_token(value) && !is_user_text()))
}

fn names_rdma(part: &[u8]) -> bool {
    WORDS.iter().any(|word| {
        let mut stretches = part.windows(word.len());
        let ends = [stretches.next(), stretches.next_back()];
        ends.iter().flatten().any(|end| end.eq_ignore_ascii_case(word))
    })
}

fn looks_like_token(value: &[u8]) -> bool {
    let bare = value.strip_prefix(V3_PREFIX).unwrap_or(value);
    SERVED_SHAPES.iter().any(|widths| has_shape(bare, widths)) || looks_like_other_token(value)
}

/// Whether it is one that we know and do not serve: hipObject v1's, elbencho's or Ceph's.
pub(crate) fn looks_like_other_token(value: &[u8]) -> bool {
    has_shape(value, V1_SHAPE)
        || value.starts_with(b"rc:")
        || value.windows(LIBFABRIC_MARK.len()).any(|stretch| stretch == LIBFABRIC_MARK)
}

fn has_shape(value: &[u8], widths: &[usize]) -> bool {
    let mut fields = value.split(|&byte| byte == b':');
    let is_hex =
        |field: &[u8], width| field.len() == width && field.iter().all(u8::is_ascii_hexdigit);
    widths.iter().all(|&width| fields.next().is_some_and(|field| is_hex(field, width)))
}
