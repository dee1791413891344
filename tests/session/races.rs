//! Each race is run in every order that its threads can take.

use std::sync::Arc;
use std::time::Duration;

use shuttle::thread::{self, JoinHandle};

use crate::base::{Moment, Op, SessionId, Status};
use crate::session::{HoldsQueues, Session, State, Table};

const ID: SessionId = SessionId([1; 16]);
const DEADLINE: Moment = Moment(100);

type Shared = Arc<Table<()>>;

fn table_with(set_up: impl FnOnce(&mut Session<()>)) -> Shared {
    let (table, mut session) = (Table::new(), Session::new(Op::Get, b"ann", ()));
    session.published = true;
    session.set_client_deadline(DEADLINE);
    set_up(&mut session);
    table.insert(ID, session).unwrap();
    Arc::new(table)
}

fn idle(session: &mut Session<()>) {
    session.release_io().unwrap();
}

fn spawn<R: Send + 'static>(table: &Shared, run: fn(&Table<()>) -> R) -> JoinHandle<R> {
    let table = table.clone();
    thread::spawn(move || run(&table))
}

fn claim_ready(table: &Table<()>) -> Result<(), Status> {
    let claim =
        table.try_with(ID, |session| session.claim_ready_and_io(b"ann", 0, Moment(99), 1000));
    claim.map_err(|refusal| refusal.status)
}

/// Whether this call took the session out.
fn reap(table: &Table<()>, last_step: impl FnOnce(&mut Session<()>)) -> bool {
    matches!(table.with_reap(ID, last_step), Some(((), Some(_))))
}

#[test]
fn ready_against_cancel_against_expiry_tears_down_once_and_never_under_a_transfer() {
    let race = || {
        let table = table_with(idle);
        let cancel = spawn(&table, |table| reap(table, |session| _ = session.to_reaping()));
        let expiry = spawn(&table, |table| {
            let mut expired = false;
            table.expire(DEADLINE, |_, _| expired = true);
            (expired, expired && reap(table, |_| ()))
        });
        let claim = claim_ready(&table);
        let ready_reaped = claim.is_ok() && {
            let release = table.with_reap(ID, |session| session.release_io().unwrap());
            release.expect("torn down under a transfer").1.is_some()
        };
        let (cancel_reaped, (expired, expiry_reaped)) =
            (cancel.join().unwrap(), expiry.join().unwrap());
        assert!(matches!(claim, Ok(()) | Err(Status::Stale | Status::NoSession)));
        assert!(!(expired && claim.is_ok()), "a claimed session kept its old deadline");
        assert_eq!(u8::from(ready_reaped) + u8::from(cancel_reaped) + u8::from(expiry_reaped), 1);
        assert!(table.is_empty());
    };
    shuttle::check_dfs(race, None);
}

#[test]
fn one_of_two_readies_wins() {
    let race = || {
        let table = table_with(idle);
        let other = spawn(&table, claim_ready);
        let claims = [claim_ready(&table), other.join().unwrap()];
        assert!(claims.contains(&Ok(())) && claims.contains(&Err(Status::State)));
    };
    shuttle::check_dfs(race, None);
}

#[test]
fn two_destroy_claimants_never_overlap_and_one_erases() {
    /// The first attempt fails. Gives the attempt's number, if this claimant made one.
    fn destroy(table: &Table<()>) -> Option<u64> {
        let attempt = table.with(ID, |session| {
            session.claim_destroy().ok()?;
            session.size += 1;
            Some(session.size)
        })??;
        let commit = table.remove_if(ID, |session| {
            assert_eq!(session.size, attempt, "another claim came before this commit");
            (session.commit_destroy().unwrap(), attempt > 1)
        });
        commit.expect("erased under a claim");
        Some(attempt)
    }
    let race = || {
        let table = table_with(|session| {
            idle(session);
            session.to_reaping();
        });
        let other = spawn(&table, destroy);
        let attempts = [destroy(&table), other.join().unwrap(), destroy(&table)];
        let mut attempts: Vec<_> = attempts.into_iter().flatten().collect();
        attempts.sort();
        assert_eq!(attempts, [1, 2]);
        assert!(table.is_empty());
    };
    shuttle::check_dfs(race, None);
}

struct Queues {
    qp: bool,
    cq: bool,
}

impl HoldsQueues for Queues {
    fn has_queues(&self) -> bool {
        self.qp || self.cq
    }

    fn forget_qp(&mut self) {
        self.qp = false;
    }

    fn forget_cq(&mut self) {
        self.cq = false;
    }
}

#[test]
fn an_erase_during_a_destroy_never_removes_a_session_that_has_a_queue() {
    let race = || {
        let mut session = Session::new(Op::Get, b"ann", Queues { qp: true, cq: true });
        session.release_io().unwrap();
        session.to_reaping();
        let table = Arc::new(Table::new());
        table.insert(ID, session).unwrap();
        let shared = table.clone();
        let erase = thread::spawn(move || shared.erase(ID).unwrap_err().status);
        for (qp_gone, cq_gone, erased) in [(true, false, false), (false, true, true)] {
            table.try_with(ID, Session::claim_destroy).unwrap();
            assert_eq!(table.commit_destroy(ID, qp_gone, cq_gone), Ok(erased));
        }
        assert!(matches!(erase.join().unwrap(), Status::State | Status::NoSession));
    };
    shuttle::check_dfs(race, None);
}

/// The checker's sleepers never time out, so a lost wake-up shows as a deadlock. It also wakes
/// them for no reason, without end, so these schedules are sampled.
fn check_waiters(end_publishing: fn(&Table<()>), expected: State) {
    let race = move || {
        let table = table_with(|session| session.begin_publishing(Moment(0)).unwrap());
        let wait = |table: &Table<()>| table.await_not_publishing(ID, || Duration::MAX);
        let waiters = [spawn(&table, wait), spawn(&table, wait)];
        end_publishing(&table);
        waiters.into_iter().for_each(|waiter| assert_eq!(waiter.join().unwrap(), expected));
    };
    let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(1, 2000);
    shuttle::Runner::new(scheduler, shuttle::Config::new()).run(race);
}

#[test]
fn a_waiter_on_an_entry_that_is_erased_reads_reaping() {
    check_waiters(|table| _ = table.remove_if(ID, |_| ((), true)), State::Reaping);
}

#[test]
fn a_waiter_wakes_when_publishing_expires() {
    check_waiters(|table| _ = table.expire(Moment(5000), |_, _| ()), State::Reaping);
}

#[test]
fn a_waiter_wakes_when_publishing_finishes() {
    let finish = |table: &Table<()>| {
        table.with(ID, |session| session.finish_publishing(Moment(0), 1).unwrap());
    };
    check_waiters(finish, State::Prepared);
}

#[test]
fn a_deadline_set_during_an_expiry_pass_is_found_by_the_next() {
    let race = || {
        let table = table_with(idle);
        let pass = spawn(&table, |table| table.expire(Moment(0), |_, _| ()));
        table.with(ID, |session| session.set_client_deadline(Moment(5)));
        pass.join().unwrap();
        assert_eq!(table.expire(Moment(5), |_, _| ()), Moment::NEVER);
        assert_eq!(table.state_of(ID), State::Reaping);
    };
    shuttle::check_dfs(race, None);
}
