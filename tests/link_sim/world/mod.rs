//! One run: two applications act at random, and then let the link settle and close.

mod actions;
mod checks;

use std::ops::Range;
use std::sync::Arc;

use rcgate::base::{Moment, Mutex, Result};
use rcgate::device::WorkStatus;
use rcgate::link::proto::IncomingMessage;
use rcgate::link::{LinkOptions, Mode, Outcome};

use crate::choices::Choices;
use crate::hostile;
use crate::network::Network;

const PEER_TIMEOUT_MS: u64 = 1000;
const WINDOW: u32 = 64 << 10;
const IDS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Write,
    Read,
    Tell,
    Send,
    Receive,
    Call,
    /// A write for the peer's call.
    Serve,
}

/// Something that an application started. Its place in the list is its tag, is in its header, and
/// picks its bytes.
struct Record {
    side: usize,
    kind: Kind,
    mode: Mode,
    local: Range<usize>,
    remote: Range<usize>,
    /// The peer's message or call that it receives, replies to or serves.
    answers: Option<usize>,
    /// Its `len`, and how it ended.
    result: Option<(u64, Result<()>)>,
    /// It has a deadline, or was cancelled.
    may_give_up: bool,
    has_arrived: bool,
    arrived_eagerly: bool,
    /// The peer's receive of it.
    receive: Option<usize>,
}

/// A message that an application has not released.
struct Held {
    message: Box<IncomingMessage>,
    /// `None` if it may be forged.
    record: Option<usize>,
    was_received: bool,
    was_answered: bool,
    serving: Option<usize>,
}

#[derive(Default)]
struct Application {
    held: Vec<Held>,
    latest_arrival: [usize; IDS],
    has_stopped: bool,
    end: Option<Result<()>>,
}

/// What a run may do besides its work, and so which endings are right.
#[derive(Default)]
struct Hazards {
    pauses: bool,
    closes: bool,
    breaks: bool,
    tampers: bool,
    has_broken: bool,
    has_paused: bool,
    has_closed_in_haste: bool,
}

pub struct World {
    net: Network,
    apps: [Application; 2],
    records: Vec<Record>,
    hazards: Hazards,
    grace_ms: u32,
    next_pause: Moment,
    /// The outcomes that come to callbacks.
    outcomes: Arc<Mutex<Vec<(usize, Outcome)>>>,
}

/// How far a run got, to show that the runs reach what they are meant to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub succeeded: usize,
    pub failed: usize,
    pub closed_gracefully: usize,
    pub tampered_with: usize,
    pub path_failures: u64,
}

/// Panics if either end breaks a promise. A run that `tampers` has hostile packets.
pub fn run(mut choices: Choices, tampers: bool) -> Summary {
    let grace_ms = choices.pick(&[3 * PEER_TIMEOUT_MS as u32, 300, 300, 1]);
    let options = [(); 2].map(|()| LinkOptions {
        peer_timeout_ms: PEER_TIMEOUT_MS as u32,
        grace_ms: Some(grace_ms),
        message_window: WINDOW,
        max_operations: choices.pick(&[1000, 1000, 12]),
        ..LinkOptions::default()
    });
    let hazards = Hazards {
        pauses: choices.one_in(2),
        closes: choices.one_in(2),
        breaks: choices.one_in(6),
        tampers,
        ..Hazards::default()
    };
    let mut net = Network::new(choices, [&options[0], &options[1]]);
    net.max_delay_ms = net.choices.pick(&[0, 1, 4]);
    (net.pauses_devices, net.retries_run_out) = (net.choices.one_in(2), net.choices.one_in(2));
    if !tampers && net.choices.one_in(2) {
        let pairs = net.choices.pick(&[2, 2, 3]);
        net.add_paths(pairs, &options[0]);
    }
    let (apps, records, outcomes) = (Default::default(), Vec::new(), Arc::default());
    let next_pause = net.now;
    let mut world = World { net, apps, records, hazards, grace_ms, next_pause, outcomes };
    world.run_for(20);
    world.act_at_random();
    world.settle();
    world.check_endings()
}

impl World {
    fn act_at_random(&mut self) {
        let steps = self.net.choices.pick(&[300, 40, 120, 800]);
        // Readers that keep up in some runs, and fill every window in others.
        let reading = self.net.choices.pick(&[6, 1, 12]);
        // Links that are mostly idle reach the last steps of a close while they still act.
        let idleness = self.net.choices.pick(&[1, 1, 5, 20]);
        for _ in 0..steps {
            let (side, choices) = (self.net.choices.below(2), &mut self.net.choices);
            if choices.has_run_out() {
                return;
            }
            match choices.below(20 + reading) {
                0..4 => self.step_device(side),
                4..8 => self.poll(side),
                8..10 => self.pass_time(),
                10 => self.cause_trouble(side),
                _ if !self.net.is_running(side) => self.pass_time(),
                11..20 if !self.net.choices.one_in(idleness) => self.poll(side),
                11..18 => self.start_something(side),
                18..20 => self.cancel_something(side),
                _ => self.answer_something(side),
            }
            self.check_step();
        }
    }

    fn step_device(&mut self, side: usize) {
        let queue = self.net.choices.below(2);
        (0..self.net.choices.pick(&[1, 3, 40])).for_each(|_| self.net.step_device(side, queue));
    }

    fn poll(&mut self, side: usize) {
        let max = self.net.choices.pick(&[32, 1, 0]);
        self.net.step_host(side, max);
        if self.hazards.tampers && self.net.choices.one_in(4) {
            let Some(mut packet) = self.net.packet_in_transit(side).map(std::mem::take) else {
                return;
            };
            hostile::tamper(&mut packet, &mut self.net.choices);
            *self.net.packet_in_transit(side).unwrap() = packet;
            self.net.was_tampered_with = true;
        }
    }

    fn pass_time(&mut self) {
        let ms = if self.net.choices.one_in(12) { 400 } else { self.net.choices.pick(&[1, 2, 8]) };
        self.run_for(ms);
    }

    fn cause_trouble(&mut self, side: usize) {
        let (net, hazards) = (&mut self.net, &mut self.hazards);
        let (now, is_running) = (net.now, net.is_running(side));
        match net.choices.below(8) {
            0..3 | 7 if net.paths.is_some() => self.fail_path(side),
            0..4 if hazards.pauses && now >= self.next_pause => {
                // All but the last are just short of the peer timeout.
                let short = now.after(net.choices.pick(&[PEER_TIMEOUT_MS - 20, 30, 500]));
                let long = now.after(5 * PEER_TIMEOUT_MS);
                match net.choices.below(4) {
                    0 | 1 => net.hosts[side].paused_until = short,
                    2 => net.down_until = short,
                    _ => net.hosts.iter_mut().for_each(|host| host.paused_until = long),
                }
                hazards.has_paused = true;
                self.next_pause =
                    net.hosts[side].paused_until.max(short).after(PEER_TIMEOUT_MS / 2);
            }
            4 | 5 if hazards.closes && is_running => {
                let timeout_ms = net.choices.pick(&[u64::MAX, u64::MAX, u64::MAX, 3, 50]);
                hazards.has_closed_in_haste |= timeout_ms != u64::MAX;
                let _ = net.hosts[side].connection.close(now, timeout_ms);
            }
            6 if hazards.breaks && is_running => {
                hazards.has_broken = true;
                net.hosts[side].connection.abort();
            }
            7 if hazards.breaks => {
                hazards.has_broken = true;
                let queue = net.choices.below(2);
                net.fail_device(side, queue, WorkStatus::RETRIES_EXCEEDED);
            }
            _ => {}
        }
    }

    /// The link must outlive this, so long as its other paths are open and nothing else is wrong.
    fn fail_path(&mut self, side: usize) {
        let (now, net) = (self.net.now, &mut self.net);
        let Some(paths) = &mut net.paths else { return };
        let count = paths.down_until.len();
        let are_open = net.hosts.iter().all(|it| it.connection.stats().paths_open == count as u64);
        if !are_open || now < self.next_pause {
            return;
        }
        let (path, ms) =
            (net.choices.below(count), net.choices.pick(&[0, 200, 3 * PEER_TIMEOUT_MS]));
        paths.down_until[path] = now.after(ms);
        if ms == 0 || net.choices.one_in(3) {
            paths.fail(side, path);
        }
        self.hazards.has_paused = true;
        self.next_pause = now.after(ms + PEER_TIMEOUT_MS / 2);
    }

    fn run_for(&mut self, ms: u64) {
        let end = self.net.now.after(ms);
        for _ in 0..1_000_000 {
            self.net.step(end);
            self.check_step();
            if self.net.now >= end {
                return;
            }
        }
        panic!("the ends keep each other busy, and time does not pass");
    }

    /// Answered messages are kept at first, since holding one must hold nothing else up.
    fn settle(&mut self) {
        self.run_for(self.next_pause.since(self.net.now) + PEER_TIMEOUT_MS);
        self.check_replied_requests_have_completed();
        for _ in 0..200 {
            if self.apps.iter().all(|app| app.end.is_some()) {
                return;
            }
            for side in 0..2 {
                self.release_everything(side);
                if self.records.iter().all(|record| record.result.is_some()) {
                    let _ = self.net.hosts[side].connection.close(self.net.now, u64::MAX);
                }
                if self.net.was_tampered_with {
                    let _ = self.net.hosts[side].connection.close(self.net.now, 1000);
                }
            }
            self.run_for(100);
        }
        let stuck = self.records.iter().enumerate().filter(|(_, it)| it.result.is_none());
        panic!("the link hangs, with {:?}", Vec::from_iter(stuck.map(|(at, it)| (at, it.kind))));
    }
}
