//! The memory of a simulated GPU, which notices accesses out of bounds, and races.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{DType, Scalar};

/// An address is the number of an allocation, then this many bits of offset.
const OFFSET_BITS: u32 = 36;
/// Fills new memory. As a float it is NaN, which spreads.
const POISON: u8 = 0xff;

/// Who made an access, and when. `None` stands for several.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accessor {
    pub block: Option<u64>,
    pub warp: Option<usize>,
    pub thread: Option<usize>,
    /// How many barriers the block has passed, and how many exchanges the warp.
    pub barriers: usize,
    pub exchanges: usize,
}

impl Accessor {
    /// An exchange orders a read before a write, since it cannot pass on what is not yet loaded.
    fn precedes(self, later: Accessor, is_read: bool) -> bool {
        let is_exchanged = is_read && self.warp == later.warp && self.exchanges < later.exchanges;
        self.block == later.block
            && (self.thread == later.thread || self.barriers < later.barriers || is_exchanged)
    }

    fn and(self, later: Accessor) -> Accessor {
        if self.precedes(later, true) {
            return later;
        }
        Accessor {
            block: later.block.filter(|_| self.block == later.block),
            warp: later.warp.filter(|_| self.warp == later.warp),
            thread: None,
            ..later
        }
    }
}

#[derive(Default)]
struct History {
    writer: Option<Accessor>,
    readers: Option<Accessor>,
}

#[derive(Default)]
pub struct Memory {
    allocations: Vec<Option<Vec<u8>>>,
    /// What has happened to each element during this launch.
    histories: FxHashMap<u64, History>,
}

impl Memory {
    pub fn allocate(&mut self, bytes: usize) -> u64 {
        self.holding(vec![POISON; bytes])
    }

    pub fn holding(&mut self, bytes: Vec<u8>) -> u64 {
        self.allocations.push(Some(bytes));
        (self.allocations.len() as u64) << OFFSET_BITS
    }

    pub fn free(&mut self, address: u64) {
        let freed = self.allocations[(address >> OFFSET_BITS) as usize - 1].take();
        assert!(freed.is_some(), "{address:#x} is freed twice");
    }

    pub fn bytes(&mut self, address: u64, length: usize) -> Result<&mut [u8], String> {
        let (number, start) = (address >> OFFSET_BITS, (address % (1 << OFFSET_BITS)) as usize);
        let allocation = self.allocations.get_mut((number as usize).wrapping_sub(1));
        let bytes = allocation.and_then(|bytes| bytes.as_mut()?.get_mut(start..start + length));
        bytes.ok_or_else(|| format!("{length} bytes at {address:#x} are not allocated"))
    }

    pub fn begin_launch(&mut self) {
        self.histories.clear();
    }

    /// Reads an element. With no accessor the read is atomic, and cannot race.
    pub fn load(
        &mut self,
        address: u64,
        dtype: DType,
        by: Option<Accessor>,
    ) -> Result<Scalar, String> {
        if let Some(reader) = by {
            let history = self.histories.entry(address).or_default();
            if let Some(writer) = history.writer.filter(|writer| !writer.precedes(reader, false)) {
                return Err(format!("{reader:?} reads {address:#x}, which {writer:?} writes"));
            }
            history.readers = Some(history.readers.map_or(reader, |earlier| earlier.and(reader)));
        }
        let mut word = [0; 8];
        word[..dtype.bytes()].copy_from_slice(self.element(address, dtype)?);
        Ok(Scalar::from_bits(dtype, u64::from_le_bytes(word)))
    }

    pub fn store(
        &mut self,
        address: u64,
        value: Scalar,
        by: Option<Accessor>,
    ) -> Result<(), String> {
        if let Some(writer) = by {
            let history = self.histories.entry(address).or_default();
            for (other, is_read) in [(history.writer, false), (history.readers, true)] {
                if let Some(other) = other.filter(|other| !other.precedes(writer, is_read)) {
                    return Err(format!("{writer:?} writes {address:#x}, which {other:?} uses"));
                }
            }
            *history = History { writer: Some(writer), readers: None };
        }
        let element = self.element(address, value.dtype())?;
        element.copy_from_slice(&value.bits().to_le_bytes()[..value.dtype().bytes()]);
        Ok(())
    }

    fn element(&mut self, address: u64, dtype: DType) -> Result<&mut [u8], String> {
        if !address.is_multiple_of(dtype.bytes() as u64) {
            return Err(format!("{address:#x} is not aligned for {dtype}"));
        }
        self.bytes(address, dtype.bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn thread(block: u64, thread: usize, barriers: usize) -> Option<Accessor> {
        let (block, warp, thread) = (Some(block), Some(thread / 32), Some(thread));
        Some(Accessor { block, warp, thread, barriers, exchanges: 0 })
    }

    #[test]
    fn only_a_barrier_in_one_block_orders_a_write_and_a_read() {
        let mut memory = Memory::default();
        let address = memory.allocate(8);
        memory.store(address, 7_i64.into(), thread(0, 0, 0)).unwrap();
        assert!(memory.load(address, DType::I64, thread(0, 1, 0)).is_err());
        assert!(memory.load(address, DType::I64, thread(1, 0, 1)).is_err());
        assert_eq!(memory.load(address, DType::I64, thread(0, 1, 1)), Ok(7_i64.into()));
        assert!(memory.store(address, 8_i64.into(), thread(0, 0, 1)).is_err());
        assert!(memory.load(address + 8, DType::U8, None).is_err());
    }
}
