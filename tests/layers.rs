//! Imports point down the layers, and `unsafe` stays where it belongs.

use std::fs;
use std::path::{Path, PathBuf};

/// Lowest first. Those that share a rung do not know each other.
const LAYERS: [&[&str]; 10] = [
    &["base"],
    &["device"],
    &["wire"],
    &["session"],
    &["memory"],
    &["engine"],
    &["link"],
    &["blocks"],
    &["server", "client"],
    &["ffi"],
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for (rung, &layer) in
        LAYERS.iter().enumerate().flat_map(|(n, it)| it.iter().map(move |it| (n, it)))
    {
        for path in sources(&src.join(layer)) {
            let text = fs::read_to_string(&path).unwrap();
            for above in LAYERS[rung..].concat().into_iter().filter(|&other| other != layer) {
                assert!(!text.contains(&format!("crate::{above}")), "{path:?} uses {above}");
            }
            // The compiler denies `unsafe` wherever it is not allowed by name.
            assert!(!text.contains("allow(unsafe_code"), "{path:?} allows unsafe code");
        }
    }
}
