//! A GET: we write to the client, from a staging buffer or from the gateway's own memory, whole
//! or as a stream.

use std::sync::Arc;

use smallvec::SmallVec;

use super::ServerShared;
use super::data_path::{Admitted, ByteSource, DataPath, Peer, Provisioned, Waiter, would_block};
use super::session::Content;
use super::stream::{Stream, StreamWriter};
use crate::base::{Mutex, Psn, Qpn, Result, Rkey, bail};
use crate::device::{KeepAlive, Remote, Sge};
use crate::engine::{
    BufferKind, PooledQp, Route, SessionQp, StagingBuffer, WaitMode, WriteFailure,
};
use crate::memory::Range;
use crate::session::Run;

/// The pieces of one write.
type Gather = SmallVec<[Sge; 1]>;

struct Sender {
    qp: PooledQp,
    route: Arc<Route>,
    peer_psn: Psn,
    own_psn: Psn,
    connected: Option<Qpn>,
}

impl Sender {
    fn connect(&mut self, peer: Qpn) -> Result<()> {
        if self.connected.take() != Some(peer) {
            self.qp.pair(&self.route, peer, self.peer_psn)?;
            self.qp.start_sending(self.own_psn)?;
        }
        self.connected = Some(peer);
        Ok(())
    }

    fn post(
        &mut self,
        (message, to, immediate): (&[Sge], Remote, Option<u32>),
        waiter: &Waiter<'_>,
    ) -> Result<(), WriteFailure> {
        if waiter.interrupt.is_raised() {
            return Err(WriteFailure::Interrupted);
        }
        Ok(self.qp.write(message, to, immediate)?)
    }

    /// Counts the writes that have ended. After [`WriteFailure::Unanswered`] it can be connected
    /// again.
    async fn written(&mut self, waiter: &Waiter<'_>) -> Result<usize, WriteFailure> {
        let written = self.qp.written(waiter.mode, waiter.interrupt).await;
        if let Err(WriteFailure::Unanswered(_)) = written {
            self.connected = None;
            self.qp.reset()?;
        }
        written
    }
}

/// Held only so that it outlives the writes.
#[expect(dead_code, clippy::large_enum_variant, reason = "it is in a box already")]
enum KeptMemory {
    Staged(StagingBuffer),
    Ranges(Arc<[Range]>),
}

#[expect(clippy::large_enum_variant, reason = "it is in a box already")]
enum Writes {
    Whole(SmallVec<[Gather; 1]>, KeptMemory),
    Streamed(StreamWriter),
}

impl Writes {
    /// With where the CPU finds the bytes.
    fn new(server: &ServerShared, admitted: &Admitted, mode: WaitMode) -> Result<(Self, Content)> {
        let Admitted { size, ref route, .. } = *admitted;
        let take_buffer = |len| server.take_staging(admitted, BufferKind::Private, len, mode);
        let whole = |pieces: &[Sge], kept| {
            Self::Whole(split(pieces, SessionQp::max_pieces(&route.rail), route.max_message), kept)
        };
        Ok(match &admitted.source {
            ByteSource::Staged => {
                let buffer = take_buffer(size.into())?;
                let content = Content::Staged(buffer.area().clone());
                (whole(&[buffer.mr().sge(0, size)], KeptMemory::Staged(buffer)), content)
            }
            ByteSource::Ranges(ranges) => {
                let pieces = ranges.iter().map(|range| range.sge(&route.rail.adapter.pd));
                let pieces = pieces.collect::<Result<Gather>>()?;
                (
                    whole(&pieces, KeptMemory::Ranges(ranges.clone())),
                    Content::Ranges(ranges.clone()),
                )
            }
            &ByteSource::Streamed { buffer_len } => {
                let buffer = (buffer_len > 0).then(|| take_buffer(buffer_len)).transpose()?;
                let area = buffer.as_ref().map(|buffer| buffer.area().clone());
                let (stream, writer) =
                    Stream::open(route, size, buffer.map(|it| (it, buffer_len)))?;
                (Self::Streamed(writer), Content::Streamed(stream, area))
            }
        })
    }
}

pub(crate) struct GetPath {
    /// Until READY the sender is here, where a worker may be connecting it.
    early: Arc<Mutex<Option<Sender>>>,
    sender: Option<Sender>,
    pub route: Arc<Route>,
    writes: Writes,
    cookie: u32,
    token_buffer: Remote,
}

impl GetPath {
    pub(crate) fn provision(
        server: &ServerShared,
        admitted: &Admitted,
        wait_mode: WaitMode,
    ) -> Result<Provisioned> {
        let Admitted { ref tenant, size, cookie, peer_psn, token, ref route, .. } = *admitted;
        let adapter = &route.rail.adapter;
        let (writes, content) = Writes::new(server, admitted, wait_mode)?;
        let packets = match &writes {
            Writes::Whole(messages, _) => {
                messages.iter().map(|it| route.path.mtu.packets(length(it))).sum()
            }
            Writes::Streamed(_) => route.max_stream_packets(size),
        };
        let run = Run { first: peer_psn, count: 1 };
        let reserve = |qp: &mut SessionQp| qp.reserve_for(tenant, run, packets);
        let (mut qp, own_psn) = if wait_mode.allows_control_verbs(adapter) {
            route.senders.take(Some(route), reserve)?
        } else {
            route.senders.take_if_ready(route, reserve)?.ok_or_else(would_block)?
        };
        qp.note_peer_psn(peer_psn);
        let reply = admitted.reply(qp.number(), own_psn, None);

        let sender = Sender { qp, route: route.clone(), peer_psn, own_psn, connected: None };
        let early = Arc::new(Mutex::new(Some(sender)));
        if let Some(peer) = token.qpn {
            // A job that is still queued when the session ends must not keep its queue pair.
            let shared = Arc::downgrade(&early);
            let connect = move || {
                let Some(early) = shared.upgrade() else { return };
                if let Some(sender) = &mut *early.lock() {
                    // If this fails or is never run, READY connects, and says what went wrong.
                    let _ = sender.connect(peer);
                }
            };
            // Nothing is sent before READY, so the verbs can overlap with staging and the reply.
            if wait_mode != WaitMode::Yield && adapter.traits.control_verbs_block {
                adapter.runtime.try_run_for(tenant, connect);
            } else {
                connect();
            }
        }
        let token_buffer = Remote { addr: token.addr, rkey: token.rkey };
        let get_path =
            Self { early, sender: None, route: route.clone(), writes, cookie, token_buffer };
        Ok(Provisioned { data_path: Box::new(DataPath::Get(get_path)), content, reply })
    }

    pub(super) async fn send(
        &mut self,
        peer: Peer,
        mut waiter: Waiter<'_>,
    ) -> Result<(), WriteFailure> {
        if !self.take_connected_sender(peer.qpn, waiter.mode) {
            waiter.mode = waiter.mode.for_control_verbs(&self.route.rail.adapter).await;
            self.sender = self.sender.take().or_else(|| self.early.lock().take());
        }
        let sender = self.sender.as_mut().expect("the sender is in one place or the other");
        sender.connect(peer.qpn)?;
        let (given, fallback) = (peer.buffer, self.token_buffer);
        let at = |offset: u64| Remote {
            addr: if given.addr == 0 { fallback.addr } else { given.addr }.wrapping_add(offset),
            rkey: if given.rkey == Rkey(0) { fallback.rkey } else { given.rkey },
        };
        match &self.writes {
            Writes::Whole(messages, _) => {
                let mut offset = 0;
                for (place, message) in messages.iter().enumerate() {
                    let immediate = (place + 1 == messages.len()).then_some(self.cookie);
                    sender.post((message, at(offset), immediate), &waiter)?;
                    sender.written(&waiter).await?;
                    offset += length(message);
                }
                Ok(())
            }
            Writes::Streamed(stream) => loop {
                while sender.qp.has_room()
                    && let Some((piece, is_last)) = stream.peek(sender.qp.writes_out())
                {
                    let immediate = is_last.then_some(self.cookie);
                    sender.post((&piece.local, at(piece.offset), immediate), &waiter)?;
                }
                if sender.qp.writes_out() == 0 {
                    waiter.for_gateway(stream.next(waiter.interrupt)).await?;
                    continue;
                }
                let count = match sender.written(&waiter).await {
                    Err(WriteFailure::Unanswered(cause)) if stream.has_written() => {
                        return Err(WriteFailure::Failed(cause));
                    }
                    written => written?,
                };
                if stream.note_written(count) {
                    return Ok(());
                }
            },
        }
    }

    /// Takes the sender over if no worker has it, and says whether it is connected to `peer`.
    fn take_connected_sender(&mut self, peer: Qpn, wait_mode: WaitMode) -> bool {
        let rail = &self.route.rail;
        // A thread that cannot connect it itself also waits for a worker that has yet to start.
        let can_connect = wait_mode.allows_control_verbs(&rail.adapter);
        let is_wanted = |sender: &mut Sender| can_connect || sender.connected.is_some();
        let try_take = || self.early.try_lock()?.take_if(is_wanted);
        if self.sender.is_none() {
            // A worker that is still connecting it has usually almost finished. Among other sessions,
            // the core is better left to them.
            self.sender = if rail.load() > 1 {
                try_take()
            } else {
                wait_mode.spinner(&rail.adapter).poll(try_take)
            };
        }
        self.sender.as_ref().is_some_and(|sender| sender.connected == Some(peer))
    }

    /// Whether a write has been posted and not acknowledged.
    pub(crate) fn is_writing(&self) -> bool {
        self.sender.as_ref().is_some_and(|sender| !sender.qp.is_quiet())
    }

    pub(super) fn stop(&mut self) -> Result<()> {
        self.sender.as_mut().map_or(Ok(()), |sender| sender.qp.stop())
    }

    pub(super) fn release(self, end_guard: Option<KeepAlive>) {
        if let Some(mut sender) = self.sender.filter(|sender| !sender.qp.is_quiet()) {
            let is_ours = matches!(self.writes, Writes::Whole(_, KeptMemory::Staged(_)));
            sender.qp.keep_until_stopped(Arc::new((self.writes, end_guard.filter(|_| !is_ours))));
        }
    }
}

/// Refuses a GET that needs several writes, unless the operator has allowed that.
pub(crate) fn check_fits_one_write(route: &Route, ranges: usize) -> Result<()> {
    let (rail, most) = (&route.rail, SessionQp::max_pieces(&route.rail));
    if ranges > most && !rail.adapter.config.split_gets {
        bail!(
            Arg,
            "one write on {rail} gathers at most {most} ranges, not {ranges}; see split_gets"
        );
    }
    Ok(())
}

fn length(message: &Gather) -> u64 {
    message.iter().map(|piece| u64::from(piece.len)).sum()
}

/// The fewest writes that carry `pieces` in order. None is empty.
fn split(pieces: &[Sge], max_pieces: usize, max_bytes: u32) -> SmallVec<[Gather; 1]> {
    let mut messages: SmallVec<[Gather; 1]> = SmallVec::new();
    let mut room = 0;
    for mut piece in pieces.iter().copied() {
        while piece.len > 0 {
            if room == 0 || messages.last().is_some_and(|last| last.len() == max_pieces) {
                messages.push(Gather::new());
                room = max_bytes.max(1);
            }
            let len = piece.len.min(room);
            messages.last_mut().expect("there is room in one").push(Sge { len, ..piece });
            (piece.addr, piece.len, room) =
                (piece.addr + u64::from(len), piece.len - len, room - len);
        }
    }
    messages
}
