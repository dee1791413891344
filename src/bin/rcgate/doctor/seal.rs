//! Proving that a client cannot change a PUT's bytes once READY has returned.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rcgate::base::{Moment, Op, Principal, Psn, Rkey};
use rcgate::device::{
    Access, Completions, Cq, Mr, Payload, Pd, Qp, QpShape, Remote, SendOp, SendWork, WorkStatus,
};
use rcgate::engine::{Address, Engine, Route};
use rcgate::memory::Area;
use rcgate::server::{Prepare, PrepareOptions, Prepared, Ready, Server};
use rcgate::wire::Checksum;

const BYTES: usize = 4096;
const FIRST_BYTES: [u8; BYTES] = [0x5a; BYTES];
const LATE_BYTES: [u8; BYTES] = [0xa5; BYTES];
const PRINCIPAL: Principal = Principal([0; 32]);
const COOKIE: u32 = 0x5ea1;
const WRITE_TIMEOUT_MS: u64 = 10_000;

/// What became of a write after READY.
#[derive(Debug, PartialEq, Eq)]
pub enum SealOutcome {
    /// It failed with this status, and the view is as it was.
    Held(WorkStatus),
    /// It succeeded, though the view is as it was.
    Accepted,
    /// The view changed.
    Changed,
}

/// A client on a raw queue pair, since the library's own never writes twice.
struct Writer {
    qp: Qp,
    cq: Arc<Cq>,
    mr: Mr,
    area: Arc<Area>,
    route: Route,
}

/// Runs a PUT from `engine` to `server`, then repeats its write with other bytes.
pub fn probe(engine: &Engine, server: &Server) -> Result<SealOutcome> {
    let mut writer = Writer::new(engine)?;
    let psn = Psn::wrapping(engine.runtime.random.nonzero(Psn::SPACE - 1));
    let request = Prepare {
        principal: PRINCIPAL,
        op: Op::Put,
        target: b"/",
        offset: 0,
        size: BYTES as u64,
        psn: psn.get(),
        cookie: COOKIE,
        token: &writer.route.token(writer.qp.number()).encode(),
    };
    let prepared = server.prepare(&request, PrepareOptions::default())?;
    let seal = write_twice(&mut writer, server, &prepared, psn);
    // The server cannot shut down until READY's pin is back. A session that failed has none.
    let _ = server.finish_final(Some(prepared.id));
    seal
}

fn write_twice(
    writer: &mut Writer,
    server: &Server,
    reply: &Prepared,
    psn: Psn,
) -> Result<SealOutcome> {
    let (id, to) = (Some(reply.id), reply.staging.context("the PUT has no staging buffer")?);
    server.finish_prepare(id, true)?;
    writer.connect(reply, psn)?;
    let status = writer.write(&FIRST_BYTES, SendOp::Write { to, immediate: Some(COOKIE) })?;
    ensure!(status == WorkStatus::SUCCESS, "the PUT's own write ended with {status}");
    let (qpn, buffer) = (writer.qp.number().get(), Remote { addr: 0, rkey: Rkey(0) });
    server.ready(&Ready { principal: PRINCIPAL, id, cookie: COOKIE, qpn, buffer })?;
    let is_intact = || server.checksum(id).map(|sum| sum == Checksum::of(&FIRST_BYTES));
    ensure!(is_intact()?, "the PUT's own write left the wrong bytes");
    // With an immediate it would need a receive, and might be refused for the lack of one.
    let status = writer.write(&LATE_BYTES, SendOp::Write { to, immediate: None })?;
    Ok(match (is_intact()?, status) {
        (false, _) => SealOutcome::Changed,
        (true, WorkStatus::SUCCESS) => SealOutcome::Accepted,
        (true, refusal) => SealOutcome::Held(refusal),
    })
}

impl Writer {
    fn new(engine: &Engine) -> Result<Self> {
        let (route, area) = (engine.route(None)?, Area::map(BYTES, None, None)?);
        let device = &route.rail.adapter.device;
        // It is never armed, so its tag is never seen.
        let (pd, cq) = (Pd::new(device)?, Cq::new(device, 4, u64::MAX)?);
        let shape =
            QpShape { send_depth: 2, recv_depth: 1, send_sges: 1, recv_sges: 1, inline_bytes: 0 };
        let (qp, mr) = (Qp::new(&pd, &cq, shape)?, Mr::new(&pd, &area, Access::NONE)?);
        Ok(Self { qp, cq, mr, area, route })
    }

    fn connect(&mut self, server: &Prepared, psn: Psn) -> Result<()> {
        self.route.aim(Address::of(&server.token).unwrap_or(self.route.local))?;
        self.qp.modify(&self.route.rail.init(Access::NONE)?)?;
        self.qp.modify(&self.route.ready_to_receive(server.qpn, server.psn, 0))?;
        Ok(self.qp.modify(&self.route.rail.ready_to_send(psn, 0, None))?)
    }

    fn write(&mut self, bytes: &[u8; BYTES], op: SendOp) -> Result<WorkStatus> {
        self.area.write(0, bytes)?;
        let payload = Payload::Gather(&[self.mr.sge(0, BYTES as u32)]);
        self.qp.post_send(&[SendWork { id: 0, op, payload, signalled: true }])?;
        let (mut done, deadline) = (Completions::new(), Moment::now().after(WRITE_TIMEOUT_MS));
        while Moment::now() < deadline {
            self.cq.poll(&mut done)?;
            match done.first() {
                Some(done) => return Ok(done.status),
                None => thread::sleep(Duration::from_millis(1)),
            }
        }
        bail!("a write did not complete within {WRITE_TIMEOUT_MS} ms")
    }
}
