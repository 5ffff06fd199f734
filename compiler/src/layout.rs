//! Links an object file into one position-independent run of bytes.

use std::collections::HashMap;

use object::{
    Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, SectionIndex,
    SectionKind,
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
            let (
                RelocationKind::Relative | RelocationKind::PltRelative,
                32,
                RelocationTarget::Symbol(symbol),
            ) = (relocation.kind(), relocation.size(), relocation.target())
            else {
                let name = match relocation.target() {
                    RelocationTarget::Symbol(symbol) => file.symbol_by_index(symbol)?.name()?,
                    _ => "",
                };
                return Err(Fault::new(format_args!("cannot relocate `{name}`: {relocation:?}")));
            };
            let place = starts[&section.index()] + offset as usize;
            let target = position(file.symbol_by_index(symbol)?)? + relocation.addend();
            let distance = i32::try_from(target - place as i64).map_err(Fault::new)?;
            bytes[place..place + 4].copy_from_slice(&distance.to_le_bytes());
        }
    }
    Ok(bytes)
}
