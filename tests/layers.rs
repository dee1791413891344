//! Imports point down the layers, and `unsafe` stays where it belongs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{ItemExternCrate, ItemMod, ItemUse, MetaList, UseTree};

/// Lowest first. Those in one row must not use each other.
const LAYERS: [&[&str]; 10] = [
    &["base"],
    &["device"],
    &["wire"],
    &["session"],
    &["memory"],
    &["engine"],
    &["link"],
    &["blocks", "token"],
    &["server", "client"],
    &["ffi"],
];

/// Stands for an import of the crate's root, by glob or by name, which reaches every layer.
const ROOT: &str = "the crate's root";

/// What one source file uses.
#[derive(Default)]
struct Uses {
    /// The path of the module being visited.
    module: Vec<String>,
    layers: BTreeSet<String>,
    allows_unsafe: bool,
}

impl Uses {
    /// `file` is the source's path under `src/`.
    fn of(file: &Path, source: &str) -> Self {
        let module = file.with_extension("");
        let names = module.iter().map(|name| name.to_str().unwrap().to_owned());
        let module = names.filter(|name| name != "mod").collect();
        let mut uses = Self { module, ..Self::default() };
        uses.visit_file(&syn::parse_file(source).unwrap());
        uses
    }

    /// `None` for a path that does not start with `crate`, `super` or `self`.
    fn layer_of(&self, path: &[String]) -> Option<String> {
        let mut resolved = match path.first()?.as_str() {
            "crate" | "super" | "self" => self.module.clone(),
            _ => return None,
        };
        for name in path {
            match name.as_str() {
                "crate" => resolved.clear(),
                "super" => _ = resolved.pop(),
                "self" => {}
                _ => resolved.push(name.clone()),
            }
        }
        Some(resolved.first().map_or(ROOT, String::as_str).to_owned())
    }

    fn add(&mut self, path: &[String]) {
        let layer = self.layer_of(path);
        self.layers.extend(layer);
    }

    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&with(&path.ident), &path.tree),
            UseTree::Name(name) => self.add(&with(&name.ident)),
            UseTree::Rename(rename) => self.add(&with(&rename.ident)),
            UseTree::Glob(_) => self.add(prefix),
            UseTree::Group(group) => group.items.iter().for_each(|it| self.add_tree(prefix, it)),
        }
    }

    /// Finds the paths in a macro's tokens, which `syn` leaves unparsed.
    fn add_tokens(&mut self, prefix: &[String], tokens: TokenStream) {
        let (mut path, mut colons) = (prefix.to_vec(), 2);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if colons != 2 {
                path = prefix.to_vec();
            }
            match token {
                TokenTree::Ident(name) => {
                    path.push(name.to_string());
                    if path.len() > 1 && name != "super" {
                        self.add(&path);
                    }
                }
                TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                    self.add_tokens(&path, group.stream());
                }
                TokenTree::Group(group) => self.add_tokens(&[], group.stream()),
                _ => {}
            }
            colons = 0;
        }
    }
}

impl Visit<'_> for Uses {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        self.module.push(module.ident.to_string());
        visit::visit_item_mod(self, module);
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_item_extern_crate(&mut self, item: &ItemExternCrate) {
        if item.ident == "self" {
            self.layers.insert(ROOT.into());
        }
    }

    /// `pub(crate)` holds a path, but uses nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(&Vec::from_iter(path.segments.iter().map(|segment| segment.ident.to_string())));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_tokens(&[], call.tokens.clone());
        visit::visit_macro(self, call);
    }

    /// The compiler denies `unsafe` wherever an attribute does not name its lint.
    fn visit_meta_list(&mut self, list: &MetaList) {
        let tightens = list.path.is_ident("deny") || list.path.is_ident("forbid");
        self.allows_unsafe |= !tightens && list.tokens.to_string().contains("unsafe_code");
    }
}

/// The layers that a source uses and must not.
fn forbidden_uses(file: &Path, source: &str) -> Vec<String> {
    let own = file.iter().next().unwrap().to_str().unwrap();
    let row = LAYERS.iter().position(|row| row.contains(&own));
    let below = LAYERS[..row.unwrap_or_else(|| panic!("{own} is not in LAYERS"))].concat();
    let used = Uses::of(file, source).layers.into_iter();
    used.filter(|layer| layer != own && !below.contains(&layer.as_str())).collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for path in files_in(&src) {
        let file = path.strip_prefix(&src).unwrap();
        if file.starts_with("bin") || file == "lib.rs" || file.extension() != Some("rs".as_ref()) {
            continue;
        }
        let source = fs::read_to_string(&path).unwrap();
        let forbidden = forbidden_uses(file, &source);
        assert!(forbidden.is_empty(), "{file:?} uses {forbidden:?}");
        assert!(!Uses::of(file, &source).allows_unsafe, "{file:?} allows unsafe code");
    }
}

#[test]
fn every_way_of_naming_a_higher_layer_is_caught() {
    for (file, source, layer) in [
        ("base/a.rs", "use crate::server::Server;", "server"),
        ("base/a.rs", "use crate::{server::Server};", "server"),
        ("base/a.rs", "use {std::fmt, crate::{base::Error, {server as s}}};", "server"),
        ("base/a.rs", "use super::super::server::Server;", "server"),
        ("base/a.rs", "use self::super::{super::server::*};", "server"),
        ("base/mod.rs", "pub use super::server;", "server"),
        ("base/a/b.rs", "mod c { use super::super::super::super::link; }", "link"),
        ("base/a.rs", "fn f() -> Vec<crate::link::Link> {}", "link"),
        ("base/a.rs", "fn f() { use crate :: link; }", "link"),
        ("base/a.rs", "fn f() { println!(\"{}\", f(super::super::link::N)); }", "link"),
        ("base/a.rs", "fn f() { m!(S { field: crate::link::N }); }", "link"),
        ("base/a.rs", "macro_rules! m { () => { use $crate::{base, link::N}; } }", "link"),
        ("client/a.rs", "use crate::server;", "server"),
        ("base/a.rs", "use crate::*;", ROOT),
        ("base/a.rs", "use crate as root;", ROOT),
        ("base/mod.rs", "use super::{self as root};", ROOT),
        ("base/a.rs", "extern crate self as root;", ROOT),
    ] {
        assert_eq!(forbidden_uses(file.as_ref(), source), [layer], "{file}: {source}");
    }
}

#[test]
fn lower_layers_and_names_that_only_look_like_higher_ones_pass() {
    for source in [
        "use crate::{base::Error, session::{self, Ring}};",
        "use super::server; use self::link::Link;",
        "mod tests { use super::super::server; }",
        "pub(crate) fn f(&self) { m!(self.server, super::link::N, \"crate::server\"); }",
        "/// See [`crate::server`].\nstruct S;",
    ] {
        assert_eq!(forbidden_uses("engine/a.rs".as_ref(), source), [""; 0], "{source}");
    }
}

#[test]
fn every_way_of_allowing_unsafe_code_is_caught() {
    let allows = |source| Uses::of("base/a.rs".as_ref(), source).allows_unsafe;
    assert!(allows("#![allow(unsafe_code)]"));
    assert!(allows("#[allow(dead_code, unsafe_code)] fn f() {}"));
    assert!(allows("fn f() { #[expect(unsafe_code)] unsafe {} }"));
    assert!(allows("#![cfg_attr(unix, warn(unsafe_code))]"));
    assert!(!allows("#![forbid(unsafe_code)]"));
}
