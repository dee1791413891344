//! The results: a table that grows a row at a time, or JSON at the end.

use anyhow::Result;
use serde::Serialize;

use super::BenchArgs;
use super::job::Job;
use super::timing::Measurement;
use crate::output::{self, printable};

const HEADINGS: [&str; 9] =
    ["size", "batch", "objects/s", "MB/s", "p50 us", "p90 us", "p99 us", "max us", "first us"];

#[derive(Serialize)]
pub struct ResultTable {
    version: &'static str,
    client_devices: String,
    server_devices: String,
    threads: u32,
    principals: u32,
    rows: Vec<Row>,
    /// Why each missing row is missing.
    pub failures: Vec<String>,
    #[serde(skip)]
    is_json: bool,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    job: Job,
    operations: u64,
    seconds: f64,
    objects_per_second: f64,
    bytes_per_second: f64,
    latency_us: Latency,
}

/// Of one operation, which may be a batch.
#[derive(Serialize)]
struct Latency {
    p50: f64,
    p90: f64,
    p99: f64,
    max: f64,
    first: f64,
}

impl ResultTable {
    pub fn begin(
        options: &BenchArgs,
        client_devices: String,
        server_devices: String,
    ) -> Result<Self> {
        let BenchArgs { threads, principals, json: is_json, .. } = *options;
        if !is_json {
            let server = printable(&server_devices);
            output::line(format_args!(
                "client {client_devices}, server {server}, threads {threads}, principals {principals}\n"
            ))?;
            print_cells("op", HEADINGS.map(Into::into))?;
        }
        let (version, rows, failures) = (env!("CARGO_PKG_VERSION"), Vec::new(), Vec::new());
        Ok(Self {
            version,
            client_devices,
            server_devices,
            threads,
            principals,
            rows,
            failures,
            is_json,
        })
    }

    pub fn add(&mut self, row: Row) -> Result<()> {
        if !self.is_json {
            print_cells(&row.job.op.to_string(), row.cells())?;
        }
        self.rows.push(row);
        Ok(())
    }

    /// Says whether every row was measured.
    pub fn end(self) -> Result<bool> {
        if self.is_json {
            output::json(&self)?;
        }
        Ok(self.failures.is_empty())
    }
}

impl Row {
    pub fn new(job: Job, figures: &Measurement) -> Self {
        let (operations, seconds) = (figures.steps, figures.elapsed.as_secs_f64());
        let (rate, first) = (operations as f64 / seconds, figures.first as f64 / 1e3);
        let [p50, p90, p99, max] = [0.5, 0.9, 0.99, 1.0]
            .map(|quantile| figures.latency.value_at_quantile(quantile) as f64 / 1e3);
        Self {
            job,
            operations,
            seconds,
            objects_per_second: rate * f64::from(job.batch),
            bytes_per_second: rate * job.bytes() as f64,
            latency_us: Latency { p50, p90, p99, max, first },
        }
    }

    fn cells(&self) -> impl Iterator<Item = String> {
        let Latency { p50, p90, p99, max, first } = self.latency_us;
        let megabytes = self.bytes_per_second / 1e6;
        let figures = [self.objects_per_second, megabytes, p50, p90, p99, max, first];
        [self.job.size.to_string(), self.job.batch.to_string()]
            .into_iter()
            .chain(figures.map(round))
    }
}

fn round(figure: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|&&power| figure < power).count();
    format!("{figure:.decimals$}")
}

fn print_cells(op: &str, cells: impl IntoIterator<Item = String>) -> Result<()> {
    let cells: String = cells.into_iter().map(|cell| format!(" {cell:>9}")).collect();
    output::line(format_args!("{op:<10}{cells}"))
}
