//! A streamed GET: the gateway hands over windows as storage yields them, and READY writes them.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use atomic_waker::AtomicWaker;

use super::ServerShared;
use crate::base::{Mutex, MutexGuard, Op, Result, SessionId, bail, error};
use crate::engine::{Interrupt, Route, StagingBuffer};
use crate::session::State;
use crate::token::{
    CallKind, Calls, Coverage, LentBuffer, LentBuffers, OnDone, Piece, Wait, Window, WindowPlan,
};

struct StreamState {
    calls: Calls,
    coverage: Coverage,
    packets_left: u64,
    has_written: bool,
    has_ended: bool,
}

/// The windows of one session that have not been written yet.
pub(crate) struct Stream {
    size: u64,
    route: Arc<Route>,
    lent: LentBuffers,
    progress: Mutex<StreamState>,
    writer: AtomicWaker,
}

/// The end that writes a stream. Drop it only when its queue pair can read no memory, since that
/// fails the unfinished calls.
pub(crate) struct StreamWriter(Arc<Stream>);

impl Stream {
    /// Windows may lie in `buffer`, of which the gateway has asked for the given length.
    pub(super) fn open(
        route: &Arc<Route>,
        size: u32,
        buffer: Option<(StagingBuffer, u64)>,
    ) -> Result<(Arc<Self>, StreamWriter)> {
        let mut lent = LentBuffers::new();
        if let Some((buffer, len)) = buffer {
            let start = buffer.area().pointer(0, len as usize)? as usize;
            lent.insert(start, Arc::new(LentBuffer { buffer, len, _grant: None }));
        }
        let progress = Mutex::new(StreamState {
            calls: Calls::default(),
            coverage: Coverage::default(),
            packets_left: route.max_stream_packets(size).into(),
            has_written: false,
            has_ended: false,
        });
        let (size, route, writer) = (size.into(), route.clone(), AtomicWaker::new());
        let stream = Arc::new(Self { size, route, lent, progress, writer });
        Ok((stream.clone(), StreamWriter(stream)))
    }

    fn add(&self, windows: impl AsRef<[Window]>, on_done: OnDone) -> Result<()> {
        let plan = WindowPlan::new(windows, Op::Get, self.size, &self.route, &self.lent)?;
        let packets = |piece: &Piece| self.route.path.mtu.packets(piece.local[0].len.into());
        let packets: u64 = plan.pieces.iter().map(packets).map(u64::from).sum();
        let mut progress = self.progress.lock();
        if progress.has_ended {
            bail!(Stale, "the session has ended");
        } else if progress.coverage.first_gap() == self.size {
            bail!(State, "every byte of the GET is in an earlier window");
        } else if packets == 0 {
            bail!(Arg, "the windows hold no bytes");
        } else if packets > progress.packets_left {
            let least = Route::BYTES_FOR_A_WINDOW;
            bail!(Arg, "a GET's windows must average {least} bytes, and not overlap");
        }
        progress.packets_left -= packets;
        plan.pieces.iter().for_each(|piece| progress.coverage.add(piece));
        progress.calls.push(CallKind::Move, plan, Some(on_done));
        drop(progress);
        self.writer.wake();
        Ok(())
    }
}

impl StreamWriter {
    /// The piece at `place` among those that are not written, and whether it is the GET's last.
    pub(crate) fn peek(&self, place: usize) -> Option<(Piece, bool)> {
        let progress = self.0.progress.lock();
        let (pieces, is_whole) =
            (&progress.calls.pieces, progress.coverage.first_gap() == self.0.size);
        pieces.get(place).map(|&piece| (piece, is_whole && pieces.len() == place + 1))
    }

    /// Waits until there is a piece to write. `None` if it is interrupted.
    pub(super) async fn next(&self, interrupt: &Interrupt) -> Option<()> {
        poll_fn(|context| {
            self.0.writer.register(context.waker());
            match interrupt.poll(context) {
                Poll::Ready(()) => Poll::Ready(None),
                Poll::Pending => self.peek(0).map_or(Poll::Pending, |_| Poll::Ready(Some(()))),
            }
        })
        .await
    }

    /// Counts the oldest `count` pieces as written, and ends the calls that they complete. Says
    /// whether that was the whole GET.
    pub(crate) fn note_written(&self, count: usize) -> bool {
        let mut progress = self.0.progress.lock();
        (progress.has_written, progress.calls.posted) = (true, count);
        (0..count).for_each(|_| progress.calls.piece_done());
        progress.calls.end_those_done();
        let is_whole =
            progress.calls.pieces.is_empty() && progress.coverage.first_gap() == self.0.size;
        deliver(progress);
        is_whole
    }

    /// Whether some window has been given back, so that the GET cannot start again.
    pub(crate) fn has_written(&self) -> bool {
        self.0.progress.lock().has_written
    }
}

impl Drop for StreamWriter {
    fn drop(&mut self) {
        let mut progress = self.0.progress.lock();
        progress.has_ended = true;
        if !progress.calls.pieces.is_empty() {
            progress.calls.fail_all(&error!(Stale, "the session ended before these windows went"));
        }
        deliver(progress);
    }
}

/// Only the writer calls this, so results keep their order.
fn deliver(mut progress: MutexGuard<'_, StreamState>) {
    let results = std::mem::take(&mut progress.calls.undelivered);
    drop(progress);
    for (on_done, result) in results {
        on_done(result);
    }
}

impl ServerShared {
    /// Has windows of a streamed GET written, once its READY has come. When the call ends, their
    /// memory is free.
    pub fn write_windows(
        &self,
        id: Option<SessionId>,
        windows: impl AsRef<[Window]>,
        wait: Wait,
    ) -> Result<()> {
        let stream = self.update(id, |session| match session.payload.stream() {
            _ if session.state() == State::Reaping => bail!(Stale, "the session has ended"),
            Some(stream) => Ok(stream.clone()),
            None => bail!(State, "the session was not prepared for streaming"),
        })?;
        match wait {
            Wait::Start(on_done) | Wait::StartIdle(on_done) => stream.add(windows, on_done),
            Wait::Block => {
                let (sender, result) = std::sync::mpsc::sync_channel(1);
                stream.add(windows, Box::new(move |result| _ = sender.send(result)))?;
                drop(stream);
                result.recv().expect("a stream ends each of its calls")
            }
        }
    }
}
