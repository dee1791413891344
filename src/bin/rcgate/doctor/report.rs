//! What the doctor found, as JSON and as text.

use std::fmt::{self, Display};

use serde::Serialize;

use super::inventory::PortRow;
use crate::output::printable;

#[derive(Default, Serialize)]
pub struct Report {
    /// Whether transfers can work.
    pub ok: bool,
    pub ports: Vec<PortRow>,
    pub choice: Option<RouteChoice>,
    pub checks: Vec<Check>,
}

/// Where a session would go.
#[derive(Serialize)]
pub struct RouteChoice {
    pub device: String,
    pub port: u8,
    pub gid_index: u8,
    pub gid: String,
    pub reason: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum CheckStatus {
    Ok,
    /// Transfers work, but perhaps not all of them, or not as intended.
    Warning,
    Failure,
}

#[derive(Serialize)]
pub struct Check {
    name: &'static str,
    status: CheckStatus,
    detail: String,
    remedy: Option<String>,
}

impl Check {
    pub fn pass(name: &'static str, detail: impl Display) -> Self {
        Self { name, status: CheckStatus::Ok, detail: format!("{detail:#}"), remedy: None }
    }

    pub fn warn(name: &'static str, detail: impl Display, remedy: impl Display) -> Self {
        let remedy = Some(remedy.to_string());
        Self { status: CheckStatus::Warning, remedy, ..Self::pass(name, detail) }
    }

    pub fn fail(name: &'static str, detail: impl Display, remedy: impl Display) -> Self {
        Self { status: CheckStatus::Failure, ..Self::warn(name, detail, remedy) }
    }

    pub fn is_failure(&self) -> bool {
        self.status == CheckStatus::Failure
    }
}

impl Display for Check {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self.status {
            CheckStatus::Ok => "ok",
            CheckStatus::Warning => "WARNING",
            CheckStatus::Failure => "FAILURE",
        };
        writeln!(out, "{status:<8} {:<9} {}", self.name, printable(&self.detail))?;
        let remedy = |remedy: &String| writeln!(out, "{:18} Remedy: {}", "", printable(remedy));
        self.remedy.iter().try_for_each(remedy)
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ports.iter().try_for_each(|port| writeln!(out, "{port}"))?;
        self.checks.iter().try_for_each(|check| check.fmt(out))?;
        let warned = self.checks.iter().any(|check| check.status == CheckStatus::Warning);
        out.write_str(match (self.ok, warned) {
            (true, false) => "\nTransfers work.",
            (true, true) => "\nTransfers work, but see the warnings.",
            (false, _) => "\nTransfers cannot work until each failure is mended.",
        })
    }
}
