//! What the ops on a link share: opening it over the control connection, and checking its bytes.

use std::sync::Arc;
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Context, Error, Result, anyhow};
use rcgate::blocks::{Batch, Results};
use rcgate::engine::Queue;
use rcgate::link::{Event, Link, LinkOptions, Listener, ListenerOptions, Outcome};
use rcgate::memory::Range;
use serde::{Deserialize, Serialize};

use super::control::Control;
use super::host::Host;
use super::job::{Job, Plan};
use super::timing::Worker;
use crate::pattern;

const TO_OPEN: Duration = Duration::from_secs(30);

/// One queue takes them all, since waiting on it is what polls the link.
pub enum News {
    Link(Event),
    Batch(Batch),
    Results(Results),
}

pub type Inbox = Arc<Queue<News>>;

/// The only request once the link is open.
#[derive(Serialize, Deserialize)]
enum Request {
    Checksum,
}

/// One end of an open link, and the objects of one batch, end to end.
pub struct End {
    pub link: Link,
    pub inbox: Inbox,
    pub objects: Range,
    job: Job,
}

/// The client's half, whose steps are `step`.
struct Linked<F> {
    step: F,
    end: End,
    control: Control,
}

impl From<(u64, Event)> for News {
    fn from((_tag, event): (u64, Event)) -> Self {
        Self::Link(event)
    }
}

impl End {
    pub fn connect(plan: &mut Plan<'_>, job: Job, options: LinkOptions) -> Result<Self> {
        let (objects, inbox) = (plan.host.object(job.bytes())?, Inbox::new(Queue::new()?));
        let link = Link::connect(&plan.host.engine, None, options, inbox.sink(), 0)?;
        link.take_answer(&plan.control.call::<Vec<u8>>(&greeting(&inbox)?)?)?;
        Self { link, inbox, objects, job }.opened().map_err(|it| plan.control.explain(it))
    }

    pub fn accept(
        host: &Host,
        control: &mut Control,
        job: Job,
        options: impl FnOnce(&Inbox) -> LinkOptions,
    ) -> Result<Self> {
        let (objects, inbox) = (host.object(job.bytes())?, Inbox::new(Queue::new()?));
        let listener =
            Listener::new(&host.engine, None, ListenerOptions::default(), inbox.sink(), 0)?;
        control.reply(())?;
        listener.take_hello(&control.receive::<Vec<u8>>()?.context("no hello came")?, 0)?;
        let link = match next(&inbox, Some(TO_OPEN))? {
            News::Link(Event::Applicant(it)) => it.accept(options(&inbox), inbox.sink(), 0)?,
            other => return Err(other.into_error()),
        };
        control.reply(greeting(&inbox)?)?;
        Self { link, inbox, objects, job }.opened()
    }

    pub fn into_worker(
        self,
        control: Control,
        step: impl FnMut(&Self) -> Result<()> + Send + 'static,
    ) -> Box<dyn Worker> {
        Box::new(Linked { step, end: self, control })
    }

    /// Gives the link's news to `handle`, on a thread of its own, until the client hangs up.
    pub fn serve(
        &self,
        control: &mut Control,
        mut handle: impl FnMut(News) -> Result<()> + Send,
    ) -> Result<()> {
        let attend = move || loop {
            match self.next()? {
                News::Link(Event::Closed(_)) => return Ok(()),
                news => handle(news).inspect_err(|_| self.link.abort())?,
            }
        };
        thread::scope(|scope| {
            let attendant = thread::Builder::new().spawn_scoped(scope, attend)?;
            let answered = self.answer_checksums(control);
            self.link.abort();
            attendant.join().unwrap_or_else(|cause| panic::resume_unwind(cause)).and(answered)
        })
    }

    /// The batch's objects by number, last first: the link would merge neighbours that ascend.
    pub fn numbers(&self) -> impl Iterator<Item = u32> + use<> {
        (0..self.job.batch).rev()
    }

    pub fn object(&self, number: u32) -> Result<Range> {
        let size = self.job.size.0;
        Ok(Range::new(self.objects.region(), u64::from(number) * size, size)?)
    }

    /// Needs no timeout, since operations have deadlines and a link has heartbeats.
    pub fn next(&self) -> Result<News> {
        next(&self.inbox, None)
    }

    /// Waits for the one operation that is under way.
    pub fn done(&self) -> Result<Outcome> {
        match self.next()? {
            News::Link(Event::Done(outcome)) if outcome.failure.is_none() => Ok(outcome),
            other => Err(other.into_error()),
        }
    }

    fn opened(self) -> Result<Self> {
        match next(&self.inbox, Some(TO_OPEN))? {
            News::Link(Event::Opened(_)) => Ok(self),
            other => Err(other.into_error()),
        }
    }

    fn answer_checksums(&self, control: &mut Control) -> Result<()> {
        while let Some(Request::Checksum) = control.receive()? {
            control.reply(pattern::checksum(&self.objects)?)?;
        }
        Ok(())
    }
}

impl News {
    /// For news that is not what was awaited.
    pub fn into_error(self) -> Error {
        match self {
            Self::Link(Event::Done(Outcome { failure: Some(failure), .. }))
            | Self::Results(Results { failure: Some(failure), .. }) => failure.error.into(),
            Self::Link(Event::Closed(Err(cause))) => Error::new(cause).context("the link ended"),
            _ => anyhow!("the peer did not do its part on the link"),
        }
    }
}

impl<F: FnMut(&End) -> Result<()> + Send> Worker for Linked<F> {
    fn step(&mut self) -> Result<()> {
        (self.step)(&self.end).map_err(|failure| self.control.explain(failure))
    }

    fn verify(&mut self) -> Result<()> {
        pattern::scramble(&self.end.objects)?;
        self.step()?;
        let theirs = self.control.call(&Request::Checksum)?;
        pattern::compare(pattern::checksum(&self.end.objects)?, theirs)
    }
}

fn next(inbox: &Inbox, timeout: Option<Duration>) -> Result<News> {
    let mut news = Vec::with_capacity(1);
    inbox.collect(1, timeout, &mut news);
    news.pop().context("the link did not open in time")
}

fn greeting(inbox: &Inbox) -> Result<Vec<u8>> {
    match next(inbox, Some(TO_OPEN))? {
        News::Link(Event::Greeting(bytes)) => Ok(bytes),
        other => Err(other.into_error()),
    }
}
