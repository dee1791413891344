//! Batches of blocks by key, to and from the server's own region. A key is its block's number.

use std::sync::Arc;

use anyhow::{Context, Result};
use rcgate::base::Principal;
use rcgate::blocks::{
    self, Answer, Batch, Blocks, Fetch, Gateway, GatewayOptions, Layers, Layout, Shape, Verb,
    Verdict,
};
use rcgate::link::{LinkOptions, Rights};

use super::control::Control;
use super::host::Host;
use super::job::{Job, WorkerSetup};
use super::linked::{ItemQueue, LinkEnd, QueueItem};
use super::timing::Worker;

/// As long as a short hash.
type Key = [u8; 16];

pub fn start(mut setup: WorkerSetup<'_>, job: Job, verb: Verb) -> Result<Box<dyn Worker>> {
    let end =
        LinkEnd::connect(&mut setup, job, LinkOptions { exposes: true, ..LinkOptions::default() })?;
    let shape = Shape::packed(job.batch, 1, job.size.0);
    let layout = Layout::new(shape, vec![end.objects.clone()])?;
    layout.expose(&end.link, Rights::ReadWrite)?;
    let ids = Vec::from_iter(end.numbers());
    let keys: Vec<Key> = ids.iter().map(|&id| u128::from(id).to_le_bytes()).collect();
    Ok(end.into_worker(setup.control, move |end| {
        let (chosen, layers) =
            (Blocks { layout: &layout, ids: &ids }, Layers { first: 0, count: 1 });
        let queue = end.queue.clone();
        let done = move |results| queue.push(QueueItem::Results(results));
        match verb {
            Verb::Put => blocks::put(&end.link, &keys, chosen, layers, 0.into(), done)?,
            _ => blocks::get(&end.link, &keys, chosen, layers, 0.into(), done)?,
        }
        match end.next()? {
            QueueItem::Results(it) if it.keys.iter().all(|key| key.verdict == Verdict::Done) => {
                Ok(())
            }
            other => Err(other.into_error()),
        }
    }))
}

pub fn serve(host: &Host, control: &mut Control, job: Job) -> Result<()> {
    let gateway = Gateway::new(&host.engine, GatewayOptions::default());
    let serving = |queue: &ItemQueue| {
        // A batch holds its link, so a strong reference would keep both for ever.
        let queue = Arc::downgrade(queue);
        let on_batch = move |batch| _ = queue.upgrade().map(|it| it.push(QueueItem::Batch(batch)));
        let service = Some(gateway.service(Principal([0; 32]), on_batch));
        LinkOptions { service, ..LinkOptions::default() }
    };
    let end = LinkEnd::accept(host, control, job, serving)?;
    end.serve(control, |item| match item {
        QueueItem::Batch(batch) => answer(&end, batch),
        _ => Ok(()),
    })
}

/// The client learns of any failure from its keys' results, so the callbacks have nothing to do.
fn answer(end: &LinkEnd, batch: Batch) -> Result<()> {
    let place = |key: &[u8]| {
        let number = Key::try_from(key).ok().and_then(|it| u128::from_le_bytes(it).try_into().ok());
        end.object(number.context("a key is not a block's number")?)
    };
    let places = (0..).zip(batch.keys().map(place).collect::<Result<Vec<_>>>()?);
    let done = |index, source| Answer { index, verdict: Verdict::Done, size: 0, source };
    if batch.verb() != Verb::Put {
        return Ok(batch.answer(places.map(|(index, it)| done(index, Some(it))).collect(), drop)?);
    }
    let fetches = Vec::from_iter(places.map(|(index, place)| Fetch { index, into: Some(place) }));
    let answers = fetches.iter().map(|fetch| done(fetch.index, None)).collect();
    let batch = Arc::new(batch);
    Ok(batch.clone().fetch(fetches, move |fetched| {
        let _ = fetched.and_then(|()| batch.answer(answers, drop));
    })?)
}
