//! The committed header is what cbindgen makes of `src/ffi`, put in the order of `sections.rs`.

mod arrange;
mod sections;

use std::path::Path;
use std::{env, fs};

fn with_version(text: String) -> String {
    text.replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@MAJOR@", env!("CARGO_PKG_VERSION_MAJOR"))
        .replace("@MINOR@", env!("CARGO_PKG_VERSION_MINOR"))
        .replace("@PATCH@", env!("CARGO_PKG_VERSION_PATCH"))
}

fn generate(root: &Path) -> String {
    let mut config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    config.after_includes = config.after_includes.map(with_version);
    let ffi = root.join("src/ffi");
    let builder = cbindgen::Builder::new().with_config(config).with_src(ffi.join("mod.rs"));
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);
    arrange::by_section(&String::from_utf8(header).unwrap(), &ffi)
}

#[test]
fn the_header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (path, current) = (root.join("include/rcgate.h"), generate(root));
    if env::var_os("WRITE_HEADER").is_some() {
        fs::write(&path, &current).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == current, "stale header: run scripts/header");
}
