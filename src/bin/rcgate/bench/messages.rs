//! Messages on a link, each answered by an empty reply once its data has been received.

use anyhow::Result;
use rcgate::link::{Buffer, Buffers, Event, LinkOptions, Operation, Outgoing};

use super::control::Control;
use super::host::Host;
use super::job::{Job, WorkerSetup};
use super::linked::{LinkEnd, QueueItem};
use super::timing::Worker;

pub fn start(mut setup: WorkerSetup<'_>, job: Job) -> Result<Box<dyn Worker>> {
    let end = LinkEnd::connect(&mut setup, job, LinkOptions::default())?;
    Ok(end.into_worker(setup.control, |end| {
        let request = Outgoing { data: buffers(end), wants_reply: true, ..Outgoing::default() };
        end.link.send(request, 0.into())?;
        end.done().map(drop)
    }))
}

pub fn serve(host: &Host, control: &mut Control, job: Job) -> Result<()> {
    let end = LinkEnd::accept(host, control, job, |_| LinkOptions::default())?;
    let mut receiving = None;
    end.serve(control, |item| match item {
        QueueItem::Link(Event::Message(message)) => {
            Ok(receiving.insert(message).receive(buffers(&end), 0.into())?)
        }
        QueueItem::Link(Event::Done(outcome)) if outcome.operation == Operation::Receive => {
            // Dropping a message that failed tells the client that no reply will come.
            let received = receiving.take().filter(|_| outcome.failure.is_none());
            Ok(received.map_or(Ok(()), |message| message.reply(Outgoing::default(), 0.into()))?)
        }
        _ => Ok(()),
    })
}

fn buffers(end: &LinkEnd) -> Buffers {
    Buffer::Registered(end.objects.clone()).into()
}
