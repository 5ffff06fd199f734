//! References within AArch64 instructions.
//!
//! `adrp` needs code to lie at a fixed place within a page, and ours may lie anywhere. So pages are
//! counted from the first byte of the code, and each `adrp` becomes an `adr` of such a page.

use object::elf;

use crate::Fault;

const PAGE: i64 = 1 << 12;
const ADR: u32 = 0x1000_0000;
const BRANCH: u32 = 0x1400_0000;
const SUBTRACT: u32 = 0xd100_0000;
const SUBTRACT_PAGES: u32 = SUBTRACT | 1 << 22;

/// Makes the instruction at `place` refer to `target`. Gives false if `kind` is not known.
pub(super) fn relocate(
    bytes: &mut Vec<u8>,
    kind: elf::RelocationType,
    place: usize,
    target: i64,
) -> Result<bool, Fault> {
    let old = u32::from_le_bytes(*bytes[place..].first_chunk().expect("an instruction is there"));
    let within_page = |unit: i64| old | (((target % PAGE) / unit) as u32) << 10;
    let new = match kind {
        elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26 => old | words_between(place, target)?,
        elf::R_AARCH64_ADR_PREL_PG_HI21 => {
            load_address(bytes, place, old & 31, target - target.rem_euclid(PAGE))?
        }
        elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => within_page(1),
        elf::R_AARCH64_LDST16_ABS_LO12_NC => within_page(2),
        elf::R_AARCH64_LDST32_ABS_LO12_NC => within_page(4),
        elf::R_AARCH64_LDST64_ABS_LO12_NC => within_page(8),
        elf::R_AARCH64_LDST128_ABS_LO12_NC => within_page(16),
        _ => return Ok(false),
    };
    bytes[place..place + 4].copy_from_slice(&new.to_le_bytes());
    Ok(true)
}

/// `value` as a signed field of this many bits, if it fits.
fn field(value: i64, bits: u32) -> Option<u32> {
    let limit = 1 << (bits - 1);
    (-limit..limit).contains(&value).then_some(value as u32 & ((1 << bits) - 1))
}

/// The field of a branch.
fn words_between(place: usize, target: i64) -> Result<u32, Fault> {
    field((target - place as i64) / 4, 26).ok_or_else(|| Fault::new("the code is too long"))
}

/// An instruction for `place` that leaves the address of `target` in `register`. Past the 1 MiB that
/// `adr` reaches, it branches to a few more, which are added to the end.
fn load_address(
    bytes: &mut Vec<u8>,
    place: usize,
    register: u32,
    target: i64,
) -> Result<u32, Fault> {
    if let Some(distance) = field(target - place as i64, 21) {
        return Ok(ADR | (distance & 3) << 29 | (distance >> 2) << 5 | register);
    }
    let start = bytes.len().next_multiple_of(4);
    let subtract = |op: u32, amount: i64| op | (amount as u32) << 10 | register << 5 | register;
    let distance = start as i64 - target;
    let mut detour = vec![ADR | register, subtract(SUBTRACT, distance % PAGE)];
    let mut pages = distance / PAGE;
    while pages > 0 {
        let most = pages.min(PAGE - 1);
        detour.push(subtract(SUBTRACT_PAGES, most));
        pages -= most;
    }
    detour.push(BRANCH | words_between(start + 4 * detour.len(), place as i64 + 4)?);
    bytes.resize(start, 0);
    bytes.extend(detour.into_iter().flat_map(u32::to_le_bytes));
    Ok(BRANCH | words_between(place, start as i64)?)
}
