//! A worker's request, as the gateway's application answers it.

use std::sync::Arc;

use super::state::{BatchState, KeyStage, KeyState, ResultRecords, out_of_turn};
use super::transfers::KeyTransfers;
use crate::base::{Principal, Result, bail};
use crate::blocks::wire::{KeyResult, Metadata, Verb, Verdict};
use crate::memory::{Area, Range};

/// A batch of keys, to be answered in any order and from any thread. Dropping it fails the keys
/// that have no answer.
pub struct Batch(Arc<BatchState>);

/// The application's answer for one key.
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

/// Which bytes of each of the worker's blocks move. All zeros for a has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// Bytes in a whole block.
    pub block_bytes: u64,
    /// Where in it the layers that move start.
    pub offset: u64,
    /// How many bytes they have.
    pub len: u64,
    /// Bytes in one layer.
    pub layer_bytes: u64,
    /// The `format` of the worker's layout.
    pub format: u64,
}

impl Batch {
    pub(super) fn new(state: Arc<BatchState>) -> Self {
        Self(state)
    }

    /// What is asked.
    pub fn verb(&self) -> Verb {
        self.0.request.verb
    }

    /// Who asks: the principal of the link.
    pub fn principal(&self) -> Principal {
        self.0.service.principal
    }

    /// Its keys, in order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let (bytes, keys) = (self.0.call.bytes(), self.0.request.keys.iter());
        keys.map(|key| &bytes[key.place.start as usize..key.place.end as usize])
    }

    /// What moves for each key.
    pub fn extent(&self) -> Extent {
        let Some((Metadata { shape, .. }, layers)) = &self.0.request.target else {
            return Extent::default();
        };
        Extent {
            block_bytes: shape.bytes(shape.layers),
            offset: shape.bytes(layers.first),
            len: shape.bytes(layers.count),
            layer_bytes: shape.layer_bytes,
            format: shape.format,
        }
    }

    /// Refuses more answers or fetches than it has keys.
    pub(crate) fn check_count(&self, count: usize, what: &str) -> Result<()> {
        let keys = self.0.request.keys.len();
        if count > keys {
            bail!(Arg, "there are {count} {what} for {keys} keys");
        }
        Ok(())
    }

    /// A key's staging buffer, which is the caller's until the key is answered. For a get it is
    /// there to be filled, and may have to be registered first. For a put it is refused until the
    /// bytes have been fetched whole.
    pub fn staging(&self, index: u32) -> Result<Arc<Area>> {
        let (batch, verb) = (&self.0, self.verb());
        let mut fresh = None;
        loop {
            let mut keys = batch.keys.lock();
            let key = batch.key(&mut keys, index)?;
            match (verb, key.stage) {
                (Verb::Has, _) => bail!(Arg, "a has moves no bytes"),
                (Verb::Get, KeyStage::Open) | (Verb::Put, KeyStage::Whole) => {}
                (_, stage) => return Err(out_of_turn(index, stage)),
            }
            if key.buffer.is_none() {
                key.buffer = fresh.take();
            }
            match &key.buffer {
                Some(buffer) => return Ok(buffer.staging.area().clone()),
                None if verb == Verb::Put => bail!(State, "key {index} was not fetched to staging"),
                None => drop(keys),
            }
            batch.check_wanted()?;
            fresh = Some(batch.service.take_buffer(batch.call.scope()?, batch.len())?);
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
        let reserved = batch.call.reserve_event()?;
        let staged = fetches.iter().filter(|fetch| fetch.into.is_none());
        let buffers = staged.map(|_| batch.service.take_buffer(batch.call.scope()?, len));
        let (mut buffers, mut transfers) =
            (buffers.collect::<Result<Vec<_>>>()?, KeyTransfers::default());
        let mut keys = batch.keys.lock();
        let claimed =
            self.claim(&mut keys, fetches.iter().map(|it| (it.index, it)), |fetch, key| {
                let (index, size) = (fetch.index, fetch.into.as_ref().map_or(len, Range::size));
                if key.stage != KeyStage::Open {
                    return Err(out_of_turn(index, key.stage));
                }
                if key.is_reported {
                    bail!(Stale, "key {index} has failed already");
                }
                if size < len {
                    bail!(Short, "key {index} has {len} bytes, and its range only {size}");
                }
                key.buffer = fetch.into.is_none().then(|| buffers.pop()).flatten();
                transfers
                    .add(batch, (index, key), fetch.into.as_ref(), len)
                    .map(|()| KeyStage::Moving)
            });
        if claimed.is_err() {
            let open = keys.iter_mut().filter(|key| key.stage == KeyStage::Open);
            open.for_each(|key| key.buffer = None);
        }
        drop((keys, fetches));
        claimed.map(|()| transfers.start(batch, &reserved, done))
    }

    /// Answers some keys. Once `done` is called their sources are free, and an error says that the
    /// worker did not get every answer. A refusal changes nothing.
    pub fn answer(
        &self,
        answers: Vec<Answer>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let (batch, verb, len) = (&self.0, self.verb(), self.0.len());
        let reserved = batch.call.reserve_event()?;
        let (mut keys, mut transfers, mut records) =
            (batch.keys.lock(), KeyTransfers::default(), ResultRecords::default());
        self.claim(&mut keys, answers.iter().map(|it| (it.index, it)), |answer, key| {
            let (index, source) = (answer.index, answer.source.as_ref());
            match (verb, answer.verdict, key.stage) {
                (Verb::Put, Verdict::Done, KeyStage::Open)
                | (_, _, KeyStage::Moving | KeyStage::Answered) => {
                    Err(out_of_turn(index, key.stage))
                }
                (Verb::Get, Verdict::Done, _) if !key.is_reported => {
                    let size = source.map_or(answer.size, Range::size);
                    if size > len {
                        bail!(Arg, "key {index} has room for {len} bytes, not {size}");
                    }
                    transfers.add(batch, (index, key), source, size).map(|()| KeyStage::Moving)
                }
                _ => Ok(KeyStage::Answered),
            }
        })?;
        let mut was_too_late = false;
        for Answer { index, verdict, size, .. } in answers {
            let key = &mut keys[index as usize];
            if key.stage == KeyStage::Answered {
                let size = if verb == Verb::Has { size } else { len };
                let size = if verdict == Verdict::Done { size } else { 0 };
                was_too_late |= key.is_reported;
                key.buffer = None;
                records.add(index, key, KeyResult { verdict, size });
            }
        }
        drop(keys);
        let sent =
            batch.send(records).and(if was_too_late { batch.check_wanted() } else { Ok(()) });
        if transfers.is_empty() {
            done(sent);
        } else {
            transfers.start(batch, &reserved, |moved| done(sent.and(moved)));
        }
        Ok(())
    }

    /// Moves each item's key to the stage that `next` gives, or after an error, none of them.
    fn claim<T>(
        &self,
        keys: &mut [KeyState],
        items: impl ExactSizeIterator<Item = (u32, T)>,
        mut next: impl FnMut(T, &mut KeyState) -> Result<KeyStage>,
    ) -> Result<()> {
        let mut before = Vec::with_capacity(items.len().min(keys.len()));
        let claimed = items.into_iter().try_for_each(|(index, item)| {
            let key = self.0.key(keys, index)?;
            let stage = next(item, key)?;
            before.push((index, std::mem::replace(&mut key.stage, stage)));
            Ok(())
        });
        if claimed.is_err() {
            before.into_iter().rev().for_each(|(index, stage)| keys[index as usize].stage = stage);
        }
        claimed
    }
}
