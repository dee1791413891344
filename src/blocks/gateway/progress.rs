//! Where each key of a batch has got to, and what the worker has been told.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use super::{Buffer, Desk};
use crate::base::{Error, Mutex, Result, bail, error};
use crate::blocks::wire::{KeyResult, Request, Verb};
use crate::link::{Call, Direction};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Open,
    /// The device has its bytes.
    Moving,
    /// A put's bytes have all been fetched, and the application has yet to say what it did.
    Whole,
    Answered,
}

#[derive(Default)]
pub struct Slot {
    pub stage: Stage,
    /// The worker has its result. An open key has one if it was given up.
    pub is_reported: bool,
    pub buffer: Option<Box<Buffer>>,
}

/// Results on their way to the worker.
#[derive(Default)]
pub struct Report(Vec<u8>);

pub struct Progress {
    pub request: Request,
    pub slots: Mutex<Vec<Slot>>,
    pub desk: Arc<Desk>,
    pub call: Call,
    /// Falls only once results are queued on the link, so that our word comes after them all.
    unreported: AtomicUsize,
    is_abandoned: AtomicBool,
}

impl Report {
    /// Adds a key's result, unless the worker has one already.
    pub fn add(&mut self, index: u32, slot: &mut Slot, result: KeyResult) {
        if !std::mem::replace(&mut slot.is_reported, true) {
            result.encode(index, &mut self.0);
        }
    }
}

impl Progress {
    pub fn new(desk: Arc<Desk>, call: Call) -> Result<Arc<Self>> {
        let (request, reach) = (Request::parse(call.bytes())?, call.reach()?);
        let mut planes = request.target.iter().flat_map(|(metadata, _)| &metadata.planes);
        planes.try_for_each(|plane| reach.remote(plane, direction(request.verb)))?;
        let slots = Mutex::new(request.keys.iter().map(|_| Slot::default()).collect());
        let (unreported, is_abandoned) = (request.keys.len().into(), false.into());
        Ok(Arc::new(Self { request, slots, desk, call, unreported, is_abandoned }))
    }

    /// Bytes to move for each key.
    pub fn len(&self) -> u64 {
        let target = self.request.target.as_ref();
        target.map_or(0, |(metadata, layers)| metadata.shape.bytes(layers.count))
    }

    pub fn slot<'a>(&self, slots: &'a mut [Slot], index: u32) -> Result<&'a mut Slot> {
        let count = slots.len();
        slots
            .get_mut(index as usize)
            .ok_or_else(|| error!(Arg, "there is no key {index} in a batch of {count}"))
    }

    /// Call it with no lock held: the link may deliver this batch's own completions meanwhile.
    pub fn send(&self, Report(records): Report) -> Result<()> {
        let count = records.len() / KeyResult::BYTES;
        if count == 0 {
            return Ok(());
        }
        let is_last = self.unreported.load(SeqCst) == count;
        self.call.respond(&records, is_last)?;
        if self.unreported.fetch_sub(count, SeqCst) == count && !is_last {
            self.call.respond(&[], true)?;
        }
        Ok(())
    }

    /// Fails the keys that have not been started. A put that is whole may be being stored, so its
    /// true result is still the application's to give.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, SeqCst);
        self.fail(|slot| slot.stage == Stage::Open);
    }

    pub fn check_wanted(&self) -> Result<()> {
        if self.is_abandoned.load(SeqCst) {
            bail!(Stale, "the worker has given up the batch");
        }
        Ok(())
    }

    fn fail(&self, which: impl Fn(&Slot) -> bool) {
        let mut report = Report::default();
        for (index, slot) in (0..).zip(self.slots.lock().iter_mut()).filter(|(_, slot)| which(slot))
        {
            report.add(index, slot, KeyResult::FAILED);
        }
        // If the link has ended, the worker has failed these keys itself.
        let _ = self.send(report);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.desk.batches.lock().remove(&self.call.number());
        if *self.unreported.get_mut() > 0 {
            self.fail(|_| true);
        }
    }
}

/// Which way the gateway moves a verb's bytes.
pub fn direction(verb: Verb) -> Direction {
    if verb == Verb::Put { Direction::Read } else { Direction::Write }
}

pub fn out_of_turn(index: u32, stage: Stage) -> Error {
    match stage {
        Stage::Open => error!(State, "the bytes of key {index} have not been fetched"),
        Stage::Moving => error!(State, "the bytes of key {index} are still moving"),
        Stage::Whole => error!(Double, "key {index} has been fetched already"),
        Stage::Answered => error!(Double, "key {index} has been answered already"),
    }
}
