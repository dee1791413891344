//! Byte counts as people type and read them.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const UNITS: [(u32, &str); 4] = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Size(pub u64);

/// `4096`, `4k`, `4 KiB`, `1.5MB` or a sum such as `4M+1`. Units are powers of 1024.
impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parser = parse_size::Config::new().with_binary();
        let add = |sum: u64, term: &str| sum.checked_add(parser.parse_size(term.trim()).ok()?);
        match text.split('+').try_fold(0, add) {
            Some(0) => Err("a size must be at least 1 byte".into()),
            Some(bytes) => Ok(Self(bytes)),
            None => Err(format!("{:?} is not a size such as 4096, 64k, 1.5M or 4M+1", text.trim())),
        }
    }
}

/// Exact, and in a form that parses back.
impl Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_unit = |&(bits, unit): &(u32, &str)| match (self.0 >> bits, self.0 % (1 << bits)) {
            (0, _) => None,
            (count, 0) => Some(format!("{count} {unit}")),
            (count, over @ 1..10) => Some(format!("{count} {unit}+{over}")),
            _ => None,
        };
        out.pad(&UNITS.iter().find_map(in_unit).unwrap_or_else(|| format!("{} B", self.0)))
    }
}
