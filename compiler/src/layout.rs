//! Links an object file into one position-independent run of bytes.

mod aarch64;

use std::collections::HashMap;

use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationKind,
    RelocationTarget, SectionIndex, SectionKind,
};
use tensor_kernel_abi::CODE_ALIGNMENT;

use crate::Fault;

impl From<object::Error> for Fault {
    fn from(error: object::Error) -> Self {
        Fault::new(format_args!("unreadable object file: {error}"))
    }
}

/// Lays out code, then constants, and resolves the references between them. `entry` must be the
/// object's first function.
pub(crate) fn link(object: &[u8], entry: &str) -> Result<Vec<u8>, Fault> {
    let file = object::File::parse(object)?;
    let mut sections = Vec::new();
    for kind in [SectionKind::Text, SectionKind::ReadOnlyData] {
        let wanted = |section: &object::Section| section.name() != Ok(".eh_frame");
        sections.extend(file.sections().filter(|s| s.kind() == kind && wanted(s)));
    }

    let mut bytes = Vec::new();
    let mut starts: HashMap<SectionIndex, usize> = HashMap::new();
    for section in &sections {
        let alignment = (section.align() as usize).clamp(1, CODE_ALIGNMENT);
        bytes.resize(bytes.len().next_multiple_of(alignment), 0);
        starts.insert(section.index(), bytes.len());
        bytes.extend_from_slice(section.data()?);
    }
    let position = |symbol: object::Symbol| {
        let start = symbol.section_index().and_then(|index| starts.get(&index));
        let name = symbol.name()?;
        let start = start.ok_or_else(|| Fault::new(format_args!("`{name}` is undefined")))?;
        Ok::<_, Fault>(*start as i64 + symbol.address() as i64)
    };
    if file.symbol_by_name(entry).map(position).transpose()? != Some(0) {
        return Err(Fault::new("the entry point does not come first"));
    }

    for section in &sections {
        for (offset, relocation) in section.relocations() {
            let refusal = || Fault::new(format_args!("cannot relocate {relocation:?}"));
            let RelocationTarget::Symbol(symbol) = relocation.target() else {
                return Err(refusal());
            };
            let place = starts[&section.index()] + offset as usize;
            let target = position(file.symbol_by_index(symbol)?)? + relocation.addend();
            match (relocation.kind(), relocation.size(), relocation.flags()) {
                (RelocationKind::Relative | RelocationKind::PltRelative, 32, _) => {
                    let distance = i32::try_from(target - place as i64).map_err(Fault::new)?;
                    bytes[place..place + 4].copy_from_slice(&distance.to_le_bytes());
                }
                (_, _, RelocationFlags::Elf { r_type })
                    if file.architecture() == Architecture::Aarch64
                        && aarch64::relocate(&mut bytes, r_type, place, target)? => {}
                _ => return Err(refusal()),
            }
        }
    }
    Ok(bytes)
}
