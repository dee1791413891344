//! The same objects on the bare control connection, as a baseline.

use std::io::{ErrorKind, IoSlice, Write};

use anyhow::{Context, Result, bail};
use memmap2::{Advice, MmapMut};
use rcgate::wire::Checksum;

use super::control::{Control, connection_error};
use super::host::Host;
use super::job::{BenchOp, Job, WorkerSetup};
use super::timing::Worker;
use crate::pattern;
use crate::size::Size;

// Each request is one of these bytes, and for the first two an object.
const OBJECT: u8 = 0;
const OBJECT_TO_ANSWER: u8 = 1;
const ANSWER: u8 = 2;
const CHECKSUM: u8 = 3;

struct TcpWorker {
    control: Control,
    object: MmapMut,
    is_stream: bool,
}

pub fn start(setup: WorkerSetup<'_>, job: Job) -> Result<Box<dyn Worker>> {
    let (object, is_stream) = (object(job.size)?, job.op == BenchOp::TcpStream);
    Ok(Box::new(TcpWorker { control: setup.control, object, is_stream }))
}

pub fn serve(host: &Host, control: &mut Control, size: Size) -> Result<()> {
    let (_charge, mut object) = (host.charge(size.0)?, object(size)?);
    control.reply(())?;
    while !control.is_finished()? {
        let [request] = control.read_array()?;
        if request <= OBJECT_TO_ANSWER {
            control.read_bytes(&mut object)?;
        }
        match request {
            OBJECT => {}
            OBJECT_TO_ANSWER | ANSWER => {
                control.socket().write_all(&[ANSWER]).map_err(connection_error)?
            }
            CHECKSUM => control.reply(Checksum::of(&object))?,
            _ => bail!("{request} is not a request"),
        }
    }
    Ok(())
}

/// On huge pages and already touched, as the regions that it is compared with are.
fn object(size: Size) -> Result<MmapMut> {
    let mut object = MmapMut::map_anon(size.0 as usize).context("cannot map the object")?;
    let _ = object.advise(Advice::HugePage);
    fill_random(&mut object)?;
    Ok(object)
}

fn fill_random(object: &mut [u8]) -> Result<u64> {
    pattern::generate(object.len(), |offset, piece| {
        object[offset..][..piece.len()].copy_from_slice(piece);
        Ok(())
    })
}

impl TcpWorker {
    /// In one system call, so that a small object is one packet.
    fn send(&mut self, request: u8) -> Result<()> {
        let (request, object) = ([request], &self.object[..]);
        let object = if request[0] <= OBJECT_TO_ANSWER { object } else { &[] };
        let mut pieces = &mut [IoSlice::new(&request), IoSlice::new(object)][..];
        while !pieces.is_empty() {
            match self.control.socket().write_vectored(pieces) {
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                written => IoSlice::advance_slices(&mut pieces, written.map_err(connection_error)?),
            }
        }
        Ok(())
    }

    fn ask(&mut self, request: u8) -> Result<()> {
        self.send(request)?;
        self.control.read_array::<1>().map(drop)
    }
}

impl Worker for TcpWorker {
    fn step(&mut self) -> Result<()> {
        if self.is_stream { self.send(OBJECT) } else { self.ask(OBJECT_TO_ANSWER) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.is_stream { self.ask(ANSWER) } else { Ok(()) }
    }

    fn verify(&mut self) -> Result<()> {
        let sent = fill_random(&mut self.object)?;
        self.step()?;
        self.send(CHECKSUM)?;
        pattern::compare(sent, self.control.result()?)
    }
}
