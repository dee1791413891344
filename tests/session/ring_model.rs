//! The ring against a list that is scanned.

use proptest::prelude::*;
use rcgate::base::{Moment, Psn, Qpn, Status};
use rcgate::session::{Ring, Run, SharedRing};

const LIFETIME_MS: u64 = 1000;

#[derive(Clone, Debug)]
enum Call {
    Reserve,
    /// Names one of the reservations ever made, which may be spent.
    Unreserve(prop::sample::Index),
    Record(prop::sample::Index, Qpn, Run),
    Retire(Qpn, Run),
    Contains(Qpn, Run),
    Wait(u64),
    Collect,
}

#[derive(Default)]
struct Model {
    issued: Vec<u64>,
    reserved: Vec<u64>,
    records: Vec<(Qpn, Run, Moment)>,
}

fn overlap(one: Run, other: Run) -> bool {
    let holds =
        |run: Run, psn: Psn| psn.get().wrapping_sub(run.first.get()) % Psn::SPACE < run.count;
    holds(one, other.first) || holds(other, one.first)
}

impl Model {
    fn reserve(&mut self, ring: &SharedRing, capacity: usize, now: Moment) -> Option<u64> {
        let full = |model: &Self| model.reserved.len() + model.records.len() == capacity;
        if full(self) && self.records.first().is_some_and(|oldest| oldest.2 <= now) {
            self.records.remove(0);
        }
        let number = ring.reserve(now).map_err(|refusal| refusal.status);
        assert_eq!(number.err(), full(self).then_some(Status::Limit));
        let number = number.ok()?;
        assert!(number != 0 && !self.reserved.contains(&number));
        self.issued.push(number);
        self.reserved.push(number);
        Some(number)
    }

    fn pick(&self, index: prop::sample::Index) -> u64 {
        if self.issued.is_empty() { 0 } else { *index.get(&self.issued) }
    }

    fn spend(&mut self, number: u64) -> bool {
        let place = self.reserved.iter().position(|&held| held == number);
        place.map(|place| self.reserved.swap_remove(place)).is_some()
    }

    fn record(&mut self, ring: &SharedRing, number: u64, qpn: Qpn, run: Run, now: Moment) {
        let held = self.spend(number);
        assert_eq!(ring.record(number, qpn, run, now).is_ok(), held);
        self.records.extend(held.then_some((qpn, run, now.after(LIFETIME_MS))));
    }

    fn check_contains(&self, ring: &SharedRing, qpn: Qpn, run: Run, now: Moment) {
        let mut live = self.records.iter().filter(|record| record.0 == qpn && now < record.2);
        assert_eq!(ring.contains(qpn, run, now), live.any(|record| overlap(record.1, run)));
    }
}

fn follow(capacity: usize, calls: Vec<Call>) {
    let ring = &SharedRing::new(Ring::new(capacity, LIFETIME_MS));
    let (mut model, mut now) = (Model::default(), Moment(0));
    for call in calls {
        match call {
            Call::Reserve => _ = model.reserve(ring, capacity, now),
            Call::Unreserve(index) => {
                let number = model.pick(index);
                assert_eq!(ring.unreserve(number).is_ok(), model.spend(number));
            }
            Call::Record(index, qpn, run) => model.record(ring, model.pick(index), qpn, run, now),
            Call::Retire(qpn, run) => {
                if let Some(number) = model.reserve(ring, capacity, now) {
                    model.record(ring, number, qpn, run, now);
                }
            }
            Call::Contains(qpn, run) => model.check_contains(ring, qpn, run, now),
            Call::Wait(ms) => now = now.after(ms),
            Call::Collect => {
                let expired = model.records.extract_if(.., |record| record.2 <= now).count();
                assert_eq!(ring.collect_expired(now), expired);
            }
        }
        let next_expiry = model.records.first().map_or(Moment::NEVER, |oldest| oldest.2);
        assert_eq!(
            ring.with(|ring| (ring.reserved(), ring.recorded(), ring.next_expiry())),
            (model.reserved.len(), model.records.len(), next_expiry)
        );
    }
}

/// Runs that start within `spread` of where PSNs wrap. One in `short` is long.
fn call(spread: u32, short: u32) -> impl Strategy<Value = Call> {
    let qpn = prop_oneof![8 => Just(1), 1 => Just(2), 1 => Just(0xff_ffff)];
    let qpn = qpn.prop_map(|number| Qpn::new(number).unwrap());
    let long = prop_oneof![1..spread, Psn::SPACE - spread..Psn::SPACE + 2, Just(u32::MAX)];
    let run = (0..2 * spread, prop_oneof![short => 1..4u32, 1 => long]).prop_map(
        move |(first, count)| Run { first: Psn::wrapping(first.wrapping_sub(spread)), count },
    );
    let index = any::<prop::sample::Index>;
    prop_oneof![
        1 => Just(Call::Reserve),
        1 => index().prop_map(Call::Unreserve),
        1 => (index(), qpn.clone(), run.clone()).prop_map(|(i, qpn, run)| Call::Record(i, qpn, run)),
        8 => (qpn.clone(), run.clone()).prop_map(|(qpn, run)| Call::Retire(qpn, run)),
        8 => (qpn, run).prop_map(|(qpn, run)| Call::Contains(qpn, run)),
        1 => (0..=u64::from(4000 / short)).prop_map(Call::Wait),
        1 => Just(Call::Collect),
    ]
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn a_small_ring_with_overlapping_runs_follows_the_model(
        capacity in 1..40usize,
        calls in prop::collection::vec(call(20, 5), 0..200),
    ) {
        follow(capacity, calls);
    }
}

proptest! {
    #![proptest_config(crate::seeded(6))]

    #[test]
    fn a_hot_qp_with_hundreds_of_runs_follows_the_model(
        calls in prop::collection::vec(call(2000, 300), 6000),
    ) {
        follow(usize::MAX, calls);
    }
}

#[test]
fn a_clock_that_steps_back_makes_no_record_expire_early() {
    let (mut ring, qpn) = (Ring::new(2, LIFETIME_MS), Qpn::new(1).unwrap());
    let run = Run { first: Psn::wrapping(0), count: 1 };
    for now in [Moment(10), Moment(5)] {
        let reservation = ring.reserve().unwrap();
        ring.record(reservation, qpn, run, now);
    }
    assert_eq!(ring.collect_at_most(2, Moment(1009)), 0);
    assert!(ring.contains(qpn, run, Moment(1009)));
}
