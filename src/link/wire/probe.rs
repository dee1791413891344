//! What the ends of a link with several paths tell each other about them.
//!
//! Each probe has all of its sender's state, so any one that arrives is enough, by any path.

use super::{Endpoint, Reader, VERSION, put};
use crate::base::{Result, Rkey};
use crate::device::Remote;

/// How far one end has got with a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PathStage {
    /// It has no queue pairs, so nothing more can land by it.
    #[default]
    Stopped,
    /// Its queue pairs are being made or paired.
    Opening,
    /// They await the peer's.
    Offered(Endpoint),
    /// They are paired, and nothing has come by them.
    Paired,
    /// It carries work.
    Open,
    /// Its queue pairs are being destroyed.
    Stopping,
}

/// A path, as one end has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PathState {
    /// Counts the times that it has been opened again.
    pub epoch: u32,
    /// In that epoch.
    pub stage: PathStage,
}

/// An exposed region's keys. Each of its owner's devices has it in another domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegionKeys {
    /// Its first byte, as its descriptor has it.
    pub start: Remote,
    /// How many bytes it has.
    pub len: u64,
    /// Its first byte in each domain. Empty if it is not exposed.
    pub domains: Vec<(u32, Remote)>,
}

/// One SEND from a path's responder to the peer's requester.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    /// Counts from 1, over all paths.
    pub number: u64,
    /// It asks for a pong on the same path.
    pub is_ping: bool,
    /// It answers a ping.
    pub is_pong: bool,
    /// How many packets its sender has received, over all paths.
    pub packets_received: u64,
    /// And how many rendezvous SENDs.
    pub chunks_received: u64,
    /// The path that has its sender's rendezvous receives, and that path's epoch.
    pub receive_path: Option<(u8, u32)>,
    /// Each of the link's.
    pub paths: Vec<PathState>,
    /// Places in the peer's regions whose keys its sender lacks.
    pub wanted: Vec<Remote>,
    /// For what the peer wants.
    pub keys: Vec<RegionKeys>,
}

impl RegionKeys {
    /// The most domains that are listed.
    pub const MAX_DOMAINS: usize = 32;

    /// Whether `at`, which comes from a descriptor, is in the region.
    pub(crate) fn covers(&self, at: Remote) -> bool {
        at.rkey == self.start.rkey && at.addr.wrapping_sub(self.start.addr) < self.len
    }

    /// The same place as `at`, in `domain`.
    pub(crate) fn in_domain(&self, at: Remote, domain: u32) -> Option<Remote> {
        let (_, start) = self.domains.iter().find(|(id, _)| *id == domain)?;
        Some(Remote {
            addr: start.addr.wrapping_add(at.addr.wrapping_sub(self.start.addr)),
            ..*start
        })
    }

    fn encode(&self, out: &mut Vec<u8>) {
        put!(out, self.start.addr, self.start.rkey.0, self.len, self.domains.len() as u8);
        self.domains.iter().for_each(|(id, start)| put!(out, id, start.addr, start.rkey.0));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let (start, len) = (read_remote(reader)?, reader.u64()?);
        let domains = read_list(reader, Self::MAX_DOMAINS, |it| Ok((it.u32()?, read_remote(it)?)))?;
        Ok(Self { start, len, domains })
    }
}

impl PathState {
    fn encode(&self, out: &mut Vec<u8>) {
        let code: u8 = match self.stage {
            PathStage::Stopped => 0,
            PathStage::Opening => 1,
            PathStage::Offered(_) => 2,
            PathStage::Paired => 3,
            PathStage::Open => 4,
            PathStage::Stopping => 5,
        };
        put!(out, self.epoch, code);
        if let PathStage::Offered(endpoint) = self.stage {
            endpoint.encode(out);
        }
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self> {
        let epoch = reader.u32()?;
        let stage = match reader.u8()? {
            0 => PathStage::Stopped,
            1 => PathStage::Opening,
            2 => PathStage::Offered(Endpoint::read(reader)?),
            3 => PathStage::Paired,
            4 => PathStage::Open,
            5 => PathStage::Stopping,
            other => return Err(reader.invalid("stage", other)),
        };
        Ok(Self { epoch, stage })
    }
}

impl Probe {
    /// The most bytes that one has.
    pub const MAX_BYTES: usize = 8192;
    /// The most paths that a link has.
    pub const MAX_PATHS: usize = 32;
    /// The most regions whose keys are asked for at once.
    pub const MAX_WANTED: usize = 8;

    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let (mut bytes, (path, epoch)) = (Vec::new(), self.receive_path.unwrap_or((u8::MAX, 0)));
        let out = &mut bytes;
        put!(out, VERSION, u8::from(self.is_ping), u8::from(self.is_pong), self.number);
        put!(out, self.packets_received, self.chunks_received, path, epoch);
        put!(out, self.paths.len() as u8);
        self.paths.iter().for_each(|path| path.encode(out));
        put!(out, self.wanted.len() as u8);
        self.wanted.iter().for_each(|at| put!(out, at.addr, at.rkey.0));
        put!(out, self.keys.len() as u8);
        self.keys.iter().for_each(|keys| keys.encode(out));
        bytes
    }

    /// Reads exactly one.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let reader = &mut Reader::new(bytes, "probe");
        reader.version(VERSION)?;
        let probe = Self {
            is_ping: reader.flag("ping flag")?,
            is_pong: reader.flag("pong flag")?,
            number: reader.u64()?,
            packets_received: reader.u64()?,
            chunks_received: reader.u64()?,
            receive_path: Some((reader.u8()?, reader.u32()?)).filter(|(path, _)| *path != u8::MAX),
            paths: read_list(reader, Self::MAX_PATHS, PathState::read)?,
            wanted: read_list(reader, Self::MAX_WANTED, read_remote)?,
            keys: read_list(reader, Self::MAX_WANTED, RegionKeys::read)?,
        };
        reader.end().map(|()| probe)
    }
}

fn read_remote(reader: &mut Reader<'_>) -> Result<Remote> {
    Ok(Remote { addr: reader.u64()?, rkey: Rkey(reader.u32()?) })
}

fn read_list<T>(
    reader: &mut Reader<'_>,
    max: usize,
    read: impl Fn(&mut Reader<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    let count = reader.u8()?;
    if usize::from(count) > max {
        return Err(reader.invalid("length of a list", count));
    }
    (0..count).map(|_| read(reader)).collect()
}
