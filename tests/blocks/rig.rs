//! A worker and a gateway in one process. What their closures are given comes out of queues.

use std::sync::Arc;
use std::time::Duration;

use rcgate::base::{Principal, Result};
use rcgate::blocks::*;
use rcgate::engine::Queue;
use rcgate::link::{Link, LinkOptions, OpOptions, Rights};
use rcgate::memory::Range;

pub use crate::link_rig::*;
use crate::support::pattern;
use crate::support::rig::ALICE;

pub const LAYER: usize = 1000;
pub const BLOCK: usize = 3 * LAYER;
pub const ALL: Layers = Layers { first: 0, count: 0 };

pub fn shape(blocks: u32, is_layered: bool) -> Shape {
    Shape { format: 7, is_layered, ..Shape::packed(blocks, 3, LAYER as u64) }
}

/// A layout, with a region for each plane.
pub struct Memory {
    pub layout: Arc<Layout>,
    pub planes: Vec<Range>,
}

impl Memory {
    pub fn new(host: &Host, shape: Shape) -> Self {
        let size = shape.plane_bytes() as usize;
        let planes: Vec<_> =
            (0..shape.planes()).map(|_| range(&host.region(size + 16), 16, size)).collect();
        Self { layout: Layout::new(shape, planes.clone()).unwrap(), planes }
    }

    pub fn blocks<'a>(&'a self, ids: &'a [u32]) -> Blocks<'a> {
        Blocks { layout: &self.layout, ids }
    }

    /// Where each layer of a block is, worked out apart from the library.
    fn layers(&self, block: usize) -> impl Iterator<Item = (&Range, usize)> {
        let Shape { block_stride, layer_bytes, .. } = self.layout.shape();
        let (stride, size) = (block_stride as usize, layer_bytes as usize);
        (0..3).map(move |layer| match &self.planes[..] {
            [plane] => (plane, 16 + block * stride.max(3 * size) + layer * size),
            planes => (&planes[layer], 16 + block * stride.max(size)),
        })
    }

    pub fn fill(&self, block: usize, seed: u64) {
        for ((plane, at), bytes) in self.layers(block).zip(pattern(BLOCK, seed).chunks(LAYER)) {
            plane.region().area().write(at, bytes).unwrap();
        }
    }

    pub fn block(&self, block: usize) -> Vec<u8> {
        let size = self.layout.shape().layer_bytes as usize;
        self.layers(block)
            .flat_map(|(plane, at)| contents(plane.region().area(), at, size))
            .collect()
    }
}

/// Takes what a closure is given.
pub struct Collector<T>(pub Arc<Queue<T>>);

impl<T: Send + 'static> Collector<T> {
    pub fn new() -> Self {
        Self(Arc::new(Queue::new().unwrap()))
    }

    pub fn callback(&self) -> impl Fn(T) + Send + Sync + use<T> {
        let queue = Arc::downgrade(&self.0);
        move |item| _ = queue.upgrade().map(|queue| queue.push(item))
    }

    pub fn within(&self, ms: u64) -> Option<T> {
        let mut items = Vec::new();
        self.0.collect(1, Some(Duration::from_millis(ms)), &mut items);
        items.pop()
    }

    #[track_caller]
    pub fn take(&self) -> T {
        self.within(30_000).expect("nothing came")
    }
}

/// One link, from both ends.
pub struct LinkedPair {
    pub link: Link,
    pub gateway_link: Link,
    pub memory: Memory,
    pub batches: Collector<Batch>,
    pub results: Collector<Results>,
    pub steps: Collector<Result<()>>,
}

pub struct Rig {
    pub pair: LinkedPair,
    pub gateway: Gateway,
    pub worker_host: Host,
    pub gateway_host: Host,
}

impl std::ops::Deref for Rig {
    type Target = LinkedPair;

    fn deref(&self) -> &LinkedPair {
        &self.pair
    }
}

impl Rig {
    pub fn new(shape: Shape) -> Self {
        Self::open((Host::client(), Host::server()), shape, exposing(), GatewayOptions::default())
    }

    pub fn open(
        hosts: (Host, Host),
        shape: Shape,
        options: LinkOptions,
        limits: GatewayOptions,
    ) -> Self {
        let gateway = Gateway::new(&hosts.1.engine, limits);
        let pair = LinkedPair::open((&hosts.0, &hosts.1), &gateway, ALICE, shape, options);
        Self { pair, gateway, worker_host: hosts.0, gateway_host: hosts.1 }
    }

    pub fn another(&self, who: Principal) -> LinkedPair {
        let hosts = (&self.worker_host, &self.gateway_host);
        LinkedPair::open(hosts, &self.gateway, who, self.memory.layout.shape(), exposing())
    }
}

pub fn keys(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("key\0{n}")).collect()
}

pub fn verdict_only(index: u32, verdict: Verdict) -> Answer {
    Answer { index, verdict, size: 0, source: None }
}

pub fn from_source(index: u32, source: Range) -> Answer {
    Answer { source: Some(source), ..verdict_only(index, Verdict::Done) }
}

pub fn staged(index: u32) -> Fetch {
    Fetch { index, into: None }
}

impl LinkedPair {
    fn open(
        hosts: (&Host, &Host),
        gateway: &Gateway,
        who: Principal,
        shape: Shape,
        options: LinkOptions,
    ) -> Self {
        let batches = Collector::new();
        let serving = LinkOptions {
            service: Some(gateway.service(who, batches.callback())),
            ..LinkOptions::default()
        };
        let ((link, gateway_link), memory) =
            (join(hosts, (options, serving)), Memory::new(hosts.0, shape));
        memory.layout.expose(&link, Rights::ReadWrite).unwrap();
        Self {
            link,
            gateway_link,
            memory,
            batches,
            results: Collector::new(),
            steps: Collector::new(),
        }
    }

    pub fn try_ask(
        &self,
        verb: Verb,
        ids: &[u32],
        layers: Layers,
        op_options: OpOptions,
    ) -> Result<()> {
        let (keys, blocks, done) =
            (keys(ids.len()), self.memory.blocks(ids), self.results.callback());
        match verb {
            Verb::Has => has(&self.link, &keys, op_options, done),
            Verb::Get => get(&self.link, &keys, blocks, layers, op_options, done),
            Verb::Put => put(&self.link, &keys, blocks, layers, op_options, done),
        }
    }

    /// Starts a batch with tag 1, and gives it as the gateway sees it.
    pub fn ask(&self, verb: Verb, ids: &[u32]) -> Batch {
        self.try_ask(verb, ids, ALL, 1.into()).unwrap();
        self.batches.take()
    }

    #[track_caller]
    pub fn answer(&self, batch: &Batch, answers: Vec<Answer>) -> Result<()> {
        batch.answer(answers, self.steps.callback()).and_then(|()| self.steps.take())
    }

    #[track_caller]
    pub fn fetch(&self, batch: &Batch, fetches: Vec<Fetch>) -> Result<()> {
        batch.fetch(fetches, self.steps.callback()).and_then(|()| self.steps.take())
    }

    /// Checks each key's result, and gives the batch's own.
    #[track_caller]
    pub fn ends_with(&self, expected: &[(Verdict, usize)]) -> Result<()> {
        let Results { keys, failure, .. } = self.results.take();
        let keys: Vec<_> = keys.iter().map(|key| (key.verdict, key.size as usize)).collect();
        assert_eq!(keys, expected, "{failure:?}");
        failure.map_or(Ok(()), |failure| Err(failure.error))
    }
}
