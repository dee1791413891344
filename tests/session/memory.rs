//! What the table and the ring allocate, counted for each thread.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use rcgate::base::{Moment, Op, Psn, Qpn, SessionId};
use rcgate::session::{Ring, Run, Session, SharedRing, Table};

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local!(static HELD: Cell<isize> = const { Cell::new(0) });

// SAFETY: it passes each call on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[test]
fn the_ring_takes_under_64_bytes_a_record_and_gives_them_back() {
    const RECORDS: u32 = 50_000;
    for qps in [RECORDS, RECORDS / 2, 4] {
        let (start, mut rng) = (HELD.get(), fastrand::Rng::with_seed(1));
        let ring = SharedRing::new(Ring::default());
        let reserve = |_| ring.reserve(Moment(0)).unwrap();
        for (count, reservation) in (0..).zip(Vec::from_iter((0..RECORDS).map(reserve))) {
            let run = Run { first: Psn::wrapping(rng.u32(..)), count: rng.u32(1..100) };
            ring.record(reservation, Qpn::new(1 + count % qps).unwrap(), run, Moment(0)).unwrap();
        }
        assert!(HELD.get() - start <= 64 * RECORDS as isize);
        assert_eq!(ring.collect_expired(Moment(60_000)), RECORDS as usize);
        assert!(HELD.get() - start < 16 << 10);
    }
}

#[test]
fn short_sessions_with_long_deadlines_leave_nothing_behind() {
    const OPEN: u128 = 4000;
    // Enough that the hash tables, which may double once on the way, do not count for much.
    const ROUND: u128 = 40 * OPEN;
    let (table, id) = (Table::new(), |number: u128| SessionId(number.to_ne_bytes()));
    let mut held = Vec::with_capacity(10);
    for number in 0..2 * ROUND {
        let mut session = Session::new(Op::Get, &[0; 32], ());
        session.set_client_deadline(Moment(100_000));
        table.insert(id(number), session).unwrap();
        table.remove_if(id(number.wrapping_sub(OPEN)), |_| ((), true));
        held.extend((number % ROUND == ROUND - 1).then(|| HELD.get()));
    }
    // Two bytes for each session that came and went in between.
    assert!(held[1] - held[0] < 2 * ROUND as isize, "{held:?}");
}
