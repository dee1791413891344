//! The RDMA for some of a batch's keys, as one operation on the link.

use std::sync::Arc;

use super::state::{BatchState, KeyStage, KeyState, ResultRecords, direction};
use crate::base::{Result, bail};
use crate::blocks::wire::{KeyResult, Verb, Verdict};
use crate::link::{EventReservation, Outcome, Plan, Regions, Step};
use crate::memory::Range;

/// The gateway's bytes for one key.
#[derive(Clone, Copy)]
struct KeyTransfer {
    index: u32,
    block: u32,
    local: Step,
    len: u64,
}

#[derive(Default)]
pub(crate) struct KeyTransfers {
    transfers: Vec<KeyTransfer>,
    regions: Regions,
}

impl KeyTransfers {
    pub(super) fn is_empty(&self) -> bool {
        self.transfers.is_empty()
    }

    /// Adds the first `len` bytes of `range`, or of the key's staging buffer.
    pub(super) fn add(
        &mut self,
        batch: &BatchState,
        (index, key): (u32, &KeyState),
        range: Option<&Range>,
        len: u64,
    ) -> Result<()> {
        let Some((metadata, _)) = &batch.request.target else { bail!(Arg, "a has moves no bytes") };
        let (scope, direction) = (batch.call.scope()?, direction(batch.request.verb));
        let (mr, offset) = match (range, &key.buffer) {
            (Some(range), _) => {
                (scope.local(range.region(), direction, &mut self.regions)?, range.offset())
            }
            (None, Some(buffer)) => match buffer.staging.region() {
                Some(region) if scope.spans_ports() => {
                    (scope.local(region, direction, &mut self.regions)?, 0)
                }
                _ => (buffer.staging.mr().local_key(), 0),
            },
            (None, None) => bail!(State, "key {index} has neither a range nor a staging buffer"),
        };
        let local = Step::new(mr.sge(offset, 0), len, metadata.planes[0].start);
        self.transfers.push(KeyTransfer {
            index,
            block: batch.request.keys[index as usize].block,
            local,
            len,
        });
        Ok(())
    }

    /// Moves keys that are marked as moving, and then calls `done`.
    pub(super) fn start(
        self,
        batch: &Arc<BatchState>,
        reserved: &EventReservation<'_>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let Some((metadata, layers)) = batch.request.target.clone() else { return done(Ok(())) };
        let (shape, planes, transfers) = (metadata.shape, metadata.planes, self.transfers.clone());
        let runs = self
            .transfers
            .into_iter()
            .flat_map(move |it| layers.runs(shape.is_layered).map(move |run| (it, run)));
        let steps = runs.map(move |(KeyTransfer { block, local, len, .. }, run)| {
            let (skip, (plane, offset)) =
                (shape.bytes(run.first - layers.first), shape.locate(block, run.first));
            let len = len.saturating_sub(skip).min(shape.bytes(run.count));
            local.part(skip, len, planes[plane].at(offset))
        });
        let (plan, held) =
            (Plan::new(direction(batch.request.verb), steps, self.regions), batch.clone());
        batch.call.transfer(reserved, plan, move |outcome| {
            let result = on_transferred(&held, &transfers, outcome);
            drop(held);
            done(result);
        });
    }
}

fn on_transferred(batch: &BatchState, transfers: &[KeyTransfer], outcome: Outcome) -> Result<()> {
    let (mut records, mut end, mut keys) = (ResultRecords::default(), 0u64, batch.keys.lock());
    for &KeyTransfer { index, len, .. } in transfers {
        let key = &mut keys[index as usize];
        end = end.saturating_add(len);
        match batch.request.verb {
            Verb::Put if outcome.failure.is_none() => key.stage = KeyStage::Whole,
            Verb::Put => {
                (key.stage, key.buffer) = (KeyStage::Open, None);
                records.add(index, key, KeyResult::FAILED);
            }
            _ => {
                (key.stage, key.buffer) = (KeyStage::Answered, None);
                let landed = KeyResult { verdict: Verdict::Done, size: len };
                records.add(
                    index,
                    key,
                    if end <= outcome.len { landed } else { KeyResult::FAILED },
                );
            }
        }
    }
    drop(keys);
    let sent = batch.send(records);
    outcome.failure.map_or(sent, |failure| Err(failure.error))
}
