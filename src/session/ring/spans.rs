//! Disjoint spans of a number line, in order, each with its expiry.

use crate::base::Moment;

/// A block that grows past this many spans is halved, so a change moves little memory.
const BLOCK: usize = 64;
/// A block's room changes by this many spans, so little of it is ever empty.
const STEP: usize = 8;

/// From `start` up to, but not including, `end`.
#[derive(Clone, Copy)]
#[repr(Rust, packed(4))]
pub struct Span {
    end: u64,
    len: u32,
    expires: Moment,
}

impl Span {
    #[inline(always)]
    pub fn new(start: u64, end: u64, expires: Moment) -> Self {
        Self { end, len: (end - start) as u32, expires }
    }

    #[inline]
    fn start(self) -> u64 {
        self.end - u64::from(self.len)
    }

    #[inline]
    fn is_live(self, now: Moment) -> bool {
        now < { self.expires }
    }
}

/// Never empty.
struct Block {
    /// Where its last span ends, so that a search need not visit the blocks that it passes.
    end: u64,
    spans: Vec<Span>,
}

/// A block, and a place in it.
type Position = (usize, usize);

/// A sorted array, cut into blocks.
#[derive(Default)]
pub struct Spans(Vec<Block>);

impl Spans {
    /// Whether a span that has not expired touches `start..end`.
    #[inline(always)]
    pub fn any_live(&self, start: u64, end: u64, now: Moment) -> bool {
        self.find(self.seek(start), end, |span| span.is_live(now)).is_some()
    }

    /// Adds a span, cutting away what it covers of older ones.
    #[inline(always)]
    pub fn overwrite(&mut self, new: Span) {
        let mut at = self.seek(new.start());
        while let Some(covered) = self.find(at, new.end, |_| true) {
            self.cut(covered, new);
            at = self.seek(new.start());
        }
        self.insert(at, new);
    }

    /// Removes the expired spans that touch `start..end`.
    pub fn remove_expired(&mut self, mut start: u64, end: u64, now: Moment) {
        while start < end
            && let Some(expired) = self.find(self.seek(start), end, |span| !span.is_live(now))
        {
            start = self.remove(expired).end;
        }
    }

    /// The first span that ends after `point`, or the place behind the last.
    #[inline(always)]
    fn seek(&self, point: u64) -> Position {
        let Some((last, before_last)) = self.0.split_last() else { return (0, 0) };
        if last.end <= point {
            return (before_last.len(), last.spans.len());
        }
        let block = before_last.partition_point(|block| block.end <= point);
        (block, self.0[block].spans.partition_point(|span| span.end <= point))
    }

    /// The first `wanted` span from a position on, among those that start before `end`.
    #[inline(always)]
    fn find(&self, from: Position, end: u64, wanted: impl Fn(Span) -> bool) -> Option<Position> {
        let (mut block, mut place) = from;
        loop {
            match self.0.get(block)?.spans.get(place) {
                None => (block, place) = (block + 1, 0),
                Some(span) if span.start() >= end => return None,
                Some(&span) if wanted(span) => return Some((block, place)),
                Some(_) => place += 1,
            }
        }
    }

    /// Leaves of a span only what lies outside `hole`.
    fn cut(&mut self, at: Position, hole: Span) {
        let old = self.remove(at);
        for (start, end) in [(old.start(), hole.start()), (hole.end, old.end)] {
            if start < end {
                self.insert(self.seek(start), Span::new(start, end, old.expires));
            }
        }
    }

    #[inline(always)]
    fn insert(&mut self, (index, place): Position, span: Span) {
        if self.0.is_empty() {
            self.0 = vec![Block { end: 0, spans: Vec::new() }];
        }
        let block = &mut self.0[index];
        if block.spans.len() == block.spans.capacity() {
            block.spans.reserve_exact(STEP);
        }
        block.spans.insert(place, span);
        block.end = block.end.max(span.end);
        if block.spans.len() == BLOCK {
            self.halve(index);
        }
    }

    /// The upper half keeps the room, since most drivers count their QP numbers up.
    #[cold]
    fn halve(&mut self, index: usize) {
        let spans: Vec<_> = self.0[index].spans.drain(..BLOCK / 2).collect();
        self.0.insert(index, Block { end: spans[BLOCK / 2 - 1].end, spans });
    }

    fn remove(&mut self, (index, place): Position) -> Span {
        let block = &mut self.0[index];
        let span = block.spans.remove(place);
        if let Some(last) = block.spans.last() {
            block.end = last.end;
            if block.spans.capacity() - block.spans.len() >= 2 * STEP {
                block.spans.shrink_to(block.spans.len() + STEP);
            }
        } else {
            self.0.remove(index);
            if self.0.capacity() > 4 * self.0.len() {
                self.0.shrink_to(2 * self.0.len());
            }
        }
        span
    }
}
