//! One S3 request with a token, as both ends know it.

use rcgate::base::Principal;
use rcgate::client::ClientToken;
use rcgate::memory::{Range, Region};

use crate::prelude::*;

/// Soft-RoCE has no DC, and the simulated ConnectX has no RDMA CM.
pub fn wires() -> Vec<TokenWire> {
    match server_device() {
        name if name.starts_with("rxe") => vec![TokenWire::V3],
        name if name.starts_with("mlx5") => vec![TokenWire::Dc],
        _ => vec![TokenWire::V3, TokenWire::Dc],
    }
}

/// Each wire with each operation.
pub fn kinds() -> impl Iterator<Item = (TokenWire, Op)> {
    wires().into_iter().flat_map(|wire| [(wire, Get), (wire, Put)])
}

pub struct Exchange {
    pub exposed: ClientToken,
    pub request: TokenRequest,
    /// The gateway's copy of the object.
    pub object: Arc<Region>,
    pub bytes: Vec<u8>,
    offset: usize,
}

impl Exchange {
    /// The client's buffer is at `offset` in its region. The end that receives starts as zeros.
    pub fn at(
        rig: &Rig,
        who: Principal,
        (wire, op): (TokenWire, Op),
        offset: usize,
        size: usize,
    ) -> Result<Self> {
        let (bytes, object) = (pattern(size, fastrand::u64(..)), region(&rig.engine, size)?);
        rig.region.area().write(offset, &vec![0; size])?;
        match op {
            Get => object.area().write(0, &bytes)?,
            Put => rig.region.area().write(offset, &bytes)?,
        }
        let exposed = rig.client.expose(wire, op, offset as u64, size as u64)?;
        let token = MemoryToken::parse(exposed.token().to_string().as_bytes())?;
        let (http_peer, size) = (Some(token.ip()), size as u64);
        let request = TokenRequest { principal: who, op, token, http_peer, size, timeout_ms: 0 };
        Ok(Self { exposed, request, object, bytes, offset })
    }

    pub fn new(rig: &Rig, kind: (TokenWire, Op), size: usize) -> Self {
        Self::at(rig, ALICE, kind, 4099, size).unwrap()
    }

    pub fn window(&self, offset: usize, len: usize) -> Window {
        let range = Range::new(&self.object, offset as u64, len as u64).unwrap();
        Window { offset: offset as u64, local: LocalMemory::Range(range) }
    }

    pub fn whole(&self) -> [Window; 1] {
        [self.window(0, self.bytes.len())]
    }

    /// What the receiving end holds.
    pub fn received(&self, rig: &Rig) -> Vec<u8> {
        let (area, offset) = match self.request.op {
            Get => (rig.region.area(), self.offset),
            Put => (self.object.area(), 0),
        };
        area.with_copy(offset, self.bytes.len(), <[u8]>::to_vec).unwrap()
    }

    /// Any success with the wrong bytes is a panic.
    pub fn serve(&self, rig: &Rig) -> Result<()> {
        rig.server.open_token(&self.request)?.finish(self.whole(), Wait::Block)?;
        assert!(self.received(rig) == self.bytes, "it succeeded with the wrong bytes");
        Ok(())
    }
}

/// Starts a call, and gives where its result will arrive.
pub fn start(call: impl FnOnce(Wait) -> Result<()>) -> mpsc::Receiver<Result<()>> {
    let (done, result) = mpsc::channel();
    let refused = done.clone();
    if let Err(refusal) = call(Wait::Start(Box::new(move |result| _ = done.send(result)))) {
        refused.send(Err(refusal)).unwrap();
    }
    result
}

/// A client that has gone without a word, and a server that would wait for it for ever.
pub fn silent_client() -> (Rig, Exchange) {
    let dc = *wires().last().unwrap() == TokenWire::Dc;
    let rig = Setup { settings: &[("ack_timeout", "31")], ..Setup::default() }.open();
    let mut exchange = Exchange::new(&rig, (*wires().last().unwrap(), Get), 5000);
    if dc {
        let TokenEndpoint::Dc { target, .. } = &mut exchange.request.token.endpoint else {
            unreachable!()
        };
        *target = rcgate::base::Qpn::new(0xff_fff0).unwrap();
    } else {
        // The client accepts the call, with a queue pair that never leaves INIT.
        rig.client_faults.script().skips_pairing = true;
    }
    (rig, exchange)
}
