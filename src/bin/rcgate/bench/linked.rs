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
use super::job::{Job, WorkerSetup};
use super::timing::Worker;
use crate::pattern;

const OPEN_TIMEOUT: Duration = Duration::from_secs(30);

/// Everything goes to one queue, since waiting on it is what polls the link.
pub enum QueueItem {
    Link(Event),
    Batch(Batch),
    Results(Results),
}

pub type ItemQueue = Arc<Queue<QueueItem>>;

/// The only request once the link is open.
#[derive(Serialize, Deserialize)]
enum LinkRequest {
    Checksum,
}

/// One end of an open link, and the objects of one batch, end to end.
pub struct LinkEnd {
    pub link: Link,
    pub queue: ItemQueue,
    pub objects: Range,
    job: Job,
}

/// The client's half, whose steps are `step`.
struct LinkWorker<F> {
    step: F,
    end: LinkEnd,
    control: Control,
}

impl From<(u64, Event)> for QueueItem {
    fn from((_tag, event): (u64, Event)) -> Self {
        Self::Link(event)
    }
}

impl LinkEnd {
    pub fn connect(setup: &mut WorkerSetup<'_>, job: Job, options: LinkOptions) -> Result<Self> {
        let (objects, queue) = (setup.host.object(job.bytes())?, ItemQueue::new(Queue::new()?));
        let link = Link::connect(&setup.host.engine, None, options, queue.sink(), 0)?;
        link.take_answer(&setup.control.call::<Vec<u8>>(&greeting(&queue)?)?)?;
        Self { link, queue, objects, job }.opened().map_err(|it| setup.control.explain(it))
    }

    pub fn accept(
        host: &Host,
        control: &mut Control,
        job: Job,
        options: impl FnOnce(&ItemQueue) -> LinkOptions,
    ) -> Result<Self> {
        let (objects, queue) = (host.object(job.bytes())?, ItemQueue::new(Queue::new()?));
        let listener =
            Listener::new(&host.engine, None, ListenerOptions::default(), queue.sink(), 0)?;
        control.reply(())?;
        listener.take_hello(&control.receive::<Vec<u8>>()?.context("no hello came")?, 0)?;
        let link = match next(&queue, Some(OPEN_TIMEOUT))? {
            QueueItem::Link(Event::Applicant(it)) => it.accept(options(&queue), queue.sink(), 0)?,
            other => return Err(other.into_error()),
        };
        control.reply(greeting(&queue)?)?;
        Self { link, queue, objects, job }.opened()
    }

    pub fn into_worker(
        self,
        control: Control,
        step: impl FnMut(&Self) -> Result<()> + Send + 'static,
    ) -> Box<dyn Worker> {
        Box::new(LinkWorker { step, end: self, control })
    }

    /// Gives the queue's items to `handle`, on a thread of its own, until the client hangs up.
    pub fn serve(
        &self,
        control: &mut Control,
        mut handle: impl FnMut(QueueItem) -> Result<()> + Send,
    ) -> Result<()> {
        let handle_all = move || loop {
            match self.next()? {
                QueueItem::Link(Event::Closed(_)) => return Ok(()),
                item => handle(item).inspect_err(|_| self.link.abort())?,
            }
        };
        thread::scope(|scope| {
            let handler = thread::Builder::new().spawn_scoped(scope, handle_all)?;
            let answered = self.answer_checksums(control);
            self.link.abort();
            handler.join().unwrap_or_else(|cause| panic::resume_unwind(cause)).and(answered)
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
    pub fn next(&self) -> Result<QueueItem> {
        next(&self.queue, None)
    }

    /// Waits for the one operation that is under way.
    pub fn done(&self) -> Result<Outcome> {
        match self.next()? {
            QueueItem::Link(Event::Done(outcome)) if outcome.failure.is_none() => Ok(outcome),
            other => Err(other.into_error()),
        }
    }

    fn opened(self) -> Result<Self> {
        match next(&self.queue, Some(OPEN_TIMEOUT))? {
            QueueItem::Link(Event::Opened(_)) => Ok(self),
            other => Err(other.into_error()),
        }
    }

    fn answer_checksums(&self, control: &mut Control) -> Result<()> {
        while let Some(LinkRequest::Checksum) = control.receive()? {
            control.reply(pattern::checksum(&self.objects)?)?;
        }
        Ok(())
    }
}

impl QueueItem {
    /// For an item that is not the one awaited.
    pub fn into_error(self) -> Error {
        match self {
            Self::Link(Event::Done(Outcome { failure: Some(failure), .. }))
            | Self::Results(Results { failure: Some(failure), .. }) => failure.error.into(),
            Self::Link(Event::Closed(Err(cause))) => Error::new(cause).context("the link ended"),
            _ => anyhow!("the peer did not do its part on the link"),
        }
    }
}

impl<F: FnMut(&LinkEnd) -> Result<()> + Send> Worker for LinkWorker<F> {
    fn step(&mut self) -> Result<()> {
        (self.step)(&self.end).map_err(|failure| self.control.explain(failure))
    }

    fn verify(&mut self) -> Result<()> {
        pattern::fill_random(&self.end.objects)?;
        self.step()?;
        let theirs = self.control.call(&LinkRequest::Checksum)?;
        pattern::compare(pattern::checksum(&self.end.objects)?, theirs)
    }
}

fn next(queue: &ItemQueue, timeout: Option<Duration>) -> Result<QueueItem> {
    let mut item = Vec::with_capacity(1);
    queue.collect(1, timeout, &mut item);
    item.pop().context("the link did not open in time")
}

fn greeting(queue: &ItemQueue) -> Result<Vec<u8>> {
    match next(queue, Some(OPEN_TIMEOUT))? {
        QueueItem::Link(Event::Greeting(bytes)) => Ok(bytes),
        other => Err(other.into_error()),
    }
}
