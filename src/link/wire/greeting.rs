//! The hello that asks for a link, and the welcome or refusal that answers it.

use std::ops::RangeInclusive;

use super::{NO_EXTENSIONS, Reader, VERSION, put, put_counted};
use crate::base::{Error, Gid, Psn, Qpn, Result, Status, bail};
use crate::device::Mtu;
use crate::engine::Address;

const MAGIC: &[u8] = b"rcgL";
const HELLO: u8 = 1;
const WELCOME: u8 = 2;
const REFUSAL: u8 = 3;
const MAX_REASON: usize = 512;
const REFUSAL_STATUSES: [Status; 5] =
    [Status::Arg, Status::Session, Status::Double, Status::Limit, Status::Wire];

/// One end's address, queue pairs and limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Drawn afresh for each endpoint. It tells links apart, and is no secret.
    pub nonce: u64,
    /// Its port.
    pub address: Address,
    /// Its requester, responder and rendezvous queue pairs.
    pub qps: [Qpn; 3],
    /// The first PSN of each.
    pub psn: Psn,
    /// The largest MTU it can use.
    pub mtu: Mtu,
    /// How many reads it can have outstanding.
    pub reads_out: u8,
    /// How many it can serve at once.
    pub reads_in: u8,
    /// Bytes in one work request.
    pub max_request: u32,
    /// Bytes of messages that it will hold for each id.
    pub message_window: u32,
    /// How long a silence makes it end the link.
    pub peer_timeout_ms: u32,
    /// The owner on the descriptors of its group, or 0 if it is in none.
    pub group: u64,
    /// Which of its exposing domains its responder is in. Descriptors have the keys of domain 0.
    pub domain: u32,
    /// How many ports it has.
    pub ports: u8,
    /// The most pairs of ports that it will use.
    pub max_ports: u8,
    /// The most paths that it will have on each pair.
    pub qps_per_port: u8,
    /// One bit for each addition to this version that it knows. An addition is used only if both
    /// ends have its bit.
    pub features: u64,
}

/// Why a hello is not granted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// For the application at the end that sent it.
    pub error: Error,
    /// The same hello is worth sending again soon.
    pub is_temporary: bool,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, is_temporary: false }
    }
}

/// What the ends exchange before any queue pair is connected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Greeting<'a> {
    /// Asks for a link.
    Hello {
        /// One for each port that it offers, best first. There is at least one.
        from: Vec<Endpoint>,
        /// For the application to judge.
        credentials: &'a [u8],
    },
    /// Grants one.
    Welcome {
        /// Who grants it.
        from: Endpoint,
        /// The nonce of the hello's endpoint that was chosen.
        to: u64,
    },
    /// Says why not.
    Refusal(Refusal),
}

impl Endpoint {
    /// Our own `features`.
    pub(crate) const FEATURES: u64 = 0;
    /// What `message_window` may be.
    pub(crate) const WINDOWS: RangeInclusive<u32> = 64 << 10..=1 << 30;
    /// What `peer_timeout_ms` may be.
    pub(crate) const TIMEOUTS: RangeInclusive<u32> = 40..=u32::MAX;

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        put!(out, self.nonce);
        out.extend_from_slice(&self.address.gid.0);
        put!(out, self.address.lid);
        self.qps.iter().for_each(|qp| put!(out, qp.get()));
        put!(out, self.psn.get(), self.mtu.bytes(), self.reads_out, self.reads_in);
        put!(out, self.max_request, self.message_window, self.peer_timeout_ms);
        put!(out, self.group, self.domain, self.ports, self.max_ports, self.qps_per_port);
        put!(out, self.features, NO_EXTENSIONS);
    }

    pub(super) fn read(reader: &mut Reader<'_>) -> Result<Self> {
        fn within(reader: &mut Reader<'_>, field: &str, range: RangeInclusive<u32>) -> Result<u32> {
            let value = reader.u32()?;
            if range.contains(&value) { Ok(value) } else { Err(reader.invalid(field, value)) }
        }
        let endpoint = Self {
            nonce: reader.u64()?,
            address: Address { gid: Gid(reader.array()?), lid: reader.u16()? },
            qps: [Qpn::new(reader.u32()?)?, Qpn::new(reader.u32()?)?, Qpn::new(reader.u32()?)?],
            psn: Psn::new(reader.u32()?)?,
            mtu: reader.u32().and_then(|mtu| Mtu::new(mtu).ok_or(reader.invalid("MTU", mtu)))?,
            reads_out: reader.u8()?,
            reads_in: reader.u8()?,
            max_request: within(reader, "largest request", 8 << 10..=u32::MAX)?,
            message_window: within(reader, "message window", Self::WINDOWS)?,
            peer_timeout_ms: within(reader, "peer timeout", Self::TIMEOUTS)?,
            group: reader.u64()?,
            domain: reader.u32()?,
            ports: reader.u8()?,
            max_ports: reader.u8()?,
            qps_per_port: reader.u8()?,
            features: reader.u64()?,
        };
        reader.extensions().map(|()| endpoint)
    }
}

impl<'a> Greeting<'a> {
    /// The most credentials that a hello carries.
    pub const MAX_CREDENTIALS: usize = 8192;
    /// The most endpoints that a hello offers.
    pub const MAX_ENDPOINTS: usize = 16;
    /// The part that gives the size of the whole. It is the same in every version.
    pub(crate) const PREFIX_BYTES: usize = 8;
    /// The most bytes that a greeting has.
    pub const MAX_BYTES: usize = 16 << 10;

    /// Its bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut body = Vec::new();
        let kind = match self {
            Self::Hello { from, credentials } => {
                put!(body, from.len() as u8);
                from.iter().for_each(|endpoint| endpoint.encode(&mut body));
                put_counted(&mut body, credentials);
                HELLO
            }
            Self::Welcome { from, to } => {
                from.encode(&mut body);
                put!(body, to);
                WELCOME
            }
            Self::Refusal(Refusal { error: Error { status, message }, is_temporary }) => {
                put!(body, *status as u8, u8::from(*is_temporary));
                put_counted(&mut body, &message.as_bytes()[..message.len().min(MAX_REASON)]);
                REFUSAL
            }
        };
        let mut out = [MAGIC, &[VERSION, kind]].concat();
        put_counted(&mut out, &body);
        out
    }

    /// The size of the greeting that starts with `prefix`.
    pub fn size(prefix: &[u8; Greeting::PREFIX_BYTES]) -> Result<usize> {
        let mut reader = Reader::new(prefix, "greeting");
        reader.magic(MAGIC)?;
        let (_version_and_kind, size) = (reader.u16()?, usize::from(reader.u16()?) + prefix.len());
        if size > Self::MAX_BYTES {
            bail!(Arg, "the greeting has {size} bytes; the limit is {}", Self::MAX_BYTES);
        }
        Ok(size)
    }

    /// Reads exactly one. A refusal's reason comes back with its control characters escaped.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut whole = Reader::new(bytes, "greeting");
        whole.magic(MAGIC)?;
        whole.version(VERSION)?;
        let kind = whole.u8()?;
        let reader = &mut Reader::new(whole.counted("body", Self::MAX_BYTES)?, "greeting");
        whole.end()?;
        let greeting = match kind {
            HELLO => Self::Hello {
                from: match reader.u8()?.into() {
                    count @ 1..=Self::MAX_ENDPOINTS => {
                        (0..count).map(|_| Endpoint::read(reader)).collect::<Result<_>>()?
                    }
                    count => return Err(reader.invalid("number of endpoints", count)),
                },
                credentials: reader.counted("credentials", Self::MAX_CREDENTIALS)?,
            },
            WELCOME => Self::Welcome { from: Endpoint::read(reader)?, to: reader.u64()? },
            REFUSAL => {
                let (code, is_temporary) = (reader.u8()?, reader.flag("retry flag")?);
                let status = REFUSAL_STATUSES.into_iter().find(|status| *status as u8 == code);
                let message = printable(reader.counted("reason", MAX_REASON)?);
                let error = Error { status: status.unwrap_or(Status::Wire), message };
                Self::Refusal(Refusal { error, is_temporary })
            }
            _ => return Err(reader.invalid("kind", kind)),
        };
        reader.end().map(|()| greeting)
    }
}

fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for character in String::from_utf8_lossy(bytes).chars() {
        if character.is_control() {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text
}
