//! Every device call of a link fails in turn, at each end.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rcgate::base::Result;
use rcgate::link::*;
use rcgate::memory::Region;

use crate::rig::*;
use crate::support::faulty::Faults;
use crate::support::sweep::sweep;
use crate::support::{eventually, pattern};

const SIZE: usize = 5000;
static GIVEN_UP: AtomicBool = AtomicBool::new(true);

/// One end, which counts what it is owed.
struct Counted<'a> {
    host: &'a Host,
    has_failed: &'a AtomicBool,
    outstanding: usize,
    is_closed: bool,
}

impl Counted<'_> {
    fn start(&mut self, started: Result<()>) -> Option<()> {
        started.ok().inspect(|()| self.outstanding += 1)
    }

    /// The next event, unless it is a failure or the end, or a call has failed and none comes.
    fn next(&mut self) -> Option<Event> {
        let (_, event) = next_unless_failed(&self.host.queue, self.has_failed)?;
        assert!(!self.is_closed, "an event came after the end");
        self.is_closed = matches!(event, Event::Closed(_));
        if let Event::Done(outcome) = &event {
            self.outstanding -= 1;
            outcome.failure.is_none().then_some(())?;
        }
        (!self.is_closed).then_some(event)
    }

    fn finish(mut self, link: Link) {
        link.abort();
        self.has_failed = &GIVEN_UP;
        eventually("the link ends", || self.next().is_none() && self.is_closed);
        assert_eq!(self.outstanding, 0);
    }
}

/// Stops at the first thing that goes wrong. A success with the wrong bytes is a panic.
fn work(
    near: &mut Counted<'_>,
    far: &mut Counted<'_>,
    links: &(Link, Link),
    regions: &[Arc<Region>; 3],
) -> Option<()> {
    let [source, target, inbox] = regions;
    near.next().and(far.next())?;
    let remote = &links.1.expose(target, Rights::Write).ok()?;
    near.start(links.0.write(
        &[Transfer { local: &[whole(source)], remote, offset: 0 }],
        None,
        0.into(),
    ))?;
    near.next()?;
    assert!(contents(target.area(), 0, SIZE) == pattern(SIZE, 1));
    links.1.revoke(target).ok()?;
    let data = Buffer::Registered(whole(source)).into();
    near.start(
        links.0.send(Outgoing { data, mode: Mode::Rendezvous, ..Outgoing::default() }, 0.into()),
    )?;
    let Event::Message(message) = far.next()? else { panic!("a message should have come") };
    far.start(message.receive(Buffer::Registered(whole(inbox)).into(), 0.into()))?;
    far.next()?;
    assert!(contents(inbox.area(), 0, SIZE) == pattern(SIZE, 1));
    near.next()?;
    links.0.close(30_000).ok()?;
    near.next().or(far.next()).map(drop)
}

fn scenario(faults: &Faults, at_connector: bool) {
    faults.pause();
    let has_failed = &*note_failures(faults);
    let (near, far) = Host::pair_with_faults(faults, at_connector);
    let mut regions = [near.filled(SIZE, 1), far.region(SIZE), far.region(SIZE)];
    let (_listener, address) = far.listen(ListenerOptions::default());
    let [mut ours, mut theirs] =
        [&near, &far].map(|host| Counted { host, has_failed, outstanding: 0, is_closed: false });
    faults.resume();
    let link = near.connect(Some(&address), LinkOptions::default());
    let accepted = match theirs.next() {
        Some(Event::Applicant(applicant)) => applicant.accept(exposing(), far.queue.sink(), 0).ok(),
        _ => None,
    };
    if let Some(accepted) = accepted {
        let links = (link, accepted);
        work(&mut ours, &mut theirs, &links, &regions);
        faults.heal();
        ours.finish(links.0);
        theirs.finish(links.1);
    } else {
        faults.heal();
        ours.finish(link);
    }
    near.assert_bare(1);
    far.assert_bare(2);
    regions.iter_mut().for_each(|region| region.deregister().unwrap());
}

#[test]
fn no_failed_call_at_the_end_that_connects_loses_or_leaks_anything() {
    assert!(sweep(|faults| scenario(faults, true)) > 25);
}

#[test]
fn no_failed_call_at_the_end_that_accepts_loses_or_leaks_anything() {
    assert!(sweep(|faults| scenario(faults, false)) > 25);
}
