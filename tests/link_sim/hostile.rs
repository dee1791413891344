//! What a peer that breaks the protocol might send.

use rcgate::link::wire::{Channel, DataMode, Envelope, Frame, Packet};

use crate::choices::Choices;
use crate::memory::pattern;

/// Changes a packet. Its frames mostly parse, and name messages that are likely to exist.
pub fn tamper(packet: &mut Vec<u8>, choices: &mut Choices) {
    match choices.below(16) {
        0 => packet.truncate(choices.below(packet.len() + 1)),
        1 if !packet.is_empty() => {
            let at = choices.below(packet.len().min(64));
            packet[at] = choices.below(256) as u8;
        }
        2 => packet.extend((0..choices.below(64)).map(|_| choices.below(256) as u8)),
        3 => packet.truncate(Packet::MIN_BYTES),
        4 => packet.extend_from_within(Packet::MIN_BYTES.min(packet.len())..),
        _ => {
            let frame = frame(choices);
            (0..choices.pick(&[1, 1, 1, 2, 40])).for_each(|_| frame.encode(packet));
        }
    }
    packet.truncate(Packet::MAX_BYTES);
}

fn frame(choices: &mut Choices) -> Frame<'static> {
    let send = choices.below(24) as u64;
    let len = choices.pick(&[0, 1, 12, 256, 4000, 16 << 10, 64 << 10, u32::MAX.into(), u64::MAX]);
    let data = pattern(0, choices.pick(&[0, 1, 4, 12, 256, 1024]));
    let channel = choices.pick(&[Channel::Id(0), Channel::Id(1), Channel::Notices, Channel::Calls]);
    match choices.below(18) {
        0 | 1 => {
            let direct = choices.one_in(2);
            let mode = choices.pick(&[DataMode::Eager, DataMode::Offered { direct }]);
            let (wants_reply, reply_to) = (choices.one_in(2), choices.pick(&[0, send / 2]));
            let envelope = Envelope { channel, mode, wants_reply, send, reply_to, len };
            Frame::Message { envelope, header: data }
        }
        2 => Frame::Eager { data },
        3 => Frame::Credit { channel, bytes: len as u32 },
        4 => Frame::Starved,
        5 => Frame::Clear { send, len: len as u32, pad: choices.pick(&[0, 1024, 1025]) },
        6 => Frame::Pull { send },
        7 => Frame::Pulled { send, data },
        8 => Frame::Received { send },
        9 => Frame::Withdrawn { send },
        10 => Frame::Discard { send },
        11 => Frame::Finished { send },
        12 => Frame::Response { send, data },
        13 => Frame::Abandon { send },
        14 => Frame::Released { send },
        15 => Frame::Closing,
        16 => Frame::Goodbye,
        _ => Frame::Abort,
    }
}
