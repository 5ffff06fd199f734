//! The file in which `tkc tune` records faster schedules, and when a build may use them.
//!
//! Users commit it, so every later release must read version 1. A key that is not known is ignored.

use std::path::Path;
use std::{fmt, fs, io};

use tensor_kernel_kir::Kernel;
use tensor_kernel_plan::Choices;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};
use xxhash_rust::xxh3::xxh3_64;

use crate::cache::Key;
use crate::{Cache, Fault, Options, Target, alternatives};

/// The file's name, in a crate's root.
pub const TUNING_FILE: &str = "tensor-kernel-tuning.toml";

const VERSION: i64 = 1;
const HEADING: &str =
    "# Schedules that `tkc tune` found faster than the usual ones. Commit this file.\n";

/// The contents of a tuning file.
#[derive(Default)]
pub struct Tuning {
    /// The text as it was written, comments included.
    document: DocumentMut,
    /// One for each table of the document. There are none if it is of a later version.
    entries: Vec<Entry>,
    is_from_later_release: bool,
}

struct Entry {
    signature: String,
    source: String,
    target: String,
    /// Fingerprints of the kernel's meaning, and of the alternatives that the planner had.
    meaning: String,
    planner: String,
    choices: Choices,
}

/// What a tuning file has for one kernel and target.
#[derive(Debug, PartialEq, Eq)]
pub enum Fit<'a> {
    /// Nothing.
    Untuned,
    /// Choices that were measured for this kernel and this planner.
    Tuned(&'a Choices),
    /// An entry that is passed over, for this reason.
    Outdated(&'static str),
}

impl Fit<'_> {
    /// What to compile with.
    pub fn options(&self) -> Options {
        match *self {
            Fit::Tuned(choices) => Options { choices: choices.clone(), ..Options::default() },
            _ => Options::default(),
        }
    }
}

/// The outcome of tuning one kernel.
pub struct Winner<'a> {
    /// The kernel.
    pub kernel: &'a Kernel,
    /// The file that defines it, which tells it from others with its signature.
    pub source: &'a str,
    /// What it ran on.
    pub target: Target,
    /// The best choices. If there are none, the kernel needs no entry.
    pub choices: Choices,
    /// What was measured, for people to read.
    pub measured: String,
}

impl Tuning {
    /// Reads the file. One that does not exist is empty.
    pub fn read(path: &Path) -> Result<Self, String> {
        let tuning = match fs::read_to_string(path) {
            Ok(text) => Self::parse(&text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error.to_string()),
        };
        tuning.map_err(|reason| {
            let (path, reason) = (path.display(), reason.trim_end());
            format!("cannot read {path}: {reason}\nmend it, or delete it and run `tkc tune` again")
        })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let document = text.parse::<DocumentMut>().map_err(|error| error.to_string())?;
        if document.is_empty() {
            return Ok(Self::default());
        }
        let version = document.get("version").and_then(Item::as_integer);
        let is_from_later_release = version.ok_or("it has no `version` number")? > VERSION;
        let entries = match document.get("tuned").filter(|_| !is_from_later_release) {
            None => Vec::new(),
            Some(tables) => {
                let tables = tables.as_array_of_tables().ok_or("entries must be `[[tuned]]`")?;
                tables.iter().map(Entry::parse).collect::<Result<_, _>>()?
            }
        };
        Ok(Self { document, entries, is_from_later_release })
    }

    /// Looks a kernel up.
    pub fn fit(&self, kernel: &Kernel, target: Target, cache: Option<&Cache>) -> Fit<'_> {
        if self.is_from_later_release {
            return Fit::Outdated("the tuning file is from a later release");
        }
        let (signature, target_name) = (signature(kernel), target_name(target));
        let is_namesake =
            |entry: &&Entry| entry.signature == signature && entry.target == target_name;
        let mut fit = Fit::Untuned;
        for entry in self.entries.iter().filter(is_namesake) {
            if entry.meaning != fingerprint(kernel) {
                fit = Fit::Outdated("the kernel, or a function that it calls, has changed");
            } else if planner_fingerprint(kernel, target, &entry.choices, cache).as_ref()
                != Ok(&entry.planner)
            {
                fit = Fit::Outdated("the planner's alternatives have changed");
            } else {
                return Fit::Tuned(&entry.choices);
            }
        }
        fit
    }

    /// Fails if [`Tuning::record`] could spoil the file.
    pub fn check_writable(&self) -> Result<(), &'static str> {
        match self.is_from_later_release {
            true => Err("the tuning file is from a later release; update tkc"),
            false => Ok(()),
        }
    }

    /// Replaces the kernel's entry, and says whether that changed the file.
    pub fn record(&mut self, winner: Winner) -> Result<bool, Fault> {
        self.check_writable().map_err(Fault::new)?;
        let Winner { kernel, source, target, choices, measured } = winner;
        let entry = Entry {
            signature: signature(kernel),
            source: source.to_owned(),
            target: target_name(target),
            meaning: fingerprint(kernel),
            planner: planner_fingerprint(kernel, target, &choices, None)?,
            choices,
        };
        if self.document.is_empty() {
            self.document = format!("{self}\n{HEADING}version = {VERSION}\n")
                .trim_start()
                .parse()
                .map_err(Fault::new)?;
        }
        let tables = self.document.entry("tuned").or_insert(ArrayOfTables::new().into());
        let tables = tables.as_array_of_tables_mut().expect("reading checked it");
        let old = self.entries.iter().position(|old| old.identity() == entry.identity());
        if let Some(old) = old {
            tables.remove(old);
            self.entries.remove(old);
        }
        if entry.choices.is_empty() {
            return Ok(old.is_some());
        }
        tables.push(entry.table(measured));
        self.entries.push(entry);
        Ok(true)
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.document.fmt(f)
    }
}

impl Entry {
    fn identity(&self) -> [&str; 3] {
        [&self.signature, &self.source, &self.target]
    }

    fn parse(table: &Table) -> Result<Self, String> {
        let text = |key: &str, item: Option<&Item>| {
            let text = item.and_then(Item::as_str).map(str::to_owned);
            text.ok_or_else(|| format!("an entry's `{key}` is missing, or is not text in quotes"))
        };
        let field = |key| text(key, table.get(key));
        let choices = table.get("choices").and_then(Item::as_table_like);
        let choices = choices.ok_or("an entry has no `choices`")?.iter();
        let choices = choices.map(|(key, item)| Ok((key.to_owned(), text(key, Some(item))?)));
        Ok(Self {
            signature: field("kernel")?,
            source: field("source")?,
            target: field("target")?,
            meaning: field("meaning")?,
            planner: field("planner")?,
            choices: choices.collect::<Result<_, String>>()?,
        })
    }

    fn table(&self, measured: String) -> Table {
        let fields = [
            ("kernel", &self.signature),
            ("source", &self.source),
            ("target", &self.target),
            ("measured", &measured),
            ("meaning", &self.meaning),
            ("planner", &self.planner),
        ];
        let mut table = Table::from_iter(fields.map(|(key, text)| (key, value(text))));
        let choices = self.choices.iter().map(|(key, text)| (key, value(text)));
        table["choices"] = Table::from_iter(choices).into();
        table
    }
}

fn signature(kernel: &Kernel) -> String {
    let params: Vec<_> = kernel.params.iter().map(ToString::to_string).collect();
    let results = kernel.results().iter().map(|&result| format!(" {}", kernel.ty(result).dtype));
    let arrow = if kernel.results().is_empty() { "" } else { " ->" };
    format!("{}({}){arrow}{}", kernel.name, params.join(", "), results.collect::<String>())
}

fn target_name(target: Target) -> String {
    format!("{target:?}")
}

/// Of text, since Rust's `Hash` differs between its releases and between machines.
fn fingerprint(text: impl ToString) -> String {
    format!("{:016x}", xxh3_64(text.to_string().as_bytes()))
}

/// Changes if the planner comes to ask other questions, or to give other answers by itself.
fn planner_fingerprint(
    kernel: &Kernel,
    target: Target,
    choices: &Choices,
    cache: Option<&Cache>,
) -> Result<String, Fault> {
    let key = Key::new(("alternatives", kernel.to_string(), target, choices));
    if let Some(text) = cache.and_then(|cache| cache.load(key)) {
        return Ok(fingerprint(String::from_utf8_lossy(&text)));
    }
    let options = Options { choices: choices.clone(), ..Options::default() };
    let offered = alternatives(kernel, target, &options)?;
    let text: String = offered.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
    if let Some(cache) = cache {
        cache.offer(key, text.as_bytes());
    }
    Ok(fingerprint(text))
}
