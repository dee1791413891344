//! cbindgen writes all constants, then all types, then all functions. This groups them by handle.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use crate::sections::{CORE_CALLS, CORE_SECTION, SECTIONS};

/// The last line of cbindgen.toml's `after_includes`.
const PREAMBLE_END: &str = "// End of the preamble\n";
const OPEN_C: &str = "#ifdef __cplusplus\nextern \"C\" {\n#endif\n";
const CLOSE: &str = "#ifdef __cplusplus\n}\n#endif\n\n#endif\n";

fn code(declaration: &str) -> String {
    let lines = declaration.lines().filter(|line| !line.trim_start().starts_with("//"));
    lines.collect::<Vec<_>>().join("\n")
}

/// Each of our names in `text`, and whether a pointer to it is all that is needed.
fn names(text: &str) -> impl Iterator<Item = (&str, bool)> {
    let is_word = |character: char| character.is_alphanumeric() || character == '_';
    let words = text.split(move |character| !is_word(character));
    words.filter(|word| word.to_lowercase().starts_with("rc_")).map(|word| {
        let end = word.as_ptr() as usize - text.as_ptr() as usize + word.len();
        (word, text[end..].starts_with(" *") && text[..end - word.len()].ends_with("struct "))
    })
}

fn declared_name(declaration: &str) -> Option<String> {
    let code = code(declaration);
    let name = names(code.strip_prefix("struct ").unwrap_or(&code)).next();
    name.map(|(name, _)| name.into())
}

/// A folder stands for its `mod.rs`, then its other files by name.
fn files(path: PathBuf) -> Vec<PathBuf> {
    let Ok(folder) = fs::read_dir(&path) else { return vec![path] };
    let mut files: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    files.sort_by_key(|file| (!file.ends_with("mod.rs"), file.clone()));
    files
}

fn names_in_source(file: &Path) -> Vec<String> {
    let source = fs::read_to_string(file).unwrap();
    let items =
        source.lines().filter(|line| line.starts_with("pub ") && !line.starts_with("pub use"));
    items.filter_map(|line| Some(names(line).next()?.0.into())).collect()
}

struct Writer<'a> {
    unwritten: HashMap<String, &'a str>,
    /// The types that are written where they are first used, even through a pointer.
    floating: HashSet<String>,
    /// Structs that something points to before they are defined.
    forward: BTreeSet<String>,
    body: String,
}

impl Writer<'_> {
    fn write(&mut self, name: &str) {
        let Some(declaration) = self.unwritten.remove(name) else { return };
        for (used, is_pointer) in names(&code(declaration)) {
            if !is_pointer || self.floating.contains(used) {
                self.write(used);
            } else if self.unwritten.contains_key(used) {
                self.forward.insert(used.into());
            }
        }
        let last_line = self.body.lines().last().unwrap_or_default();
        let family = |define: &str| define.split('_').nth(1).map(str::to_owned);
        let continues_a_list = last_line.starts_with("#define")
            && code(declaration).starts_with("#define")
            && family(last_line) == family(name);
        self.body += if continues_a_list { "" } else { "\n" };
        self.body += &format!("{declaration}\n");
    }
}

pub fn by_section(header: &str, ffi: &Path) -> String {
    let (preamble, rest) = header.split_once(PREAMBLE_END).unwrap();
    let declarations = rest.split("\n\n").map(str::trim);
    let unwritten = declarations.filter_map(|text| Some((declared_name(text)?, text))).collect();
    let mut floating = HashSet::from_iter(names_in_source(&ffi.join("contract.rs")));
    floating.insert("rc_server".into());
    let mut writer = Writer { unwritten, floating, forward: BTreeSet::new(), body: String::new() };
    let mut contents = String::from("// Contents\n//\n");
    for (number, (title, paths)) in (1..).zip(SECTIONS) {
        contents += &format!("// {number:4}. {title}\n");
        writer.body += &format!("\n// {:=<97}\n", format!("==== {number}. {title} "));
        let files = paths.iter().flat_map(|path| files(ffi.join(path)));
        let mut names: Vec<_> = files.flat_map(|file| names_in_source(&file)).collect();
        if *title == CORE_SECTION {
            names.retain(|name| name.starts_with("RC_"));
            names.extend(CORE_CALLS.map(String::from));
        }
        names.iter().for_each(|name| writer.write(name));
    }
    let Writer { unwritten, forward, body, .. } = writer;
    assert!(unwritten.is_empty(), "add the files of {:?} to sections.rs", unwritten.keys());
    let forward: String = forward.iter().map(|name| format!("struct {name};\n")).collect();
    format!(
        "{preamble}{contents}\n{OPEN_C}\n// Defined in their sections.\n{forward}{body}\n{CLOSE}"
    )
}
