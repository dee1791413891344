//! A worker's request, as the gateway's application answers it.

use std::sync::Arc;

use super::moves::Moves;
use super::progress::{Progress, Report, Slot, Stage, out_of_turn};
use crate::base::{Principal, Result, bail};
use crate::blocks::wire::{KeyResult, Layers, Shape, Verb, Verdict};
use crate::memory::{Area, Range};

/// A batch of keys, to be answered in any order and from any thread. Dropping it fails the keys
/// that have no answer.
pub struct Batch(Arc<Progress>);

/// What the application says of one key.
#[derive(Clone)]
pub struct Answer {
    /// The key's place in the batch.
    pub index: u32,
    /// What became of it.
    pub verdict: Verdict,
    /// For a has that is done, the object's size. For a get from staging, the bytes staged.
    pub size: u64,
    /// For a get that is done, its bytes; `None` takes them from the key's staging buffer.
    pub source: Option<Range>,
}

/// Where one key of a put is fetched to.
#[derive(Clone)]
pub struct Fetch {
    /// The key's place in the batch.
    pub index: u32,
    /// `None` for a staging buffer.
    pub into: Option<Range>,
}

impl Batch {
    pub(super) fn new(progress: Arc<Progress>) -> Self {
        Self(progress)
    }

    /// What is asked.
    pub fn verb(&self) -> Verb {
        self.0.request.verb
    }

    /// Who asks: the principal of the link.
    pub fn principal(&self) -> Principal {
        self.0.desk.principal
    }

    /// Its keys, in order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let (bytes, keys) = (self.0.call.bytes(), self.0.request.keys.iter());
        keys.map(|key| &bytes[key.place.start as usize..key.place.end as usize])
    }

    /// The shape of the worker's layout, and the layers that move. `None` for a has.
    pub fn target(&self) -> Option<(Shape, Layers)> {
        self.0.request.target.as_ref().map(|(metadata, layers)| (metadata.shape, *layers))
    }

    /// Bytes that move for each key: those of its layers.
    pub fn bytes_for_each(&self) -> u64 {
        self.0.len()
    }

    /// A key's staging buffer, which is the caller's until the key is answered. For a get it is
    /// there to be filled, and may have to be registered first. For a put it is refused until the
    /// bytes have been fetched whole.
    pub fn staging(&self, index: u32) -> Result<Arc<Area>> {
        let (batch, verb) = (&self.0, self.verb());
        let mut fresh = None;
        loop {
            let mut slots = batch.slots.lock();
            let slot = batch.slot(&mut slots, index)?;
            match (verb, slot.stage) {
                (Verb::Has, _) => bail!(Arg, "a has moves no bytes"),
                (Verb::Get, Stage::Open) | (Verb::Put, Stage::Whole) => {}
                (_, stage) => return Err(out_of_turn(index, stage)),
            }
            if slot.buffer.is_none() {
                slot.buffer = fresh.take();
            }
            match &slot.buffer {
                Some(buffer) => return Ok(buffer.staging.area().clone()),
                None if verb == Verb::Put => bail!(State, "key {index} was not fetched to staging"),
                None => drop(slots),
            }
            batch.check_wanted()?;
            fresh = Some(batch.desk.take_buffer(&batch.call.reach()?.rail, batch.len())?);
        }
    }

    /// Starts to read the bytes of some of a put's keys. If `done` is given an error, those keys
    /// have failed, and what was read must not be used. A refusal changes nothing.
    pub fn fetch(
        &self,
        fetches: Vec<Fetch>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let (batch, len) = (&self.0, self.0.len());
        if self.verb() != Verb::Put {
            bail!(State, "only a put has bytes to fetch");
        }
        batch.check_wanted()?;
        let staged = fetches.iter().filter(|fetch| fetch.into.is_none());
        let buffers = staged.map(|_| batch.desk.take_buffer(&batch.call.reach()?.rail, len));
        let (mut buffers, mut moves) = (buffers.collect::<Result<Vec<_>>>()?, Moves::default());
        let mut slots = batch.slots.lock();
        let claimed =
            self.claim(&mut slots, fetches.iter().map(|it| (it.index, it)), |fetch, slot| {
                let (index, size) = (fetch.index, fetch.into.as_ref().map_or(len, Range::size));
                if slot.stage != Stage::Open {
                    return Err(out_of_turn(index, slot.stage));
                }
                if slot.is_reported {
                    bail!(Stale, "key {index} has failed already");
                }
                if size < len {
                    bail!(Short, "key {index} has {len} bytes, and its range only {size}");
                }
                slot.buffer = fetch.into.is_none().then(|| buffers.pop()).flatten();
                moves.add(batch, (index, slot), fetch.into.as_ref(), len).map(|()| Stage::Moving)
            });
        if claimed.is_err() {
            let open = slots.iter_mut().filter(|slot| slot.stage == Stage::Open);
            open.for_each(|slot| slot.buffer = None);
        }
        drop((slots, fetches));
        claimed.map(|()| moves.start(batch, done))
    }

    /// Answers some keys. Once `done` is called their sources are free, and an error says that the
    /// worker did not get every answer. A refusal changes nothing.
    pub fn answer(
        &self,
        answers: Vec<Answer>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let (batch, verb, len) = (&self.0, self.verb(), self.0.len());
        let (mut slots, mut moves, mut report) =
            (batch.slots.lock(), Moves::default(), Report::default());
        self.claim(&mut slots, answers.iter().map(|it| (it.index, it)), |answer, slot| {
            let (index, source) = (answer.index, answer.source.as_ref());
            match (verb, answer.verdict, slot.stage) {
                (Verb::Put, Verdict::Done, Stage::Open)
                | (_, _, Stage::Moving | Stage::Answered) => Err(out_of_turn(index, slot.stage)),
                (Verb::Get, Verdict::Done, _) if !slot.is_reported => {
                    let size = source.map_or(answer.size, Range::size);
                    if size > len {
                        bail!(Arg, "key {index} has room for {len} bytes, not {size}");
                    }
                    moves.add(batch, (index, slot), source, size).map(|()| Stage::Moving)
                }
                _ => Ok(Stage::Answered),
            }
        })?;
        let mut was_too_late = false;
        for Answer { index, verdict, size, .. } in answers {
            let slot = &mut slots[index as usize];
            if slot.stage == Stage::Answered {
                let size = if verb == Verb::Has { size } else { len };
                let size = if verdict == Verdict::Done { size } else { 0 };
                was_too_late |= slot.is_reported;
                slot.buffer = None;
                report.add(index, slot, KeyResult { verdict, size });
            }
        }
        drop(slots);
        let sent = batch.send(report).and(if was_too_late { batch.check_wanted() } else { Ok(()) });
        match moves.is_empty() {
            true => done(sent),
            false => moves.start(batch, |moved| done(sent.and(moved))),
        }
        Ok(())
    }

    /// Moves each item's key to the stage that `next` gives, or after an error, none of them.
    fn claim<T>(
        &self,
        slots: &mut [Slot],
        items: impl ExactSizeIterator<Item = (u32, T)>,
        mut next: impl FnMut(T, &mut Slot) -> Result<Stage>,
    ) -> Result<()> {
        let mut before = Vec::with_capacity(items.len().min(slots.len()));
        let claimed = items.into_iter().try_for_each(|(index, item)| {
            let slot = self.0.slot(slots, index)?;
            let stage = next(item, slot)?;
            before.push((index, std::mem::replace(&mut slot.stage, stage)));
            Ok(())
        });
        if claimed.is_err() {
            before.into_iter().rev().for_each(|(index, stage)| slots[index as usize].stage = stage);
        }
        claimed
    }
}
