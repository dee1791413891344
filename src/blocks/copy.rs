//! Copies of blocks by id, between two layouts that match.

use std::sync::Arc;

use super::Blocks;
use super::wire::{Layers, Overlap, Request, Shape};
use crate::base::{Result, bail};
use crate::engine::Engine;
use crate::link::{Direction, Link, OpOptions, Plan, Regions, Step};

/// A plane, and a place in it.
type Place = (usize, u64);

/// Copies between two of our own layouts in host memory, on one of the engine's threads. `done` is
/// given the bytes that were copied.
pub fn copy_locally(
    engine: &Engine,
    from: Blocks<'_>,
    to: Blocks<'_>,
    layers: Layers,
    done: impl FnOnce(Result<u64>) + Send + 'static,
) -> Result<()> {
    let runs = runs(from, to, layers)?;
    let (sources, targets) = (from.layout.ours()?.to_vec(), to.layout.ours()?.to_vec());
    if !sources.iter().chain(&targets).all(|plane| plane.region().area().is_on_host()) {
        bail!(Arg, "the CPU cannot reach device memory; a local copy needs host memory");
    }
    if !targets.iter().all(|plane| plane.region().area().is_writable()) {
        bail!(Arg, "cannot copy into a region that was registered as read-only");
    }
    engine.runtime.run(move || {
        let copied = runs.map(|((from_plane, from), (to_plane, to), len)| {
            let (source, target) = (&sources[from_plane], &targets[to_plane]);
            let (from, to) = ((source.offset() + from) as usize, (target.offset() + to) as usize);
            let (source, target) = (source.region().area(), target.region().area());
            target.copy_from(to, source, from, len as usize).map(|()| len)
        });
        let copied = copied.sum();
        drop((sources, targets));
        done(copied);
    });
    Ok(())
}

/// Copies between a layout of ours and one imported from the link's peer, in either direction. It
/// completes as a write or a read.
pub fn copy_with_peer(
    link: &Link,
    from: Blocks<'_>,
    to: Blocks<'_>,
    layers: Layers,
    immediate: Option<u32>,
    options: OpOptions,
) -> Result<()> {
    let (runs, scope) = (runs(from, to, layers)?, link.scope()?);
    let (direction, ours, peers) = match from.layout.ours() {
        Ok(ours) => (Direction::Write, ours, to.layout.peers()?),
        Err(_) => (Direction::Read, to.layout.ours()?, from.layout.peers()?),
    };
    peers.iter().try_for_each(|plane| scope.check_remote(plane, direction))?;
    let (mut regions, mut planes, peers) = (Regions::default(), Vec::new(), peers.to_vec());
    for plane in ours {
        let mr = scope.local(plane.region(), direction, &mut regions)?;
        planes.push(Step::new(mr.sge(plane.offset(), 0), plane.size(), peers[0].start));
    }
    let steps = runs.map(move |(from, to, len)| {
        let (ours, theirs) = if direction == Direction::Write { (from, to) } else { (to, from) };
        planes[ours.0].part(ours.1, len, peers[theirs.0].at(theirs.1))
    });
    link.start_plan(Plan::new(direction, steps, regions), immediate, options)
}

/// Checks a copy, and gives the source, the destination and the length of each run of bytes.
fn runs(
    from: Blocks<'_>,
    to: Blocks<'_>,
    layers: Layers,
) -> Result<impl Iterator<Item = (Place, Place, u64)> + Send + use<>> {
    let (count, max) = (from.ids.len(), Request::MAX_KEYS);
    if count != to.ids.len() {
        bail!(Arg, "there are {count} blocks to copy from and {} to copy to", to.ids.len());
    }
    if count > max {
        bail!(Limit, "a copy has at most {max} blocks, not {count}");
    }
    let (source, target): (Shape, Shape) = (from.layout.shape(), to.layout.shape());
    source.check_match(&target)?;
    let overlap = Overlap::of([source, target].map(|shape| (shape.split, shape.layer_bytes)))?;
    let layers = from.check(layers).and(to.check(layers))?;
    let written = to.check_distinct()?;
    if Arc::ptr_eq(from.layout, to.layout)
        && let Some(id) = from.ids.iter().find(|id| written.contains(*id))
    {
        bail!(Arg, "block {id} is both a source and a destination");
    }
    let pairs: Vec<_> = from.ids.iter().copied().zip(to.ids.iter().copied()).collect();
    Ok(pairs.into_iter().flat_map(move |(from, to)| {
        layers.runs(source.is_layered || target.is_layered).flat_map(move |run| {
            let (from, to) = (source.locate(from, run.first), target.locate(to, run.first));
            overlap.runs(run.count).map(move |([from_skip, to_skip], len)| {
                ((from.0, from.1 + from_skip), (to.0, to.1 + to_skip), len)
            })
        })
    }))
}
