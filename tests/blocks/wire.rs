//! The parsers take what the encoders make, and refuse the rest without a panic.

use rcgate::base::{Rkey, Status};
use rcgate::blocks::wire::*;
use rcgate::device::Remote;
use rcgate::link::{Descriptor, Rights};

use crate::rig::{mangle, shape};
use crate::support::refused;

fn metadata() -> Metadata {
    let start = Remote { addr: 4096, rkey: Rkey(2) };
    let plane = Descriptor { owner: 1, start, len: 4000, rights: Rights::ReadWrite };
    Metadata { shape: shape(4, true), planes: vec![plane; 3] }
}

#[test]
fn metadata_and_requests_come_back_as_they_were() {
    let (mut bytes, layers) = (Vec::new(), Layers { first: 1, count: 2 });
    metadata().encode(&mut bytes);
    assert_eq!(Metadata::parse(&bytes), Ok(metadata()));
    mangle(&bytes, |bytes| Metadata::parse(bytes).is_ok(), false);

    let bytes =
        Request::encode(Verb::Put, &["a", "bcd"], Some((&metadata(), layers, &[3, 0]))).unwrap();
    let Request { verb, target, keys } = Request::parse(&bytes).unwrap();
    assert_eq!((verb, target), (Verb::Put, Some((metadata(), layers))));
    let keys = keys
        .iter()
        .map(|key| (&bytes[key.place.start as usize..key.place.end as usize], key.block));
    assert!(keys.eq([(&b"a"[..], 3), (b"bcd", 0)]));
    mangle(&bytes, |bytes| Request::parse(bytes).is_ok(), false);
}

#[test]
fn a_request_that_reaches_outside_its_layout_is_refused() {
    let parse = |metadata, first, block| {
        let target = Some((metadata, Layers { first, count: 1 }, &[block][..]));
        Request::parse(&Request::encode(Verb::Get, &["a"], target).unwrap())
    };
    let (whole, bare) = (metadata(), Metadata { planes: vec![], ..metadata() });
    let overgrown = Metadata { shape: shape(5, true), ..metadata() };
    refused(parse(&whole, 0, 4), Status::Arg, "no block 4");
    refused(parse(&whole, 3, 0), Status::Arg, "from layer 3");
    refused(parse(&bare, 0, 0), Status::Arg, "not exposed");
    refused(parse(&overgrown, 0, 0), Status::Arg, "plane size");
    refused(Request::parse(b"\x02\x01\xff\xff\xff\xff"), Status::Limit, "16384");
    refused(Request::parse(b"\x01\x01"), Status::Arg, "version 1");
}

#[test]
fn results_that_could_not_be_true_are_refused() {
    let (done, mut bytes) = (KeyResult { verdict: Verdict::Done, size: 10 }, Vec::new());
    done.encode(1, &mut bytes);
    assert_eq!(KeyResult::parse_all(&bytes, 2, 10), Ok(vec![KeyResult::FAILED, done]));
    assert_eq!(KeyResult::parse_all(&bytes[..12], 2, 10), Ok(vec![KeyResult::FAILED; 2]));
    refused(KeyResult::parse_all(&bytes, 1, 10), Status::Arg, "key");
    refused(KeyResult::parse_all(&bytes, 2, 9), Status::Arg, "size");
}
