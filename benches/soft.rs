//! The software device between two processes, beside a raw TCP stream and the figures passed in.
//!
//! Usage: soft LATENCY_US MESSAGES_PER_SECOND, as benches/soft.sh runs it.

#![allow(unsafe_code, reason = "the rig maps memory")]

#[allow(dead_code, reason = "shared with the tests")]
#[path = "../tests/device/rig.rs"]
mod rig;

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;
use std::{env, thread};

use rcgate::base::{Qpn, Rkey};
use rcgate::device::*;
use rig::*;

const ROUNDS: usize = 5;
const STREAM_BYTES: usize = 512 * MIB;
const PINGS: usize = 10_000;
const MESSAGES: usize = 50_000;
const WINDOW: usize = 64;
const MESSAGE: SendWork<'_> =
    SendWork { id: 0, op: SEND, payload: Payload::Inline(&[1; 8]), signalled: true };

/// Both processes run the same steps, and one of them leads.
struct Side {
    control: TcpStream,
    device: Arc<Device>,
    leads: bool,
}

impl Side {
    /// Also makes the two wait for each other.
    fn swap(&mut self, ours: u64) -> u64 {
        let mut theirs = [0; 8];
        self.control.write_all(&ours.to_le_bytes()).unwrap();
        self.control.read_exact(&mut theirs).unwrap();
        u64::from_le_bytes(theirs)
    }

    fn connect(&mut self) -> End {
        let mut end = End::new(&self.device);
        let lid = self.swap(end.address.lid.into()) as u16;
        let qp = Qpn::new(self.swap(end.address.qp.get().into()) as u32).unwrap();
        end.connect(Address { lid, qp, ..end.address }, TERMS);
        end
    }

    fn seconds(&mut self, run: impl FnOnce(&mut Self)) -> f64 {
        self.swap(0);
        let start = Instant::now();
        run(self);
        self.swap(0);
        start.elapsed().as_secs_f64()
    }

    fn tcp_stream(&mut self) -> f64 {
        let mut bytes = pattern(MIB);
        let seconds = self.seconds(|side| {
            for _ in 0..STREAM_BYTES / MIB {
                match side.leads {
                    true => side.control.write_all(&bytes).unwrap(),
                    false => side.control.read_exact(&mut bytes).unwrap(),
                }
            }
        });
        STREAM_BYTES as f64 / seconds / 1e6
    }

    /// The other side never polls.
    fn one_sided(&mut self, op: fn(Remote) -> SendOp) -> f64 {
        let mut end = self.connect();
        let buffer = Buffer::patterned(&end.pd, MIB, ALL);
        let ours = buffer.mr.remote(0);
        let op = op(Remote {
            addr: self.swap(ours.addr),
            rkey: Rkey(self.swap(ours.rkey.0.into()) as u32),
        });
        let count = if self.leads { STREAM_BYTES / MIB } else { 0 };
        let seconds = self.seconds(|_| stream(&mut end, work(0, op, &buffer.whole()), count, 1));
        STREAM_BYTES as f64 / seconds / 1e6
    }

    /// Half of each round trip, in microseconds.
    fn ping_pong(&mut self, threads: usize) -> Vec<f64> {
        let (leads, mut ends) = (self.leads, Vec::from_iter((0..threads).map(|_| self.connect())));
        let play = |end: &mut End| {
            let buffer = Buffer::blank(&end.pd, 8, Access::LOCAL);
            end.receive(0, &buffer.whole());
            let round = |_| {
                let start = Instant::now();
                if !leads {
                    while spin(end).opcode != Opcode::Recv {}
                }
                end.qp.post_send(&[MESSAGE]).unwrap();
                end.receive(0, &buffer.whole());
                if leads {
                    while spin(end).opcode != Opcode::Recv {}
                }
                start.elapsed().as_secs_f64() * 1e6 / 2.0
            };
            Vec::from_iter((0..PINGS / threads).map(round))
        };
        self.swap(0);
        let times = thread::scope(|scope| {
            let players = Vec::from_iter(ends.iter_mut().map(|end| scope.spawn(|| play(end))));
            players.into_iter().flat_map(|player| player.join().unwrap()).collect()
        });
        self.swap(0);
        times
    }

    fn round_trip_rate(&mut self, threads: usize) -> f64 {
        PINGS as f64 / self.seconds(|side| drop(side.ping_pong(threads)))
    }

    fn message_rate(&mut self, batch: usize) -> f64 {
        let mut end = self.connect();
        let buffer = Buffer::blank(&end.pd, 8, Access::LOCAL);
        (0..SHAPE.recv_depth).for_each(|_| end.receive(0, &buffer.whole()));
        let seconds = self.seconds(|side| {
            if side.leads {
                return stream(&mut end, MESSAGE, MESSAGES, batch);
            }
            for _ in 0..MESSAGES {
                spin(&mut end);
                end.receive(0, &buffer.whole());
            }
        });
        MESSAGES as f64 / seconds
    }
}

fn spin(end: &mut End) -> Completion {
    let done = std::iter::repeat_with(|| end.poll()).flatten().next().unwrap();
    assert_eq!(done.status, WorkStatus::SUCCESS);
    done
}

/// Posts `batch` at a time, and keeps a window of them outstanding.
fn stream(end: &mut End, work: SendWork<'_>, count: usize, batch: usize) {
    let (batch, mut posted) = (vec![work; batch], 0);
    for completed in 0..count {
        while posted < count && posted + batch.len() <= completed + WINDOW {
            end.qp.post_send(&batch).unwrap();
            posted += batch.len();
        }
        spin(end);
    }
}

fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median of each figure, over rounds that take them in turn.
fn measure(control: TcpStream, leads: bool) -> [f64; 8] {
    // The baseline gets the socket options that the device gives itself.
    control.set_nodelay(true).unwrap();
    rustix::net::sockopt::set_tcp_congestion(&control, "reno").unwrap();
    let mut side = Side { control, device: open(SOFT), leads };
    let rounds = [(); ROUNDS].map(|()| {
        [
            side.tcp_stream(),
            side.one_sided(|to| SendOp::Write { to, immediate: None }),
            side.one_sided(|from| SendOp::Read { from }),
            median(side.ping_pong(1)),
            side.message_rate(1),
            side.message_rate(16),
            side.round_trip_rate(1),
            side.round_trip_rate(32),
        ]
    });
    std::array::from_fn(|figure| median(rounds.iter().map(|round| round[figure])))
}

fn main() {
    if let Ok(leader) = env::var("SOFT_BENCH_LEADER") {
        measure(TcpStream::connect(leader).unwrap(), false);
        return;
    }
    let figures = Vec::from_iter(env::args().filter_map(|word| word.parse::<f64>().ok()));
    let [ucx_latency, ucx_rate] = figures[..] else {
        return eprintln!("run this as scripts/bench soft");
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut follower = Command::new(env::current_exe().unwrap());
    follower.env("SOFT_BENCH_LEADER", listener.local_addr().unwrap().to_string());
    let mut follower = follower.spawn().unwrap();
    let [tcp, write, read, latency, single, batched, alone, crowded] =
        measure(listener.accept().unwrap().0, true);
    assert!(follower.wait().unwrap().success());
    for (figure, unit, ours, baseline, better, target) in [
        ("1 MiB writes, beside a TCP stream", "MB/s", write, tcp, "more", 0.8),
        ("1 MiB reads, beside a TCP stream", "MB/s", read, tcp, "more", 0.8),
        ("8-byte send, beside ucp_am_lat", "us", latency, ucx_latency, "less", 1.0),
        ("8-byte sends one at a time, beside ucp_am_bw", "1/s", single, ucx_rate, "more", 1.0),
        ("8-byte sends 16 at a time, beside ucp_am_bw", "1/s", batched, ucx_rate, "more", 1.0),
        ("round trips of 32 polling threads, beside one", "1/s", crowded, alone, "more", 0.5),
    ] {
        println!("row\t{figure}\t{unit}\t{ours}\t{baseline}\t{better}\t{target}");
    }
}
