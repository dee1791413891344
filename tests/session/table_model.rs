//! The table and the state machine against a map of plain records.

use std::collections::BTreeMap;

use proptest::prelude::*;
use rcgate::base::{Moment, Op, SessionId, Status};
use rcgate::session::State::{self, *};
use rcgate::session::{Session, Table};

const NEVER: u64 = u64::MAX;
const COOKIE: u32 = 7;

#[derive(Clone, Copy, Debug)]
enum Step {
    BeginPublishing,
    FinishPublishing(u64),
    BeginTransferring(u64),
    ClaimReady { owner: bool, cookie: bool, execute_ms: u64 },
    BeginCompleting,
    ReturnToPrepared(u64),
    ToReaping,
    AcquireIo,
    ReleaseIo,
    ClaimDestroy,
    CommitDestroy,
}

#[derive(Clone, Debug)]
enum Call {
    Insert(u8),
    Step(u8, Step),
    Remove(u8),
    ReapIfFinished(u8),
    Wait(u64),
    Expire,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Record {
    state: State,
    before_reaping: State,
    published: bool,
    io: u32,
    claimed: bool,
    poisoned: bool,
    client_deadline: u64,
    send_deadline: u64,
    /// Whether expiry may drop the I/O reference. It shows only by its effect.
    droppable: bool,
}

impl Record {
    fn of(session: &Session<()>) -> Self {
        Self {
            state: session.state(),
            before_reaping: session.last_state(),
            published: session.published,
            io: session.io_count(),
            claimed: session.is_destroy_claimed(),
            poisoned: session.is_poisoned(),
            client_deadline: session.client_deadline().0,
            send_deadline: session.send_deadline().0,
            droppable: false,
        }
    }

    fn go(&mut self, from: State, to: State) -> Result<(), Status> {
        refuse_if(self.state == Reaping, Status::Stale)?;
        refuse_if(self.state != from, Status::State)?;
        (self.state, self.before_reaping) = (to, to);
        Ok(())
    }

    fn take(&mut self, step: Step, now: u64) -> Result<(), Status> {
        let late = now >= self.client_deadline;
        match step {
            Step::BeginPublishing => {
                self.go(Prepared, Publishing)?;
                self.droppable = self.io == 1;
                self.send_deadline = now + 5000;
            }
            Step::FinishPublishing(ms) => {
                self.go(Publishing, Prepared)?;
                self.droppable = false;
                (self.published, self.client_deadline, self.send_deadline) =
                    (true, now + ms, NEVER);
            }
            Step::BeginTransferring(ms) => {
                if self.state == Prepared && late {
                    self.state = Reaping;
                }
                self.go(Prepared, Transferring)?;
                self.client_deadline = now + ms;
            }
            Step::ClaimReady { owner, cookie, execute_ms } => {
                refuse_if(!owner, Status::Session)?;
                refuse_if(!self.published || self.before_reaping != Prepared, Status::State)?;
                refuse_if(!cookie && (late || self.state == Reaping), Status::Stale)?;
                refuse_if(!cookie, Status::Session)?;
                self.take(Step::BeginTransferring(execute_ms), now)?;
            }
            Step::BeginCompleting => {
                self.go(Transferring, Completing)?;
                self.send_deadline = now + 5000;
            }
            Step::ReturnToPrepared(ms) => {
                self.go(Transferring, Prepared)?;
                self.client_deadline = now + ms;
            }
            Step::ToReaping => {
                refuse_if(self.state == Reaping, Status::Double)?;
                self.state = Reaping;
            }
            Step::AcquireIo => {
                refuse_if(self.claimed, Status::Stale)?;
                (self.io, self.droppable) = (self.io + 1, false);
            }
            Step::ReleaseIo => {
                refuse_if(self.io == 0, Status::State)?;
                (self.io, self.droppable) = (self.io - 1, false);
            }
            Step::ClaimDestroy => {
                refuse_if(self.state != Reaping || self.io > 0, Status::State)?;
                refuse_if(self.claimed, Status::Double)?;
                self.claimed = true;
            }
            Step::CommitDestroy => {
                refuse_if(!self.claimed, Status::State)?;
                (self.claimed, self.poisoned) = (false, true);
            }
        }
        Ok(())
    }

    fn due(&self) -> u64 {
        match self.state {
            Prepared | Transferring => self.client_deadline,
            Publishing => self.send_deadline,
            Reaping if self.droppable => self.send_deadline,
            Completing | Reaping => NEVER,
        }
    }

    fn expire(&mut self) {
        self.state = Reaping;
        self.io -= u32::from(std::mem::take(&mut self.droppable));
    }
}

fn refuse_if(refused: bool, status: Status) -> Result<(), Status> {
    if refused { Err(status) } else { Ok(()) }
}

fn take(session: &mut Session<()>, step: Step, now: Moment) -> Result<(), Status> {
    let result = match step {
        Step::BeginPublishing => session.begin_publishing(now),
        Step::FinishPublishing(ms) => session.finish_publishing(now, ms),
        Step::BeginTransferring(ms) => session.begin_transferring(now, ms),
        Step::ClaimReady { owner, cookie, execute_ms } => {
            let owner: &[u8] = if owner { b"ann" } else { b"anne" };
            session.claim_ready(owner, COOKIE + u32::from(!cookie), now, execute_ms)
        }
        Step::BeginCompleting => session.begin_completing(now),
        Step::ReturnToPrepared(ms) => session.return_to_prepared(now, ms),
        Step::ToReaping => return refuse_if(!session.to_reaping(), Status::Double),
        Step::AcquireIo => session.acquire_io(),
        Step::ReleaseIo => session.release_io().map(drop),
        Step::ClaimDestroy => session.claim_destroy(),
        Step::CommitDestroy => session.commit_destroy(),
    };
    result.map_err(|refusal| refusal.status)
}

fn id(number: u32) -> SessionId {
    SessionId(u128::from(number).to_be_bytes())
}

#[derive(Default)]
struct TableAndModel {
    table: Table<()>,
    model: BTreeMap<SessionId, Record>,
    now: u64,
}

impl TableAndModel {
    fn insert(&mut self, id: SessionId) {
        let mut session = Session::new(Op::Get, b"ann", ());
        session.cookie = COOKIE;
        let record = Record::of(&session);
        assert_eq!(self.table.insert(id, session).is_err(), self.model.contains_key(&id));
        self.model.entry(id).or_insert(record);
    }

    fn expire(&mut self) {
        let (mut seen, mut due) = (Vec::new(), Vec::new());
        let next = self.table.expire(Moment(self.now), |id, _| seen.push(id));
        for (&id, record) in self.model.iter_mut().filter(|(_, record)| record.due() <= self.now) {
            record.expire();
            due.push(id);
        }
        seen.sort();
        assert_eq!(seen, due);
        assert_eq!(next.0, self.model.values().map(Record::due).min().unwrap_or(NEVER));
    }

    fn make(&mut self, call: Call) {
        let Self { table, model, now, .. } = self;
        match call {
            Call::Insert(number) => self.insert(id(number.into())),
            Call::Step(number, step) => assert_eq!(
                table.with(id(number.into()), |session| take(session, step, Moment(*now))),
                model.get_mut(&id(number.into())).map(|record| record.take(step, *now))
            ),
            Call::Remove(number) => assert_eq!(
                table.remove_if(id(number.into()), |_| ((), true)).is_some(),
                model.remove(&id(number.into())).is_some()
            ),
            Call::ReapIfFinished(number) => {
                let id = id(number.into());
                table.with_reap(id, |_| ());
                model.retain(|&other, record| (other, record.state, record.io) != (id, Reaping, 0));
            }
            Call::Wait(ms) => *now += ms,
            Call::Expire => self.expire(),
        }
    }

    fn follow(mut self, calls: Vec<Call>) {
        for call in calls {
            self.make(call);
            for (&id, &record) in &self.model {
                assert_eq!(
                    self.table.with(id, |session| Record::of(session)),
                    Some(Record { droppable: false, ..record })
                );
            }
        }
        let mut ids = self.table.ids();
        ids.sort();
        assert_eq!(ids, self.model.keys().copied().collect::<Vec<_>>());
        assert_eq!(self.table.len(), ids.len());
    }
}

fn call() -> impl Strategy<Value = Call> {
    let (number, ms) = (|| 0..3u8, || (0..8u64).prop_map(|seconds| seconds * 1000));
    let mostly = || prop::bool::weighted(0.8);
    let step = prop_oneof![
        3 => Just(Step::BeginPublishing),
        4 => ms().prop_map(Step::FinishPublishing),
        1 => ms().prop_map(Step::BeginTransferring),
        3 => (mostly(), mostly(), ms())
            .prop_map(|(owner, cookie, execute_ms)| Step::ClaimReady { owner, cookie, execute_ms }),
        1 => Just(Step::BeginCompleting),
        2 => ms().prop_map(Step::ReturnToPrepared),
        1 => Just(Step::ToReaping),
        1 => Just(Step::AcquireIo),
        2 => Just(Step::ReleaseIo),
        2 => Just(Step::ClaimDestroy),
        1 => Just(Step::CommitDestroy),
    ];
    prop_oneof![
        4 => number().prop_map(Call::Insert),
        30 => (number(), step).prop_map(|(number, step)| Call::Step(number, step)),
        1 => number().prop_map(Call::Remove),
        1 => number().prop_map(Call::ReapIfFinished),
        2 => ms().prop_map(Call::Wait),
        2 => Just(Call::Expire),
    ]
}

proptest! {
    #![proptest_config(crate::seeded(150))]

    #[test]
    fn the_table_follows_the_model(
        calls in prop::collection::vec(call(), 0..300),
    ) {
        TableAndModel::default().follow(calls);
    }
}

#[test]
fn thousands_of_sessions_expire_each_at_its_deadline() {
    let (mut both, mut rng) = (TableAndModel::default(), fastrand::Rng::with_seed(1));
    for id in (0..5000).map(id) {
        both.insert(id);
    }
    for (&id, record) in &mut both.model {
        record.client_deadline = rng.u64(1..=100);
        both.table.with(id, |session| session.set_client_deadline(Moment(record.client_deadline)));
    }
    for now in 0..=100 {
        both.now = now;
        both.expire();
    }
}
