//! A transfer's unfinished calls and their work requests, oldest first. No verbs are called here.

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::base::{Error, Result};
use crate::device::KeepAlive;
use crate::token::windows::{Piece, WindowPlan};

/// Gets a started call's result.
pub(crate) type OnDone = Box<dyn FnOnce(Result<()>) + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    /// It ends when its pieces and all earlier ones are done.
    Move,
    /// It also ends the transfer then.
    Finish,
    /// It succeeds when the transfer has ended, for whatever reason.
    AwaitEnd,
}

struct Call {
    kind: CallKind,
    pieces_left: usize,
    memory: SmallVec<[KeepAlive; 1]>,
    /// `None` if its caller is waiting.
    on_done: Option<OnDone>,
}

/// Calls are numbered from 1, in the order in which they were made.
#[derive(Default)]
pub(crate) struct Calls {
    queue: VecDeque<Call>,
    /// The first `posted` are on the queue pair.
    pub pieces: VecDeque<Piece>,
    pub posted: usize,
    /// How many calls have ended, and how many of those before the transfer failed.
    pub ended: u64,
    pub succeeded: u64,
    /// The results of started calls, which wait for the lock to be released.
    pub undelivered: VecDeque<(OnDone, Result<()>)>,
    pub is_delivering: bool,
}

impl Calls {
    /// Gives the new call's number.
    pub(crate) fn push(
        &mut self,
        kind: CallKind,
        plan: WindowPlan,
        on_done: Option<OnDone>,
    ) -> u64 {
        let (pieces_left, memory) = (plan.pieces.len(), plan.memory);
        self.pieces.extend(plan.pieces.as_slice());
        self.queue.push_back(Call { kind, pieces_left, memory, on_done });
        self.ended + self.queue.len() as u64
    }

    /// Counts the completion of the oldest piece.
    pub(crate) fn piece_done(&mut self) {
        self.pieces.pop_front();
        self.posted -= 1;
        if let Some(call) = self.queue.iter_mut().find(|call| call.pieces_left > 0) {
            call.pieces_left -= 1;
        }
    }

    /// Ends the moves that are done, and says whether a finish is now done too.
    pub(crate) fn end_those_done(&mut self) -> bool {
        while let Some(oldest) = self.queue.front().filter(|call| call.pieces_left == 0) {
            if oldest.kind != CallKind::Move {
                return oldest.kind == CallKind::Finish;
            }
            self.succeed_oldest();
        }
        false
    }

    pub(crate) fn succeed_oldest(&mut self) {
        self.succeeded += 1;
        self.end_oldest(|_| Ok(()));
    }

    /// Call it only when the queue pair can touch no memory.
    pub(crate) fn fail_all(&mut self, failure: &Error) {
        (self.posted, self.pieces) = (0, VecDeque::new());
        while !self.queue.is_empty() {
            self.end_oldest(
                |kind| if kind == CallKind::AwaitEnd { Ok(()) } else { Err(failure.clone()) },
            );
        }
    }

    fn end_oldest(&mut self, result: impl FnOnce(CallKind) -> Result<()>) {
        let Some(Call { kind, memory, on_done, .. }) = self.queue.pop_front() else { return };
        // The result says that the memory is free.
        drop(memory);
        self.ended += 1;
        if let Some(on_done) = on_done {
            self.undelivered.push_back((on_done, result(kind)));
        }
    }
}
