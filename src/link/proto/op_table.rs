//! Outstanding operations, by number, by owner and by deadline.

use std::collections::{BTreeSet, VecDeque};

use hashbrown::HashMap;

use super::op::{Owner, PendingOp, Work};
use super::sending::Sending;
use crate::base::{Deadlines, Moment};

/// Counts from 1, and is never used again on its link.
pub(crate) type OpId = u64;

/// No operation has this number.
pub(crate) const NO_OP: OpId = 0;

/// Most operations complete with no cancel and long before their deadline. So they are indexed only
/// when an index is needed, and each of them at most once.
pub(crate) struct OpTable {
    /// Boxed, since an operation is too large to move about for every message.
    ops: HashMap<OpId, Box<PendingOp>>,
    last_id: OpId,
    /// How many are not answers.
    initiated: usize,
    indexed_through: OpId,
    /// No deadline that is missing from the index is earlier.
    unindexed_deadline: Moment,
    by_deadline: Deadlines<OpId>,
    by_owner: BTreeSet<(Owner, OpId)>,
}

impl OpTable {
    pub(super) fn new() -> Self {
        Self {
            ops: HashMap::new(),
            last_id: NO_OP,
            initiated: 0,
            indexed_through: NO_OP,
            unindexed_deadline: Moment::NEVER,
            by_deadline: Deadlines::default(),
            by_owner: BTreeSet::new(),
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.ops.len()
    }

    pub(crate) fn are_all_answers(&self) -> bool {
        self.initiated == 0
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: OpId) -> Option<&mut PendingOp> {
        self.ops.get_mut(&id).map(Box::as_mut)
    }

    /// The operation, unless it has failed.
    #[inline]
    pub(super) fn live(&mut self, id: OpId) -> Option<&mut PendingOp> {
        self.get_mut(id).filter(|op| op.failure.is_none())
    }

    /// The operation's message, if it is sending one.
    #[inline]
    pub(crate) fn sending(&mut self, id: OpId) -> Option<&mut Sending> {
        match &mut self.get_mut(id)?.work {
            Work::Send(sending) => Some(sending),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn insert(&mut self, op: Box<PendingOp>) -> (OpId, &mut PendingOp) {
        self.last_id += 1;
        self.initiated += usize::from(!op.is_answer());
        self.unindexed_deadline = self.unindexed_deadline.min(op.deadline);
        (self.last_id, self.ops.entry(self.last_id).or_insert(op))
    }

    #[inline]
    pub(super) fn remove(&mut self, id: OpId) -> Option<Box<PendingOp>> {
        let op = self.ops.remove(&id)?;
        self.initiated -= usize::from(!op.is_answer());
        if id <= self.indexed_through {
            self.by_deadline.remove(op.deadline, id);
            self.by_owner.remove(&(op.owner, id));
        }
        Some(op)
    }

    pub(crate) fn oldest_first(&self) -> Vec<OpId> {
        let mut ids = Vec::from_iter(self.ops.keys().copied());
        ids.sort_unstable();
        ids
    }

    /// Oldest first.
    pub(crate) fn owned_by(&mut self, owner: Owner) -> Vec<OpId> {
        self.update_indexes();
        self.by_owner.range((owner, NO_OP)..=(owner, OpId::MAX)).map(|&(_, id)| id).collect()
    }

    pub(crate) fn set_deadline(&mut self, id: OpId, deadline: Moment) {
        self.update_indexes();
        if let Some(op) = self.ops.get_mut(&id) {
            self.by_deadline.remove(op.deadline, id);
            self.by_deadline.insert(deadline, id);
            op.deadline = deadline;
        }
    }

    /// No operation's deadline is earlier.
    #[inline]
    pub(crate) fn next_deadline(&self) -> Moment {
        self.by_deadline.next().min(self.unindexed_deadline)
    }

    pub(crate) fn pop_due(&mut self, now: Moment) -> Option<OpId> {
        if self.unindexed_deadline <= now {
            self.update_indexes();
        }
        self.by_deadline.pop_due(now)
    }

    fn update_indexes(&mut self) {
        let unindexed = self.indexed_through + 1..=self.last_id;
        // Whichever is shorter is walked: the new numbers, or the table.
        let ids: Vec<_> = if self.last_id - self.indexed_through <= self.ops.capacity() as u64 {
            unindexed.filter(|id| self.ops.contains_key(id)).collect()
        } else {
            self.ops.keys().copied().filter(|id| unindexed.contains(id)).collect()
        };
        for id in ids {
            let op = &self.ops[&id];
            self.by_deadline.insert(op.deadline, id);
            self.by_owner.insert((op.owner, id));
        }
        (self.indexed_through, self.unindexed_deadline) = (self.last_id, Moment::NEVER);
    }
}

/// Operations that await their turn. One that ends meanwhile is not searched for: its number stays
/// until it reaches the front, or until such numbers are the greater part.
#[derive(Default)]
pub(crate) struct OpQueue(VecDeque<OpId>);

impl OpQueue {
    #[inline]
    pub(super) fn push(&mut self, id: OpId, table: &OpTable) {
        if self.0.len() > 2 * table.len() {
            self.0.retain(|id| table.ops.contains_key(id));
        }
        self.0.push_back(id);
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(super) fn front(&self) -> Option<OpId> {
        self.0.front().copied()
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        self.0.pop_front();
    }

    /// Sends the first to the back. There must be one.
    pub(crate) fn rotate(&mut self) {
        self.0.rotate_left(1);
    }
}
