//! Layouts, and copies of blocks by id.

use rcgate::base::{Result, Status};
use rcgate::blocks::*;
use rcgate::link::{Event, Operation, Rights};

use crate::rig::*;
use crate::support::{pattern, refused};

const ARRANGEMENTS: [(bool, bool); 4] =
    [(false, false), (false, true), (true, false), (true, true)];

fn copy(host: &Host, from: Blocks<'_>, to: Blocks<'_>, layers: Layers) -> Result<u64> {
    let tray = Collector::new();
    copy_locally(&host.engine, from, to, layers, tray.callback()).and_then(|()| tray.take())
}

#[test]
fn blocks_are_copied_between_local_layouts_of_either_arrangement() {
    let host = Host::client();
    for (one, other) in ARRANGEMENTS {
        let (from, to) = (Memory::new(&host, shape(4, one)), Memory::new(&host, shape(9, other)));
        (0..4).for_each(|block| from.fill(block, block as u64));
        assert_eq!(copy(&host, from.blocks(&[3, 1, 1]), to.blocks(&[8, 0, 2]), ALL), Ok(9000));
        assert_eq!(
            copy(&host, from.blocks(&[2]), to.blocks(&[5]), Layers { first: 0, count: 2 }),
            Ok(2000)
        );
        assert!(
            [(8, 3), (0, 1), (2, 1)]
                .iter()
                .all(|&(block, seed)| to.block(block) == pattern(BLOCK, seed))
        );
        assert!(
            to.block(5) == [pattern(2 * LAYER, 2), vec![0; LAYER]].concat()
                && to.block(1) == [0; BLOCK]
        );
        refused(
            copy(&host, from.blocks(&[0, 1]), from.blocks(&[1, 2]), ALL),
            Status::Arg,
            "block 1 is both",
        );
        refused(copy(&host, from.blocks(&[4]), to.blocks(&[4]), ALL), Status::Arg, "no block 4");
    }
}

#[test]
fn blocks_are_offloaded_to_and_onboarded_from_a_peers_layout() {
    let (near, far) = pair();
    for (one, other) in ARRANGEMENTS {
        let (ours, theirs) =
            (Memory::new(&near, shape(4, one)), Memory::new(&far, shape(9, other)));
        theirs.layout.expose(&far.link, Rights::ReadWrite).unwrap();
        let metadata = theirs.layout.export(Some(&far.link)).unwrap();
        let imported = Layout::import(&metadata, Some(&ours.layout)).unwrap();
        let remote = |ids| Blocks { layout: &imported, ids };
        (0..2).for_each(|block| ours.fill(block, block as u64));
        copy_with_peer(&near.link, ours.blocks(&[0, 1]), remote(&[8, 3]), ALL, Some(5), 1.into())
            .unwrap();
        assert!(matches!(far.next().1, Event::Landed(notice) if notice.immediate() == 5));
        assert!(theirs.block(8) == pattern(BLOCK, 0) && theirs.block(3) == pattern(BLOCK, 1));
        assert_eq!(near.done(1).len, 6000);
        let last = Layers { first: 2, count: 1 };
        copy_with_peer(&near.link, remote(&[3]), ours.blocks(&[2]), last, None, 2.into()).unwrap();
        assert_eq!(near.done(2).operation, Operation::Read);
        assert!(ours.block(2) == [&[0; 2 * LAYER], &pattern(BLOCK, 1)[2 * LAYER..]].concat());
        let wrong_way =
            copy_with_peer(&far.link, theirs.blocks(&[0]), remote(&[1]), ALL, None, 3.into());
        refused(wrong_way, Status::Arg, "this link's peer");
    }
}

#[test]
fn a_layout_that_does_not_match_is_refused_naming_the_field() {
    let (host, like) = (Host::client(), shape(4, false));
    let ours = Memory::new(&host, like);
    for (shape, field) in [
        (Shape { layers: 2, ..like }, "layers is 3 in one, 2"),
        (Shape { layer_bytes: 999, ..like }, "layer_bytes"),
        (Shape { format: 8, ..like }, "format"),
    ] {
        let other = Memory::new(&host, shape);
        let metadata = other.layout.export(None).unwrap();
        assert_eq!(Layout::import(&metadata, None).unwrap().shape(), shape);
        refused(Layout::import(&metadata, Some(&ours.layout)), Status::Arg, field);
        refused(copy(&host, ours.blocks(&[0]), other.blocks(&[0]), ALL), Status::Arg, field);
    }
    for (shape, status, naming) in [
        (Shape { blocks: 0, ..like }, Status::Arg, "blocks"),
        (Shape { layers: 4097, ..like }, Status::Arg, "layers"),
        (Shape { layer_bytes: u64::MAX, ..like }, Status::Arg, "layer_bytes"),
        (Shape { is_layered: true, ..like }, Status::Arg, "one for each"),
        (Shape { blocks: 5, ..like }, Status::Short, "15000 bytes"),
    ] {
        refused(Layout::new(shape, ours.planes.clone()), status, naming);
    }
}
