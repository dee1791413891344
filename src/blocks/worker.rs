//! The worker's end: one call and one completion for each batch of keys.

use super::wire::{KeyResult, Layers, Metadata, Request, Verb, Verdict};
use super::{Blocks, Layout};
use crate::base::{Result, bail, error};
use crate::link::{Failure, Link, OpOptions, Outcome, Rights};

/// How a batch ended. Nothing touches its blocks any more.
pub struct Results {
    /// What was asked.
    pub verb: Verb,
    /// One for each key, in order. They are true even if the batch failed.
    pub keys: Vec<KeyResult>,
    /// Set if a deadline, a cancel or the end of the link left any key failed.
    pub failure: Option<Failure>,
}

/// Asks which keys the gateway has. `done` is called once, with no lock held, and must not block.
pub fn has(
    link: &Link,
    keys: &[impl AsRef<[u8]>],
    options: OpOptions,
    done: impl FnOnce(Results) + Send + 'static,
) -> Result<()> {
    let request = Request::encode(Verb::Has, keys, None)?;
    SentRequest { verb: Verb::Has, count: keys.len(), planes: 0, max_bytes: u64::MAX }
        .send(link, request, options, done)
}

/// Has the gateway write each key's bytes to the block at the same index in `into`.
pub fn get(
    link: &Link,
    keys: &[impl AsRef<[u8]>],
    into: Blocks<'_>,
    layers: Layers,
    options: OpOptions,
    done: impl FnOnce(Results) + Send + 'static,
) -> Result<()> {
    move_blocks(Verb::Get, link, keys, (into, layers), options, done)
}

/// Has the gateway read each block of `from`, and store it under the key at the same index.
pub fn put(
    link: &Link,
    keys: &[impl AsRef<[u8]>],
    from: Blocks<'_>,
    layers: Layers,
    options: OpOptions,
    done: impl FnOnce(Results) + Send + 'static,
) -> Result<()> {
    move_blocks(Verb::Put, link, keys, (from, layers), options, done)
}

fn move_blocks(
    verb: Verb,
    link: &Link,
    keys: &[impl AsRef<[u8]>],
    (blocks, layers): (Blocks<'_>, Layers),
    options: OpOptions,
    done: impl FnOnce(Results) + Send + 'static,
) -> Result<()> {
    Request::check_count(keys.len().max(blocks.ids.len()))?;
    let layers = blocks.check(layers)?;
    if verb == Verb::Get {
        blocks.check_distinct()?;
    }
    let metadata = exposed_for(verb, blocks.layout, link)?;
    let request = Request::encode(verb, keys, Some((&metadata, layers, blocks.ids)))?;
    let (planes, max_bytes) = (metadata.planes.len(), metadata.shape.bytes(layers.count));
    SentRequest { verb, count: keys.len(), planes, max_bytes }.send(link, request, options, done)
}

fn exposed_for(verb: Verb, layout: &Layout, link: &Link) -> Result<Metadata> {
    let planes = layout.descriptors(link)?;
    let (needed, why) = match verb {
        Verb::Get => (Rights::Write, "a get needs the layout exposed for writing"),
        _ => (Rights::Read, "a put needs the layout exposed for reading"),
    };
    if !planes.iter().all(|plane| plane.rights.allows(needed)) {
        bail!(State, "{why}");
    }
    Ok(Metadata { shape: layout.shape(), planes })
}

/// What a gateway's answer is checked against.
struct SentRequest {
    verb: Verb,
    count: usize,
    planes: usize,
    max_bytes: u64,
}

impl SentRequest {
    fn send(
        self,
        link: &Link,
        request: Vec<u8>,
        options: OpOptions,
        done: impl FnOnce(Results) + Send + 'static,
    ) -> Result<()> {
        let cost = Request::serving_cost(self.count, self.planes);
        let max_response = self.count * KeyResult::BYTES;
        let callback = Box::new(move |outcome| done(self.results(outcome)));
        link.call(request, cost, max_response, options, callback)
    }

    fn results(self, Outcome { response, mut failure, .. }: Outcome) -> Results {
        let keys =
            KeyResult::parse_all(&response, self.count, self.max_bytes).unwrap_or_else(|bad| {
                failure = Some(error!(Wire, "the gateway's answer is malformed: {bad}").into());
                vec![KeyResult::FAILED; self.count]
            });
        if response.is_empty() {
            let unserved = || error!(State, "the peer does not serve blocks on this link").into();
            failure.get_or_insert_with(unserved);
        }
        let any_failed = keys.iter().any(|key| key.verdict == Verdict::Failed);
        Results { verb: self.verb, keys, failure: failure.filter(|_| any_failed) }
    }
}
