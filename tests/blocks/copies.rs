//! Layouts, and copies of blocks by id.

use rcgate::base::{Result, Status};
use rcgate::blocks::*;
use rcgate::link::{Direction, Event, Operation, Rights};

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
        (Shape { split: Split { rows: 2, ..Split::WHOLE }, ..like }, "rows"),
        (Shape { split: Split { shards: 2, ..Split::WHOLE }, ..like }, "times shards is 1000"),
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
        (Shape { block_stride: 2999, ..like }, Status::Arg, "a block takes 3000"),
        (Shape { block_stride: u64::MAX, ..like }, Status::Arg, "block_stride"),
        (Shape { block_stride: 3001, ..like }, Status::Short, "12003 bytes"),
        (Shape { split: Split { rows: 3, ..Split::WHOLE }, ..like }, Status::Arg, "3 rows"),
        (Shape { split: Split { rows: 0, ..Split::WHOLE }, ..like }, Status::Arg, "0 rows"),
        (Shape { split: Split { shard: 1, ..Split::WHOLE }, ..like }, Status::Arg, "shard is 1"),
        (Shape { blocks: 5, ..like }, Status::Short, "15000 bytes"),
    ] {
        refused(Layout::new(shape, ours.planes.clone()), status, naming);
    }
}

/// One rank's layout, with gaps between its blocks, of layers that are 10 rows of 100 bytes.
fn rank(host: &Host, (shard, shards): (u32, u32), is_layered: bool) -> Memory {
    let (split, layer_bytes) = (Split { rows: 10, shards, shard }, 1000 / u64::from(shards));
    Memory::new(host, Shape { split, layer_bytes, block_stride: 3333, ..shape(3, is_layered) })
}

fn shard_of(block: &[u8], (shard, shards): (u32, u32)) -> Vec<u8> {
    let pieces = block.chunks(100 / shards as usize).skip(shard as usize);
    pieces.step_by(shards as usize).flatten().copied().collect()
}

#[test]
fn blocks_are_copied_between_any_tensor_parallel_sizes() {
    let (host, block) = (Host::client(), pattern(BLOCK, 1));
    for (one, other) in ARRANGEMENTS {
        let [whole, joined] = [(); 2].map(|()| rank(&host, (0, 1), one));
        whole.fill(2, 1);
        let halves = [0, 1].map(|shard| rank(&host, (shard, 2), other));
        for half in &halves {
            assert_eq!(copy(&host, whole.blocks(&[2]), half.blocks(&[1]), ALL), Ok(1500));
        }
        for (shard, sources) in (0..).zip([0..1, 0..1, 0..2, 1..2, 1..2]) {
            let fifth = rank(&host, (shard, 5), one);
            for (index, half) in halves.iter().enumerate() {
                let copied = copy(&host, half.blocks(&[1]), fifth.blocks(&[2]), ALL);
                if sources.contains(&index) {
                    copied.unwrap();
                } else {
                    refused(copied, Status::Arg, "no bytes in common");
                }
            }
            assert!(fifth.block(2) == shard_of(&block, (shard, 5)));
            copy(&host, fifth.blocks(&[2]), joined.blocks(&[1]), ALL).unwrap();
        }
        assert!(joined.block(1) == block);
        assert!(joined.block(0) == [0; BLOCK] && joined.block(2) == [0; BLOCK]);
    }
}

#[test]
fn a_rank_reads_its_shard_of_a_peers_block_and_tells_the_peer() {
    let (near, far) = pair();
    let (ours, theirs) = (rank(&near, (1, 2), true), rank(&far, (0, 1), false));
    theirs.fill(1, 4);
    theirs.layout.expose(&far.link, Rights::Read).unwrap();
    let metadata = theirs.layout.export(Some(&far.link)).unwrap();
    let layout = &Layout::import(&metadata, Some(&ours.layout)).unwrap();
    let from = Blocks { layout, ids: &[1] };
    copy_with_peer(&near.link, from, ours.blocks(&[2]), ALL, Some(9), 1.into()).unwrap();
    let Event::Landed(notice) = far.next().1 else { panic!("no notice came") };
    assert_eq!((notice.direction(), notice.immediate(), notice.size()), (Direction::Read, 9, 1500));
    assert!(ours.block(2) == shard_of(&pattern(BLOCK, 4), (1, 2)));
    assert_eq!(near.done(1).len, 1500);
}
