//! Where each key of a batch has got to, and what the worker has been told.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::{ChargedBuffer, LinkService};
use crate::base::{Error, Mutex, Result, bail, error};
use crate::blocks::wire::{KeyResult, Request, Verb};
use crate::link::{Call, Direction};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum KeyStage {
    #[default]
    Open,
    /// The device has its bytes.
    Moving,
    /// A put's bytes have all been fetched, and the application has yet to say what it did.
    Whole,
    Answered,
}

#[derive(Default)]
pub(crate) struct KeyState {
    pub stage: KeyStage,
    /// The worker has its result. An open key has one if it was given up.
    pub is_reported: bool,
    pub buffer: Option<Box<ChargedBuffer>>,
}

/// Results on their way to the worker.
#[derive(Default)]
pub(crate) struct ResultRecords {
    bytes: Vec<u8>,
    /// How many have each verdict.
    verdicts: [u64; 4],
    total_size: u64,
}

pub(crate) struct BatchState {
    pub request: Request,
    pub keys: Mutex<Vec<KeyState>>,
    pub service: Arc<LinkService>,
    pub call: Call,
    /// Falls only once results are queued on the link, so that Finished comes after them all.
    unreported: AtomicUsize,
    is_abandoned: AtomicBool,
}

impl ResultRecords {
    /// Adds a key's result, unless the worker has one already.
    pub(super) fn add(&mut self, index: u32, key: &mut KeyState, result: KeyResult) {
        if !std::mem::replace(&mut key.is_reported, true) {
            result.encode(index, &mut self.bytes);
            self.verdicts[result.verdict as usize] += 1;
            self.total_size = self.total_size.saturating_add(result.size);
        }
    }
}

impl BatchState {
    pub(super) fn new(service: Arc<LinkService>, call: Call) -> Result<Arc<Self>> {
        let (request, scope) = (Request::parse(call.bytes())?, call.scope()?);
        let planes = request.target.as_ref().map_or(&[][..], |(metadata, _)| &metadata.planes);
        planes.iter().try_for_each(|plane| scope.check_remote(plane, direction(request.verb)))?;
        let serving_cost = Request::serving_cost(request.keys.len(), planes.len());
        if call.cost() < call.bytes().len() as u64 + u64::from(serving_cost) {
            bail!(Arg, "it took too little credit for its {} keys", request.keys.len());
        }
        let keys = Mutex::new(request.keys.iter().map(|_| KeyState::default()).collect());
        let (unreported, is_abandoned) = (request.keys.len().into(), false.into());
        Ok(Arc::new(Self { request, keys, service, call, unreported, is_abandoned }))
    }

    /// Bytes to move for each key.
    pub(super) fn len(&self) -> u64 {
        let target = self.request.target.as_ref();
        target.map_or(0, |(metadata, layers)| metadata.shape.bytes(layers.count))
    }

    pub(super) fn key<'a>(&self, keys: &'a mut [KeyState], index: u32) -> Result<&'a mut KeyState> {
        let count = keys.len();
        keys.get_mut(index as usize)
            .ok_or_else(|| error!(Arg, "there is no key {index} in a batch of {count}"))
    }

    /// Call it with no lock held: the link may deliver this batch's own completions meanwhile.
    pub(super) fn send(&self, records: ResultRecords) -> Result<()> {
        let count = records.bytes.len() / KeyResult::BYTES;
        if count == 0 {
            return Ok(());
        }
        let is_last = self.unreported.load(SeqCst) == count;
        self.count(&records);
        self.call.respond(&records.bytes, is_last)?;
        if self.unreported.fetch_sub(count, SeqCst) == count && !is_last {
            self.call.respond(&[], true)?;
        }
        Ok(())
    }

    /// Fails the keys that have not been started. A put that is whole may be being stored, so its
    /// true result is still the application's to give.
    pub(crate) fn abandon(&self) {
        self.is_abandoned.store(true, SeqCst);
        self.fail(|key| key.stage == KeyStage::Open);
    }

    pub(crate) fn check_wanted(&self) -> Result<()> {
        if self.is_abandoned.load(SeqCst) {
            bail!(Stale, "the worker has given up the batch");
        }
        Ok(())
    }

    fn count(&self, records: &ResultRecords) {
        let stats = &mut *self.service.gateway.stats.lock();
        stats.keys.iter_mut().zip(records.verdicts).for_each(|(total, count)| *total += count);
        match self.request.verb {
            Verb::Has => {}
            Verb::Get => stats.get_bytes += records.total_size,
            Verb::Put => stats.put_bytes += records.total_size,
        }
    }

    fn fail(&self, which: impl Fn(&KeyState) -> bool) {
        let mut records = ResultRecords::default();
        for (index, key) in (0..).zip(self.keys.lock().iter_mut()).filter(|(_, key)| which(key)) {
            records.add(index, key, KeyResult::FAILED);
        }
        // If the link has ended, the worker has failed these keys itself.
        let _ = self.send(records);
    }
}

impl Drop for BatchState {
    fn drop(&mut self) {
        self.service.batches.lock().remove(&self.call.number());
        if *self.unreported.get_mut() > 0 {
            self.fail(|_| true);
        }
    }
}

/// Which way the gateway moves a verb's bytes.
pub(super) fn direction(verb: Verb) -> Direction {
    if verb == Verb::Put { Direction::Read } else { Direction::Write }
}

pub(crate) fn out_of_turn(index: u32, stage: KeyStage) -> Error {
    match stage {
        KeyStage::Open => error!(State, "the bytes of key {index} have not been fetched"),
        KeyStage::Moving => error!(State, "the bytes of key {index} are still moving"),
        KeyStage::Whole => error!(Double, "key {index} has been fetched already"),
        KeyStage::Answered => error!(Double, "key {index} has been answered already"),
    }
}
