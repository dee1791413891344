//! The command line.

use std::fmt::Write;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use super::address;
use super::job::{BenchOp, Job, MAX_BATCH, MAX_THREADS};
use crate::size::Size;

const MAX_SECONDS: f64 = 600.0;
/// Options that only the measuring end has.
const CLIENT_ONLY: [&str; 9] = [
    "connect",
    "server_device",
    "ops",
    "sizes",
    "threads",
    "principals",
    "batch",
    "seconds",
    "json",
];

/// Time transfers, on one host or between two
///
/// With neither --listen nor --connect, it starts a server process of its own. Each op is timed at
/// each size, and its bytes are verified afterwards.
#[derive(clap::Args)]
#[command(after_help = ops_and_examples())]
pub struct BenchArgs {
    /// This end's ports, such as mlx5_0, mlx5_1/2 or soft [default: RCGATE_DEVICES, or else the
    /// first device with an active port]
    #[arg(long, value_name = "NAME")]
    pub device: Option<String>,
    /// The server's ports, when both ends are on this host [default: as --device]
    #[arg(long, value_name = "NAME", conflicts_with = "connect")]
    pub server_device: Option<String>,
    /// Serve clients until stopped, at HOST, PORT or HOST:PORT [default: 127.0.0.1:18520]. Anyone
    /// who can reach it can use it
    #[arg(long, value_name = "ADDRESS", value_parser = address::parse, conflicts_with_all = CLIENT_ONLY)]
    #[arg(num_args = 0..=1, default_missing_value = address::LOOPBACK)]
    pub listen: Option<SocketAddr>,
    /// Measure against the server at HOST, PORT or HOST:PORT
    #[arg(long, value_name = "ADDRESS", value_parser = address::parse)]
    pub connect: Option<SocketAddr>,
    /// What to time: any of the ops below, or all that both ends can do
    #[arg(long, value_name = "LIST", value_parser = ops, default_value = "get,put")]
    ops: Vec<List<OpChoice>>,
    /// Bytes in each object. Units are powers of 1024, and 4M+1 is a byte over 4 MiB
    #[arg(long, value_name = "LIST", value_parser = sizes, default_value = "4k,64k,1M,4M")]
    sizes: Vec<List<Size>>,
    /// Threads at each end, each with one operation under way
    #[arg(long, value_name = "N", value_parser = count::<MAX_THREADS>, default_value = "1")]
    pub threads: u32,
    /// Tenants that the sessions and tokens take turns to belong to
    #[arg(long, value_name = "N", value_parser = count::<1_000_000>, default_value = "1")]
    pub principals: u32,
    /// Objects in each batch of the ops that have batches [default: 256, or what fits in 16 MiB]
    #[arg(long, value_name = "N", value_parser = count::<MAX_BATCH>)]
    batch: Option<u32>,
    /// How long each row is timed for
    #[arg(long, value_name = "N", value_parser = seconds, default_value = "1")]
    pub seconds: Duration,
    /// The most that this end may take for objects, and as much again for staging
    #[arg(long, value_name = "SIZE", default_value = "4G")]
    pub memory: Size,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Serve the process that started this one, until it closes standard input
    #[arg(long, hide = true, requires = "listen")]
    pub child: bool,
}

/// One argument's values. The alias keeps clap from taking it for several arguments.
type List<T> = Vec<T>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum OpChoice {
    One(BenchOp),
    All,
}

impl OpChoice {
    fn ops(&self) -> &[BenchOp] {
        match self {
            Self::One(op) => std::slice::from_ref(op),
            Self::All => BenchOp::value_variants(),
        }
    }
}

impl BenchArgs {
    /// Whether `op` was asked for by name, and not just as one of all.
    pub fn names(&self, op: BenchOp) -> bool {
        self.ops.iter().flatten().any(|choice| *choice == OpChoice::One(op))
    }

    /// The rows to measure, in order, unless one of them is past a limit.
    pub fn jobs(&self) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        if self.listen.is_some() {
            return Ok(jobs);
        }
        for &size in self.sizes.iter().flatten() {
            for &op in self.ops.iter().flatten().flat_map(OpChoice::ops) {
                let job = Job::new(op, size, self.batch);
                job.check()?;
                let (need, most) = (Size(job.bytes() * u64::from(self.threads)), self.memory);
                ensure!(need <= most, "{op} of {size} needs {need} in all, but --memory is {most}");
                jobs.push(job);
            }
        }
        Ok(jobs)
    }
}

fn items(text: &str) -> Result<Vec<&str>, String> {
    let items: Vec<_> = text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
    if items.is_empty() { Err("the list is empty".into()) } else { Ok(items) }
}

fn sizes(text: &str) -> Result<Vec<Size>, String> {
    let items = items(text)?;
    // Read as a list, 1,048,576 would quietly time three tiny objects.
    if items.iter().any(|item| item.len() == 3 && item.starts_with('0') && !item.contains('.')) {
        return Err("commas separate sizes, so leave them out of a number".into());
    }
    // The parser would skip the space, and read `1 2` as 12.
    let runs_together = |item: &&str| {
        item.split('+').any(|term| {
            term.split_whitespace().skip(1).any(|word| word.starts_with(|it: char| it.is_numeric()))
        })
    };
    if items.iter().any(runs_together) {
        return Err("put commas between the sizes".into());
    }
    items.into_iter().map(Size::from_str).collect()
}

fn ops(text: &str) -> Result<Vec<OpChoice>, String> {
    let named = |name: &str| match BenchOp::from_str(&name.replace('_', "-"), true) {
        Ok(op) => Ok(OpChoice::One(op)),
        Err(_) if name.eq_ignore_ascii_case("all") => Ok(OpChoice::All),
        Err(_) => {
            let known: Vec<_> = BenchOp::value_variants().iter().map(BenchOp::to_string).collect();
            Err(format!("there is no op {name:?}; there are {} and all", known.join(", ")))
        }
    };
    let names = items(text)?.into_iter().flat_map(str::split_whitespace);
    names.map(named).collect()
}

fn count<const MAX: u32>(text: &str) -> Result<u32, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX).contains(count));
    count.ok_or_else(|| format!("give one whole number from 1 to {MAX}, in digits only"))
}

fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().trim_end_matches(['s', 'S']).trim_end().parse().ok();
    let seconds = seconds.filter(|&seconds| seconds > 0.0 && seconds <= MAX_SECONDS);
    seconds.map(Duration::from_secs_f64).ok_or(format!("give over 0 and up to {MAX_SECONDS}"))
}

fn ops_and_examples() -> String {
    let mut text = String::from("Ops:\n");
    for op in BenchOp::value_variants().iter().filter_map(BenchOp::to_possible_value) {
        let _ = writeln!(text, "  {:<11} {}", op.get_name(), op.get_help().unwrap_or_default());
    }
    text + "\nExamples:\n  \
            rcgate bench --device soft --sizes 4k,1M --ops all\n  \
            rcgate bench --device mlx5_0 --listen 192.0.2.1     (on one host)\n  \
            rcgate bench --device mlx5_0 --connect 192.0.2.1    (on another)"
}
