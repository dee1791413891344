//! The RCGATE_* variables: values that the library would refuse, and names that it would ignore.

use std::env;

use rcgate::base::parse_log_level;
use rcgate::engine::Config;

use super::Check;

const NAME: &str = "settings";
const PREFIX: &str = "RCGATE_";
const LOG: &str = "RCGATE_LOG";

/// The library's settings, less any that it would refuse, so that the other checks can go on.
pub fn read(device: Option<&str>, checks: &mut Vec<Check>) -> Config {
    let (mut config, mut taken, before) = (Config::default(), Vec::new(), checks.len());
    for name in Config::names() {
        let variable = variable(name);
        let Some(value) = value(&variable) else { continue };
        match config.set(name, &value) {
            Ok(()) => taken.push(format!("{variable}={value}")),
            Err(failure) => checks.push(Check::fail(
                NAME,
                format!("{variable}: {failure}"),
                "correct it or unset it; no gateway starts until then",
            )),
        }
    }
    if let Some(Err(failure)) = device.map(|device| config.set("devices", device)) {
        checks.push(Check::fail(NAME, failure, "correct --device"));
    }
    let mut names: Vec<_> = env::vars_os().map(|(name, _)| name.display().to_string()).collect();
    names.sort();
    checks.extend(names.iter().filter_map(|name| misspelt(name)).chain(bad_log_level()));
    if !taken.is_empty() {
        checks.push(Check::pass(NAME, taken.join(" ")));
    } else if checks.len() == before {
        checks.push(Check::pass(NAME, "all are at their defaults"));
    }
    config
}

fn variable(setting: &str) -> String {
    format!("{PREFIX}{}", setting.to_ascii_uppercase())
}

fn value(variable: &str) -> Option<String> {
    let value = env::var_os(variable)?.to_string_lossy().trim().to_owned();
    Some(value).filter(|value| !value.is_empty())
}

fn misspelt(name: &str) -> Option<Check> {
    let capitals = name.to_ascii_uppercase();
    let known: Vec<_> = Config::names().map(variable).chain([LOG.into()]).collect();
    if !capitals.starts_with(PREFIX) || known.iter().any(|known| known == name) {
        return None;
    }
    let likeness = |known: &str| strsim::jaro(&known[PREFIX.len()..], &capitals[PREFIX.len()..]);
    let nearest = known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    let remedy = match nearest.filter(|nearest| likeness(nearest) > 0.75) {
        Some(nearest) => format!("rename it, probably to {nearest}"),
        None => "unset it, or find the name in docs/settings.md".into(),
    };
    Some(Check::warn(NAME, format!("{name} is not a setting, and is ignored"), remedy))
}

fn bad_log_level() -> Option<Check> {
    let value = value(LOG).filter(|value| parse_log_level(value).is_none())?;
    let finding = format!("{LOG}={value} names no level, so only errors are printed");
    Some(Check::warn(NAME, finding, "set it to error, warn, info or debug"))
}
