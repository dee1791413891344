//! A server's statistics in Prometheus's text format. No label holds a user's text.

use std::fmt::{self, Display, Formatter};

use super::{Histogram, Phase, Reason, Refusal, Stats};
use crate::token::TokenEnd;

const STATES: [&str; 5] = ["prepared", "publishing", "transferring", "completing", "reaping"];
const RESULTS: [&str; 2] = ["hit", "miss"];

struct Family<'a, 'b> {
    out: &'a mut Formatter<'b>,
    name: &'static str,
}

/// A name that ends in `_total` is a counter, one in `_seconds` a histogram, and any other a gauge.
fn family<'a, 'b>(
    out: &'a mut Formatter<'b>,
    name: &'static str,
    help: &str,
) -> Result<Family<'a, 'b>, fmt::Error> {
    let kind = match name.rsplit('_').next() {
        Some("total") => "counter",
        Some("seconds") => "histogram",
        _ => "gauge",
    };
    writeln!(out, "# HELP rcgate_{name} {help}\n# TYPE rcgate_{name} {kind}")?;
    Ok(Family { out, name })
}

impl Family<'_, '_> {
    fn one(self, value: u64) -> fmt::Result {
        writeln!(self.out, "rcgate_{} {value}", self.name)
    }

    fn by(
        self,
        label: &str,
        names: impl IntoIterator<Item: Display>,
        values: &[u64],
    ) -> fmt::Result {
        names.into_iter().zip(values).try_for_each(|(name, value)| {
            writeln!(self.out, "rcgate_{}{{{label}=\"{name}\"}} {value}", self.name)
        })
    }

    fn histogram(&mut self, phase: &str, histogram: &Histogram) -> fmt::Result {
        let (Self { out, name }, mut count) = (self, 0);
        for (bucket, more) in histogram.buckets.iter().enumerate() {
            count += more;
            let last = bucket + 1 == Histogram::BUCKETS;
            let bound =
                if last { "+Inf".into() } else { (f64::from(1 << bucket) / 1e6).to_string() };
            writeln!(out, "rcgate_{name}_bucket{{phase=\"{phase}\",le=\"{bound}\"}} {count}")?;
        }
        writeln!(
            out,
            "rcgate_{name}_sum{{phase=\"{phase}\"}} {}",
            histogram.total_ns as f64 / 1e9
        )?;
        writeln!(out, "rcgate_{name}_count{{phase=\"{phase}\"}} {count}")
    }
}

impl Display for Stats {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        family(out, "sessions", "Sessions now.")?.by("state", STATES, &self.sessions)?;
        family(out, "sessions_ended_total", "Sessions that have ended.")?.by(
            "reason",
            Reason::NAMES,
            &self.ended,
        )?;
        family(out, "transferred_bytes_total", "Bytes moved by sessions that have ended.")?.by(
            "op",
            ["get", "put"],
            &self.bytes,
        )?;
        family(out, "refusals_total", "Requests refused by a limit.")?.by(
            "limit",
            Refusal::names(),
            &self.refusals,
        )?;
        family(out, "qp_pool_total", "Queue pairs asked of the pool.")?.by(
            "result",
            RESULTS,
            &self.qp_pool,
        )?;
        family(out, "buffer_pool_total", "Buffers asked of the pool.")?.by(
            "result",
            RESULTS,
            &self.buffer_pool,
        )?;
        family(out, "staged_bytes", "Staging quota in use.")?.one(self.staged_bytes)?;
        family(out, "pinned_bytes", "Buffers in use, idle or poisoned.")?.one(self.pinned_bytes)?;
        family(out, "retired_runs", "Runs of PSNs in the retired ring.")?.one(self.retired_runs)?;
        family(out, "poisoned", "Objects that the device failed to destroy.")?
            .one(self.poisoned)?;
        let tokens = &self.tokens;
        family(out, "token_transfers", "Token transfers now.")?.one(tokens.open)?;
        family(out, "token_transfers_ended_total", "Token transfers that have ended.")?.by(
            "reason",
            TokenEnd::NAMES,
            &tokens.ended,
        )?;
        family(out, "token_bytes_total", "Bytes moved by token transfers that are done.")?.by(
            "op",
            ["get", "put"],
            &tokens.bytes,
        )?;
        family(out, "token_declines_total", "Tokens declined for their address or wire.")?
            .one(tokens.declined)?;
        family(out, "token_dials_total", "v3 connections dialled.")?.one(tokens.dials)?;
        family(out, "token_kept_connections", "v3 connections that are idle.")?
            .one(tokens.kept_connections)?;
        let mut latency = family(out, "phase_seconds", "Time in each phase of a session.")?;
        let mut phases = Phase::NAMES.iter().zip(&self.latency);
        phases.try_for_each(|(phase, histogram)| latency.histogram(phase, histogram))
    }
}
