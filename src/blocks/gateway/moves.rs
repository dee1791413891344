//! The RDMA for some of a batch's keys, as one operation on the link.

use std::sync::Arc;

use super::progress::{Progress, Report, Slot, Stage, direction};
use crate::base::{Result, bail};
use crate::blocks::wire::{KeyResult, Verb, Verdict};
use crate::link::{Outcome, Plan, Regions, Step};
use crate::memory::Range;

/// The gateway's bytes for one key.
#[derive(Clone, Copy)]
struct Move {
    index: u32,
    block: u32,
    local: Step,
    len: u64,
}

#[derive(Default)]
pub struct Moves {
    moves: Vec<Move>,
    regions: Regions,
}

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.moves.is_empty()
    }

    /// Adds the first `len` bytes of `range`, or of the slot's staging buffer.
    pub fn add(
        &mut self,
        batch: &Progress,
        (index, slot): (u32, &Slot),
        range: Option<&Range>,
        len: u64,
    ) -> Result<()> {
        let Some((metadata, _)) = &batch.request.target else { bail!(Arg, "a has moves no bytes") };
        let (reach, direction) = (batch.call.reach()?, direction(batch.request.verb));
        let (mr, offset) = match (range, &slot.buffer) {
            (Some(range), _) => {
                (reach.local(range.region(), direction, &mut self.regions)?, range.offset())
            }
            (None, Some(buffer)) => (buffer.staging.mr().local_key(), 0),
            (None, None) => bail!(State, "key {index} has neither a range nor a staging buffer"),
        };
        let local = Step::new(mr, offset, len, metadata.planes[0].start);
        self.moves.push(Move {
            index,
            block: batch.request.keys[index as usize].block,
            local,
            len,
        });
        Ok(())
    }

    /// Moves keys that are marked as moving, and then calls `done`.
    pub fn start(self, batch: &Arc<Progress>, done: impl FnOnce(Result<()>) + Send + 'static) {
        let Some((metadata, layers)) = batch.request.target.clone() else { return done(Ok(())) };
        let (shape, planes, moves) = (metadata.shape, metadata.planes, self.moves.clone());
        let runs = self
            .moves
            .into_iter()
            .flat_map(move |it| layers.runs(shape.is_layered).map(move |run| (it, run)));
        let steps = runs.map(move |(Move { block, local, len, .. }, run)| {
            let (skip, (plane, offset)) =
                (shape.bytes(run.first - layers.first), shape.locate(block, run.first));
            let len = len.saturating_sub(skip).min(shape.bytes(run.count));
            local.part(skip, len, planes[plane].at(offset))
        });
        let (plan, held) =
            (Plan::new(direction(batch.request.verb), steps, self.regions), batch.clone());
        batch.call.transfer(plan, move |outcome| {
            let result = conclude(&held, &moves, outcome);
            drop(held);
            done(result);
        });
    }
}

fn conclude(batch: &Progress, moves: &[Move], outcome: Outcome) -> Result<()> {
    let (mut report, mut end, mut slots) = (Report::default(), 0u64, batch.slots.lock());
    for &Move { index, len, .. } in moves {
        let slot = &mut slots[index as usize];
        end = end.saturating_add(len);
        match batch.request.verb {
            Verb::Put if outcome.failure.is_none() => slot.stage = Stage::Whole,
            Verb::Put => {
                (slot.stage, slot.buffer) = (Stage::Open, None);
                report.add(index, slot, KeyResult::FAILED);
            }
            _ => {
                (slot.stage, slot.buffer) = (Stage::Answered, None);
                let landed = KeyResult { verdict: Verdict::Done, size: len };
                report.add(
                    index,
                    slot,
                    if end <= outcome.len { landed } else { KeyResult::FAILED },
                );
            }
        }
    }
    drop(slots);
    let sent = batch.send(report);
    outcome.failure.map_or(sent, |failure| Err(failure.error))
}
