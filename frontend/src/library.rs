//! The built-in library. Its files are only skimmed for names; an item is parsed when first used.

use std::sync::{LazyLock, OnceLock};

use rustc_hash::FxHashMap;

use crate::source::SourceId;
use crate::syntax::ast::{ExprKind, Function, Item};
use crate::syntax::{lex::lex_from, parse::parse};

const FILES: [&str; 16] = [
    include_str!("../library/intrinsics.tk"),
    include_str!("../library/elementwise.tk"),
    include_str!("../library/networks.tk"),
    include_str!("../library/ordering.tk"),
    include_str!("../library/products.tk"),
    include_str!("../library/shape.tk"),
    include_str!("../library/statistics.tk"),
    include_str!("../library/math/activation.tk"),
    include_str!("../library/math/exponential.tk"),
    include_str!("../library/math/fitted.tk"),
    include_str!("../library/math/float.tk"),
    include_str!("../library/math/gaussian.tk"),
    include_str!("../library/math/logarithm.tk"),
    include_str!("../library/math/power.tk"),
    include_str!("../library/math/random.tk"),
    include_str!("../library/math/trigonometric.tk"),
];

/// One item of the library.
pub(crate) struct Entry {
    source: SourceId,
    /// Its file, up to the item's end.
    text: &'static str,
    start: usize,
    public: bool,
    item: OnceLock<Item>,
    operations: OnceLock<usize>,
}

impl Entry {
    pub fn item(&self) -> &Item {
        self.item.get_or_init(|| {
            let tokens = lex_from(self.source, self.text, self.start).expect("the library lexes");
            let mut errors = Vec::new();
            let item = parse(&tokens, &mut errors).pop().filter(|_| errors.is_empty());
            item.unwrap_or_else(|| panic!("the library does not parse: {errors:?}"))
        })
    }
}

static INDEX: LazyLock<FxHashMap<&str, Vec<Entry>>> = LazyLock::new(|| {
    let mut index = FxHashMap::<_, Vec<_>>::default();
    for (number, text) in FILES.into_iter().enumerate() {
        let heads = heads(text);
        let ends = heads.iter().skip(1).map(|head| head.start).chain([text.len()]);
        for (&Head { name, start, public }, end) in heads.iter().zip(ends) {
            let source = SourceId::Library(number as u32);
            let entry = Entry {
                source,
                text: &text[..end],
                start,
                public,
                item: OnceLock::new(),
                operations: OnceLock::new(),
            };
            index.entry(name).or_default().push(entry);
        }
    }
    index
});

struct Head {
    name: &'static str,
    start: usize,
    public: bool,
}

/// Finds the items of a file, each of which starts in the first column.
fn heads(text: &'static str) -> Vec<Head> {
    let (mut heads, mut offset, mut attribute) = (Vec::new(), 0, None);
    for line in text.split_inclusive('\n') {
        if line.starts_with('#') {
            attribute.get_or_insert(offset);
        } else if line.starts_with(char::is_alphabetic) {
            let mut words = line.split([' ', '(', '<', ':']);
            let name = words.find(|word| !matches!(*word, "pub" | "extern" | "fn" | "const"));
            let (start, public) = (attribute.take().unwrap_or(offset), line.starts_with("pub "));
            heads.extend(name.map(|name| Head { name, start, public }));
        }
        offset += line.len();
    }
    heads
}

/// The overloads of `name`. Private ones are seen only from inside the library.
pub(crate) fn lookup(name: &str, from_inside: bool) -> &'static [Entry] {
    let entries = INDEX.get(name).filter(|entries| from_inside || entries[0].public);
    entries.map_or(&[], Vec::as_slice)
}

/// Roughly how many operations a call of `name` is inlined to.
pub(crate) fn operations(name: &str, from_inside: bool) -> usize {
    let Some(entry) = lookup(name, from_inside).first() else {
        return 0;
    };
    *entry.operations.get_or_init(|| {
        let mut total = 0;
        if let Item::Function(Function { body: Some(body), .. }) = entry.item() {
            body.walk(&mut |expr| {
                total += expr.own_operations();
                if let ExprKind::Call(path, _) = &expr.kind {
                    total += operations(&path.name.text, true);
                }
            });
        }
        total
    })
}

/// The name of each function that programs can call.
pub fn public_names<'a>() -> impl Iterator<Item = &'a str> {
    INDEX.iter().filter(|(_, entries)| entries[0].public).map(|(name, _)| *name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_parses_under_the_name_it_was_found_by() {
        for (name, entries) in INDEX.iter() {
            for entry in entries {
                assert!(operations(name, true) < 2000);
                assert_eq!(entry.item().name().map(|name| &*name.text), Some(*name));
            }
        }
    }
}
