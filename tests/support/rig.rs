//! A gateway and a client in one process, each on a device that a test can script.

use std::sync::Arc;

use rcgate::base::{Moment, Mutex, Op, Principal, Result, Rkey, SessionId};
use rcgate::client::{Answer, Client, Receipt, Transfer};
use rcgate::device::Remote;
use rcgate::engine::{Config, Engine};
use rcgate::memory::{Area, Region};
use rcgate::server::*;

use super::faulty::Faults;
use super::{client_device, pattern, server_device};

pub const ALICE: Principal = Principal([1; 32]);
pub const BOB: Principal = Principal([2; 32]);

pub fn config(device: &str, settings: &[(&str, &str)]) -> Config {
    let mut config = Config::default();
    let quick = [("devices", device), ("pool_warm", "2")];
    quick.iter().chain(settings).for_each(|(name, value)| config.set(name, value).unwrap());
    config
}

pub fn region(engine: &Engine, size: usize) -> Result<Arc<Region>> {
    engine.register(Area::map(size, None, None)?)
}

/// How to build a [`Rig`].
#[derive(Default)]
pub struct Setup<'a> {
    pub options: Options,
    pub settings: &'a [(&'a str, &'a str)],
    pub client_settings: &'a [(&'a str, &'a str)],
    pub faults: Faults,
    pub client_faults: Faults,
    /// The client's region; 0 means 2 MiB.
    pub region_bytes: usize,
}

pub struct Rig {
    pub server: Arc<Server>,
    pub engine: Arc<Engine>,
    pub client: Arc<Client>,
    pub region: Arc<Region>,
    pub client_engine: Arc<Engine>,
    pub faults: Faults,
    pub client_faults: Faults,
    pub ended: Arc<Mutex<Vec<Ended>>>,
}

/// A session, as both ends know it.
pub struct Flow {
    pub transfer: Transfer,
    pub reply: Prepared,
    pub who: Principal,
    pub op: Op,
    /// Where in the client's region it is.
    pub offset: usize,
    pub bytes: Vec<u8>,
}

impl Setup<'_> {
    pub fn try_open(self) -> Result<Rig> {
        let engine = self.faults.open(config(&server_device(), self.settings))?;
        let client_engine =
            self.client_faults.open(config(&client_device(), self.client_settings))?;
        // Failures are what many tests are about, and would only clutter their output.
        for engine in [&engine, &client_engine] {
            engine.runtime.logger.set_sink(Some(Arc::new(|_| ())));
        }
        let region = region(&client_engine, self.region_bytes.max(2 << 20))?;
        let client = Client::new(&client_engine, region.clone())?;
        let server = Arc::new(Server::new(&engine, self.options));
        let ended = Arc::<Mutex<Vec<Ended>>>::default();
        let log = ended.clone();
        server.set_terminal_sink(Some(Arc::new(move |end| log.lock().push(end.clone()))));
        Ok(Rig {
            server,
            engine,
            client,
            region,
            client_engine,
            faults: self.faults,
            client_faults: self.client_faults,
            ended,
        })
    }

    pub fn open(self) -> Rig {
        self.try_open().unwrap()
    }
}

/// A PREPARE from a client that never connects.
pub fn unaddressed(who: Principal, op: Op, size: usize) -> Prepare<'static> {
    let size = size as u64;
    Prepare { principal: who, op, target: b"/b/k", offset: 0, size, psn: 7, cookie: 9, token: b"" }
}

/// A started call's result, as a gateway has it once it has collected the event.
pub fn collected<T>(result: Result<(T, Uncollected)>) -> Result<T> {
    let (reply, uncollected) = result?;
    uncollected.collect().map(|()| reply)
}

pub fn lent<'a>(loan: &PinnedBuffer) -> &'a mut [u8] {
    // SAFETY: tests use it only until they hand the loan's handle back.
    unsafe { std::slice::from_raw_parts_mut(loan.start, loan.len) }
}

impl Flow {
    pub fn id(&self) -> Option<SessionId> {
        Some(self.reply.id)
    }

    pub fn connect(&mut self) -> Result<()> {
        let Prepared { token, qpn, psn, staging, .. } = self.reply;
        self.transfer.connect(&Answer { token, qpn, psn, staging })
    }

    pub fn ready(&self) -> Ready {
        let offer = self.transfer.offer();
        let buffer = offer.buffer.unwrap_or(Remote { addr: 0, rkey: Rkey(0) });
        Ready {
            principal: self.who,
            id: self.id(),
            cookie: offer.cookie,
            qpn: offer.qpn.get(),
            buffer,
        }
    }

    pub fn finish(&mut self, checksum: Option<u64>) -> Result<()> {
        let (bytes, cookie) = (self.bytes.len() as u64, self.transfer.offer().cookie);
        self.transfer.finish(&Receipt { bytes, cookie, checksum }, Moment::now().after(20_000))
    }
}

impl Rig {
    pub fn new() -> Self {
        Setup::default().open()
    }

    /// Begins a transfer and has `prepare` send its PREPARE.
    pub fn begin_with(
        &self,
        (who, op): (Principal, Op),
        (offset, size): (usize, usize),
        prepare: impl FnOnce(&Prepare<'_>) -> Result<Prepared>,
    ) -> Result<Flow> {
        let transfer = self.client.begin(op, offset as u64, size as u64)?;
        let (offer, token) = (transfer.offer(), transfer.offer().token.encode());
        let bytes = pattern(size, offer.cookie.into());
        if op == Op::Put {
            self.region.area().write(offset, &bytes)?;
        }
        let (psn, cookie) = (offer.psn.get(), offer.cookie);
        let reply = prepare(&Prepare { psn, cookie, token: &token, ..unaddressed(who, op, size) })?;
        Ok(Flow { transfer, reply, who, op, offset, bytes })
    }

    /// Takes a session as far as the reply to its PREPARE.
    pub fn publish_at(&self, who: Principal, op: Op, offset: usize, size: usize) -> Result<Flow> {
        let prepare =
            |request: &Prepare<'_>| self.server.prepare(request, PrepareOptions::default());
        let flow = self.begin_with((who, op), (offset, size), prepare)?;
        self.stage(&flow)?;
        Ok(flow)
    }

    pub fn publish(&self, who: Principal, op: Op, size: usize) -> Flow {
        self.publish_at(who, op, 0, size).unwrap()
    }

    pub fn stage(&self, flow: &Flow) -> Result<()> {
        if flow.op == Op::Get {
            let lease = self.server.borrow_staging(flow.id())?;
            lent(&lease).copy_from_slice(&flow.bytes);
            self.server
                .finish_staging(lease.handle, Some((lease.len, ObjectVersion::new(b"e", b"v"))))?;
        }
        self.server.finish_prepare(flow.id(), true)
    }

    /// Runs a published session to its end. Any success with the wrong bytes is a panic.
    pub fn complete(&self, mut flow: Flow) -> Result<()> {
        let reply = flow.connect().and_then(|()| self.server.ready(&flow.ready()));
        self.conclude(flow, reply)
    }

    /// The same from READY's result on.
    pub fn conclude(&self, mut flow: Flow, reply: Result<Final>) -> Result<()> {
        match (&reply, flow.op) {
            (Ok(Final::Done { .. }), Op::Get) => {
                assert!(self.holds(&flow), "READY succeeded before the GET's bytes had arrived");
                self.server.finish_final(flow.id())?;
            }
            (Ok(Final::Done { .. }), Op::Put) => {
                let view = self.server.put_data(flow.id());
                let view = view.inspect_err(|_| _ = self.server.finish_final(flow.id()))?;
                assert!(lent(&view) == flow.bytes, "the PUT's bytes are wrong");
                self.server.finish_put(view.handle, true)?;
            }
            _ => _ = self.server.cancel(flow.id(), flow.who),
        }
        match reply? {
            Final::Done { .. } => flow.finish(None),
            Final::Busy => {
                Err(rcgate::base::Error::new(rcgate::base::Status::Wire, format_args!("busy")))
            }
        }
    }

    /// Whether the client's region has the flow's bytes.
    pub fn holds(&self, flow: &Flow) -> bool {
        self.region
            .area()
            .with_copy(flow.offset, flow.bytes.len(), |bytes| bytes == flow.bytes)
            .unwrap()
    }

    pub fn round_trip(&self, who: Principal, op: Op, size: usize) -> Result<()> {
        self.complete(self.publish_at(who, op, 0, size)?)
    }

    pub fn reasons(&self) -> Vec<Reason> {
        self.ended.lock().iter().map(|end| end.reason).collect()
    }
}

/// A test that fails while it holds a pin would otherwise wait for that pin for ever.
impl Drop for Rig {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::mem::forget(self.server.clone());
        }
    }
}
