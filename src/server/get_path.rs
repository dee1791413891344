//! A GET: we write to the client, from a staging buffer or from the gateway's own memory.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::ServerShared;
use super::data_path::{Admitted, DataPath, Peer, Provisioned};
use super::session::Content;
use crate::base::{Mutex, Psn, Qpn, Result, Rkey, bail};
use crate::device::{KeepAlive, Remote, Sge};
use crate::engine::{
    BufferKind, Interrupt, PooledQp, Route, SessionQp, StagingBuffer, WaitMode, WriteFailure,
};
use crate::memory::Range;
use crate::session::Run;

/// The pieces of one write.
type Message = SmallVec<[Sge; 1]>;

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
}

/// Held only so that it outlives the writes.
#[expect(dead_code, clippy::large_enum_variant, reason = "it is in a box already")]
enum KeptSource {
    Staged(StagingBuffer),
    Ranges(Arc<[Range]>),
}

pub struct GetPath {
    /// Until READY the sender is here, where a worker may be connecting it.
    early: Arc<Mutex<Option<Sender>>>,
    sender: Option<Sender>,
    pub route: Arc<Route>,
    source: KeptSource,
    messages: SmallVec<[Message; 1]>,
    cookie: u32,
    token_buffer: Remote,
}

impl GetPath {
    pub fn provision(
        server: &ServerShared,
        admitted: &Admitted,
        wait_mode: WaitMode,
    ) -> Result<Provisioned> {
        let Admitted { ref tenant, size, cookie, peer_psn, token, ref route, .. } = *admitted;
        let (rail, adapter) = (&route.rail, &route.rail.adapter);
        let (pieces, content, source): (Message, _, _) = match &admitted.source {
            Some(ranges) => {
                let pieces = ranges.iter().map(|range| range.sge(&adapter.pd));
                let pieces = pieces.collect::<Result<_>>()?;
                (pieces, Content::Ranges(ranges.clone()), KeptSource::Ranges(ranges.clone()))
            }
            None => {
                let buffer =
                    server.staging.take(rail, BufferKind::Private, size as usize, tenant)?;
                let content = Content::Staged(buffer.area().clone());
                (smallvec![buffer.mr().sge(0, size)], content, KeptSource::Staged(buffer))
            }
        };
        let messages = split(&pieces, SessionQp::max_pieces(rail), route.max_message);
        let packets = messages.iter().map(|it| route.path.mtu.packets(length(it))).sum();
        let run = Run { first: peer_psn, count: 1 };
        let reserve = |qp: &mut SessionQp| qp.reserve_for(tenant, run, packets);
        let (mut qp, own_psn) = route.senders.take(Some(route), reserve)?;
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
            if wait_mode == WaitMode::Spin && adapter.traits.uses_verbs {
                adapter.runtime.try_run_for(tenant, connect);
            } else {
                connect();
            }
        }
        let token_buffer = Remote { addr: token.addr, rkey: token.rkey };
        let get_path = Self {
            early,
            sender: None,
            route: route.clone(),
            source,
            messages,
            cookie,
            token_buffer,
        };
        Ok(Provisioned { data_path: Box::new(DataPath::Get(get_path)), content, reply })
    }

    pub async fn send(
        &mut self,
        peer: Peer,
        wait_mode: WaitMode,
        interrupt: &Interrupt,
    ) -> Result<(), WriteFailure> {
        if self.sender.is_none() {
            // A worker that is still connecting it has usually almost finished. Among other sessions,
            // the core is better left to them.
            let (rail, try_lock) = (&self.route.rail, || self.early.try_lock());
            let early = if rail.load() > 1 { None } else { rail.adapter.spinner.poll(try_lock) };
            self.sender = early.unwrap_or_else(|| self.early.lock()).take();
        }
        let sender = self.sender.as_mut().expect("the sender is in one place or the other");
        sender.connect(peer.qpn)?;
        let (given, fallback) = (peer.buffer, self.token_buffer);
        let mut to = Remote {
            addr: if given.addr == 0 { fallback.addr } else { given.addr },
            rkey: if given.rkey == Rkey(0) { fallback.rkey } else { given.rkey },
        };
        for (place, message) in self.messages.iter().enumerate() {
            if interrupt.is_raised() {
                return Err(WriteFailure::Interrupted);
            }
            let is_last = place + 1 == self.messages.len();
            sender.qp.write(message, to, is_last.then_some(self.cookie))?;
            let written = sender.qp.written(wait_mode, interrupt).await;
            if let Err(WriteFailure::Unanswered(_)) = written {
                sender.connected = None;
                sender.qp.reset()?;
            }
            written?;
            to.addr = to.addr.wrapping_add(length(message));
        }
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.sender.as_mut().map_or(Ok(()), |sender| sender.qp.stop())
    }

    pub fn release(self, end_guard: Option<KeepAlive>) {
        if let Some(mut sender) = self.sender.filter(|sender| !sender.qp.is_quiet()) {
            let end_guard = end_guard.filter(|_| matches!(self.source, KeptSource::Ranges(_)));
            sender.qp.keep_until_stopped(Arc::new((self.source, end_guard)));
        }
    }
}

/// Refuses a GET that needs several writes, unless the operator has allowed that.
pub fn check_fits_one_write(route: &Route, ranges: usize) -> Result<()> {
    let (rail, most) = (&route.rail, SessionQp::max_pieces(&route.rail));
    if ranges > most && !rail.adapter.config.split_gets {
        bail!(
            Arg,
            "one write on {rail} gathers at most {most} ranges, not {ranges}; see split_gets"
        );
    }
    Ok(())
}

fn length(message: &Message) -> u64 {
    message.iter().map(|piece| u64::from(piece.len)).sum()
}

/// The fewest writes that carry `pieces` in order. None is empty.
fn split(pieces: &[Sge], max_pieces: usize, max_bytes: u32) -> SmallVec<[Message; 1]> {
    let mut messages: SmallVec<[Message; 1]> = SmallVec::new();
    let mut room = 0;
    for mut piece in pieces.iter().copied() {
        while piece.len > 0 {
            if room == 0 || messages.last().is_some_and(|last| last.len() == max_pieces) {
                messages.push(Message::new());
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
