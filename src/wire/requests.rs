//! What a client sends: PREPARE, READY and CANCEL.

use super::headers::{Name, decimal, hex, qpn, session_id};
use super::{HeaderWriter, Headers, Target, Token};
use crate::base::{Op, Psn, Qpn, Result, Rkey, bail, error};

pub(super) const MAX_SIZE: u64 = i32::MAX as u64;

/// Asks for a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrepareHeaders<'a> {
    /// Which way the object moves.
    pub op: Op,
    /// The text of a [`Target`].
    pub target: &'a [u8],
    /// Where in the object a GET starts.
    pub offset: u64,
    /// How many bytes.
    pub size: u64,
    /// The PSN of the client's first packet.
    pub psn: Psn,
    /// The client's secret for the session.
    pub cookie: u32,
    /// The text of a [`Token`], which may be empty.
    pub token: &'a [u8],
}

impl<'a> PrepareHeaders<'a> {
    /// Reads and checks it.
    pub fn read(headers: &Headers<'a>) -> Result<Self> {
        headers.check_protocol()?;
        let offset = headers.optional(Name::Offset, |text| decimal(text, 0..=i64::MAX as u64))?;
        let request = Self {
            op: headers.required(Name::Op, op)?,
            target: headers.required(Name::Target, Ok)?,
            offset: offset.unwrap_or(0),
            size: headers.required(Name::Size, |text| decimal(text, 1..=MAX_SIZE))?,
            psn: headers.required(Name::Psn, |text| Psn::new(hex(text, 1..=Psn::SPACE - 1)?))?,
            cookie: headers.cookie()?,
            token: headers.get(Name::Token).unwrap_or_default(),
        };
        request.check()?;
        Ok(request)
    }

    /// Writes it, or nothing if a gateway would refuse it.
    pub fn write(&self, writer: &mut HeaderWriter<'_>) -> Result<()> {
        let (target, token) = self.check()?;
        let target = target.encode().map_err(|fault| Name::Target.blame(fault))?;
        writer.protocol();
        match token {
            Some(token) => writer.put(Name::Token, token),
            None => writer.put(Name::Token, format_args!("{:088}", 0)),
        }
        writer.put(Name::Psn, format_args!("{:06x}", self.psn.get()));
        writer.put(Name::Cookie, format_args!("{:08x}", self.cookie));
        writer.put(Name::Op, self.op.name());
        writer.put(Name::Target, target);
        writer.put(Name::Size, self.size);
        writer.put(Name::Offset, self.offset);
        Ok(())
    }

    fn check(&self) -> Result<(Target<'a>, Option<Token>)> {
        if !(1..=MAX_SIZE).contains(&self.size) {
            bail!(Arg, "{}: {} is outside 1 to {MAX_SIZE}", Name::Size, self.size);
        }
        if self.op == Op::Put && self.offset != 0 {
            bail!(Arg, "{}: a PUT's must be 0; send a large object in parts", Name::Offset);
        }
        if self.offset > i64::MAX as u64 - self.size {
            bail!(Arg, "{}: the range ends past 2^63-1", Name::Offset);
        }
        if self.psn.get() == 0 || self.cookie == 0 {
            bail!(Arg, "neither {} nor {} may be 0", Name::Psn, Name::Cookie);
        }
        let target = Target::parse(self.target).and_then(|target| target.for_op(self.op));
        Ok((
            target.map_err(|fault| Name::Target.blame(fault))?,
            Token::parse(self.token).map_err(|fault| Name::Token.blame(fault))?,
        ))
    }
}

fn op(text: &[u8]) -> Result<Op> {
    let is_it = |op: &Op| text.eq_ignore_ascii_case(op.name().as_bytes());
    [Op::Get, Op::Put].into_iter().find(is_it).ok_or_else(|| error!(Arg, "it is not GET or PUT"))
}

/// Asks for the data to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadyHeaders<'a> {
    /// The session's id, as text.
    pub session: &'a [u8],
    /// PREPARE's.
    pub cookie: u32,
    /// The client's queue pair.
    pub qpn: Qpn,
    /// Where a GET is written; 0 leaves it to the token.
    pub addr: u64,
    /// The key for that; 0 leaves it to the token.
    pub rkey: Rkey,
}

impl<'a> ReadyHeaders<'a> {
    /// Reads and checks it.
    pub fn read(headers: &Headers<'a>) -> Result<Self> {
        let CancelHeaders { session } = CancelHeaders::read(headers)?;
        let qpn = headers.required(Name::Qpn, qpn)?;
        let (addr, rkey) = headers.buffer()?;
        Ok(Self { session, cookie: headers.cookie()?, qpn, addr, rkey })
    }

    /// Writes it, or nothing if the session's id is malformed.
    pub fn write(&self, writer: &mut HeaderWriter<'_>) -> Result<()> {
        CancelHeaders { session: self.session }.write(writer)?;
        writer.put(Name::Cookie, format_args!("{:08x}", self.cookie));
        writer.put(Name::Qpn, format_args!("{:x}", self.qpn.get()));
        writer.put_buffer(self.addr, self.rkey);
        Ok(())
    }
}

/// Gives a session up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CancelHeaders<'a> {
    /// The session's id, as text.
    pub session: &'a [u8],
}

impl<'a> CancelHeaders<'a> {
    /// Reads and checks it.
    pub fn read(headers: &Headers<'a>) -> Result<Self> {
        headers.check_protocol()?;
        let session = headers.required(Name::Session, |text| session_id(text).map(|_| text))?;
        Ok(Self { session })
    }

    /// Writes it, or nothing if the session's id is malformed.
    pub fn write(&self, writer: &mut HeaderWriter<'_>) -> Result<()> {
        let id = session_id(self.session).map_err(|fault| Name::Session.blame(fault))?;
        writer.protocol();
        writer.put(Name::Session, id);
        Ok(())
    }
}
