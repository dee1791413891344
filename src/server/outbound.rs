//! A GET: we write to the client, from a staging buffer or from the gateway's own memory.

use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::{SmallVec, smallvec};

use super::Service;
use super::carrier::{Carrier, Order, Peer, Provisioned};
use super::entry::Content;
use crate::base::{Psn, Qpn, Result, Rkey, bail};
use crate::device::{Driver, Keepsake, Remote, Sge};
use crate::engine::{Exposure, Fault, Interrupt, Lane, LaneLease, Patience, Route, Staging};
use crate::memory::Range;
use crate::session::Run;

/// The pieces of one write.
type Message = SmallVec<[Sge; 1]>;

struct Sender {
    lane: LaneLease,
    route: Arc<Route>,
    peer_psn: Psn,
    own_psn: Psn,
    connected: Option<Qpn>,
}

impl Sender {
    fn connect(&mut self, peer: Qpn) -> Result<()> {
        if self.connected.take() != Some(peer) {
            self.lane.pair(&self.route, peer, self.peer_psn)?;
            self.lane.start_sending(self.own_psn)?;
        }
        self.connected = Some(peer);
        Ok(())
    }
}

/// Held only so that it outlives the writes.
#[expect(dead_code)]
enum Source {
    Staged(Staging),
    Ranges(Arc<[Range]>),
}

pub struct Outbound {
    /// Until READY the sender is here, where a worker may be connecting it.
    early: Arc<Mutex<Option<Sender>>>,
    sender: Option<Sender>,
    route: Arc<Route>,
    source: Source,
    messages: SmallVec<[Message; 1]>,
    cookie: u32,
    token_buffer: Remote,
}

impl Outbound {
    pub fn provision(service: &Service, order: &Order, patience: Patience) -> Result<Provisioned> {
        let Order { principal, size, cookie, peer_psn, token, ref route, .. } = *order;
        let (rail, adapter) = (&route.rail, &route.rail.adapter);
        let (pieces, content, source): (Message, _, _) = match &order.source {
            Some(ranges) => {
                let pieces = ranges.iter().map(|range| range.sge(&adapter.pd));
                let pieces = pieces.collect::<Result<_>>()?;
                (pieces, Content::Ranges(ranges.clone()), Source::Ranges(ranges.clone()))
            }
            None => {
                let buffer =
                    service.staging.take(rail, Exposure::Private, size as usize, principal)?;
                let content = Content::Staged(buffer.area().clone());
                (smallvec![buffer.mr().sge(0, size)], content, Source::Staged(buffer))
            }
        };
        let messages = split(&pieces, Lane::most_pieces(rail), route.max_message);
        let packets = messages.iter().map(|it| route.path.mtu.packets(length(it))).sum();
        let run = Run { first: peer_psn, count: 1 };
        let pool = &service.fabric.senders[rail.index];
        let (mut lane, own_psn) = pool.take(|lane| lane.book_and_draw(Some(run), packets))?;
        lane.note_peer_psn(peer_psn);
        let reply = order.reply(lane.number(), own_psn, None);

        let sender = Sender { lane, route: route.clone(), peer_psn, own_psn, connected: None };
        let early = Arc::new(Mutex::new(Some(sender)));
        if let Some(peer) = token.qpn {
            // If this fails, READY tries again and says why.
            // A job that is still queued when the session ends must not keep its queue pair.
            let shared = Arc::downgrade(&early);
            let connect = move || {
                let Some(early) = shared.upgrade() else { return };
                let _ = early.lock().as_mut().map(|sender| sender.connect(peer));
            };
            // Nothing is sent before READY, so the verbs can overlap with staging and the reply.
            if patience == Patience::Spin && adapter.device.info().driver != Driver::Soft {
                adapter.runtime.run(connect);
            } else {
                connect();
            }
        }
        let token_buffer = Remote { addr: token.addr, rkey: token.rkey };
        let outbound = Self {
            early,
            sender: None,
            route: route.clone(),
            source,
            messages,
            cookie,
            token_buffer,
        };
        Ok(Provisioned { carrier: Box::new(Carrier::Get(outbound)), content, reply })
    }

    pub async fn send(
        &mut self,
        peer: Peer,
        patience: Patience,
        interrupt: &Interrupt,
    ) -> Result<(), Fault> {
        if self.sender.is_none() {
            // A worker that is still connecting it has usually almost finished.
            let early = self.route.rail.adapter.spinner.poll(|| self.early.try_lock());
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
                return Err(Fault::Interrupted);
            }
            let is_last = place + 1 == self.messages.len();
            sender.lane.write(message, to, is_last.then_some(self.cookie))?;
            let written = sender.lane.written(patience, interrupt).await;
            if let Err(Fault::Unanswered(_)) = written {
                sender.connected = None;
                sender.lane.reset()?;
            }
            written?;
            to.addr = to.addr.wrapping_add(length(message));
        }
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.sender.as_mut().map_or(Ok(()), |sender| sender.lane.stop())
    }

    pub fn release(self, notice: Option<Keepsake>) {
        if let Some(mut sender) = self.sender.filter(|sender| !sender.lane.is_quiet()) {
            let notice = notice.filter(|_| matches!(self.source, Source::Ranges(_)));
            sender.lane.keep_until_stopped(Arc::new((self.source, notice)));
        }
    }
}

/// Refuses a GET that needs several writes, unless the operator has allowed that.
pub fn check_fits_one_write(route: &Route, ranges: usize) -> Result<()> {
    let (rail, most) = (&route.rail, Lane::most_pieces(&route.rail));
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
fn split(pieces: &[Sge], most_pieces: usize, most_bytes: u32) -> SmallVec<[Message; 1]> {
    let mut messages: SmallVec<[Message; 1]> = SmallVec::new();
    let mut room = 0;
    for mut piece in pieces.iter().copied() {
        while piece.len > 0 {
            if room == 0 || messages.last().is_some_and(|last| last.len() == most_pieces) {
                messages.push(Message::new());
                room = most_bytes.max(1);
            }
            let len = piece.len.min(room);
            messages.last_mut().into_iter().for_each(|last| last.push(Sge { len, ..piece }));
            (piece.addr, piece.len, room) =
                (piece.addr + u64::from(len), piece.len - len, room - len);
        }
    }
    messages
}
