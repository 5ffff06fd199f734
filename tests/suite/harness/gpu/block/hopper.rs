//! Hopper's own instructions. Each takes effect at once, and [`Signals`](super::Signals) checks that
//! nothing depends on that.

use tensor_kernel_abi::{LINE_ALIGNMENT, SLAB_WIDTH, TENSOR_MAP_BYTES};
use tensor_kernel_plan::loops::gpu::{
    GROUP, GROUP_ROWS, GpuOp, GroupProduct, HopperOp, LINE_BYTES, PLACE_BYTES, Tiling, WARP,
};
use tensor_kernel_plan::loops::{DType, Scalar, Var};

use super::{Interpreter, Outcome, address};

const WARP_SIZE: usize = WARP as usize;

impl Interpreter<'_> {
    pub(super) fn hopper_op(
        &mut self,
        op: HopperOp,
        operands: &[Var],
        results: &[Var],
        threads: &[usize],
    ) -> Outcome {
        match op {
            HopperOp::Room => {
                return self.define(results[0], threads, |this, _, _| Ok(address(this.room)));
            }
            HopperOp::StartProduct(product) => {
                self.are_together(threads, GROUP as usize, GpuOp::Hopper(op))?;
                let mut groups = threads.chunks(GROUP as usize);
                return groups
                    .try_for_each(|group| self.group_product(product, operands, results, group));
            }
            HopperOp::AwaitProducts(left) => {
                self.are_together(threads, GROUP as usize, GpuOp::Hopper(op))?;
                threads
                    .iter()
                    .step_by(WARP_SIZE)
                    .for_each(|first| self.signals.await_products(first / WARP_SIZE, left));
                return self.pass(results, operands, threads);
            }
            _ => {}
        }
        threads.iter().try_for_each(|&thread| {
            let (words, warp): (Vec<u64>, _) =
                (operands.iter().map(|&var| self.bits(var, thread)).collect(), thread / WARP_SIZE);
            match op {
                HopperOp::NewSignal(arrivals) => {
                    self.signals.make(words[0], arrivals);
                    self.memory.bytes(self.room + words[0] * PLACE_BYTES as u64, 8).map(drop)
                }
                HopperOp::Arrive(bytes) => self.signals.arrive(warp, words[0], bytes),
                HopperOp::AwaitSignal => self.signals.wait(warp, words[0], words[1] as u32),
                _ => self.copy_slab(warp, &words),
            }
        })
    }

    fn copy_slab(&mut self, warp: usize, words: &[u64]) -> Outcome {
        let &[place, signal, map, along, line, start] = words else {
            panic!("a copy has six operands")
        };
        let matrix =
            self.launch.matrices[(map - self.launch.params[2]) as usize / TENSOR_MAP_BYTES];
        let (first, line_bytes) = (place * PLACE_BYTES as u64, LINE_BYTES as u64);
        let is_aligned = first.is_multiple_of(8 * line_bytes)
            && matrix.address.is_multiple_of(2 * LINE_ALIGNMENT)
            && [matrix.stride, along].iter().all(|count| count.is_multiple_of(LINE_ALIGNMENT));
        if !is_aligned || start >= matrix.starts || matrix.slab_lines > 256 {
            return Err(format!("a slab at {words:?} cannot be copied from {matrix:?}"));
        }
        self.signals.copy(warp, first..first + matrix.slab_lines * line_bytes, signal)?;
        let width = matrix.length.saturating_sub(along).min(SLAB_WIDTH) as usize;
        for own in 0..matrix.slab_lines {
            let (line, mut bytes) = (u64::from((line + own) as u32), Vec::new());
            if line < matrix.lines && width > 0 {
                let offset = start * LINE_ALIGNMENT + line * matrix.stride + along;
                bytes.extend_from_slice(self.memory.bytes(matrix.address + 2 * offset, 2 * width)?);
            }
            bytes.resize(line_bytes as usize, 0);
            self.memory
                .bytes(self.room + first + own * line_bytes, bytes.len())?
                .copy_from_slice(&bytes);
        }
        Ok(())
    }

    /// The terms of each of the first `slots` at a place, and adds the bytes where they lie to `read`.
    fn tile(
        &mut self,
        dtype: DType,
        (place, tiling): (u64, Tiling),
        slots: i64,
        read: &mut Vec<u64>,
    ) -> Outcome<Vec<Vec<f64>>> {
        let mut element = |slot: i64, term: i64| {
            let byte = place * PLACE_BYTES as u64 + tiling.offset(slot, term) as u64;
            read.extend((slot % 8 == 0 && term % 8 == 0).then_some(byte));
            Ok(self.memory.load(self.room + byte, dtype, None)?.to_float())
        };
        (0..slots).map(|slot| (0..tiling.terms).map(|term| element(slot, term)).collect()).collect()
    }

    fn group_product(
        &mut self,
        product: GroupProduct,
        operands: &[Var],
        results: &[Var],
        group: &[usize],
    ) -> Outcome {
        let GroupProduct { dtype, rows, columns, starts_from_zero } = product;
        let (inputs, sums) =
            operands.split_at(operands.len() - if starts_from_zero { 0 } else { results.len() });
        let (first, mut read) = (group[0], Vec::new());
        let place = |this: &Self, var: Var| {
            let is_shared =
                group.iter().all(|&thread| this.bits(var, thread) == this.bits(var, first));
            is_shared
                .then(|| this.bits(var, first))
                .ok_or("a group's threads name different places")
        };
        let left = match rows {
            Some(rows) => {
                self.tile(dtype, (place(self, inputs[0])?, rows), GROUP_ROWS, &mut read)?
            }
            None => {
                let element = |row: usize, term: usize| {
                    let thread = first + row / 16 * WARP_SIZE + row % 8 * 4 + term % 8 / 2;
                    let word = self.bits(inputs[term / 8 * 2 + row % 16 / 8], thread);
                    Scalar::from_bits(dtype, word >> (16 * (term % 2))).to_float()
                };
                let terms =
                    |row| (0..columns.terms as usize).map(|term| element(row, term)).collect();
                (0..GROUP_ROWS as usize).map(terms).collect()
            }
        };
        let right = self.tile(
            dtype,
            (place(self, inputs[inputs.len() - 1])?, columns),
            columns.slots,
            &mut read,
        )?;
        group
            .iter()
            .step_by(WARP_SIZE)
            .try_for_each(|own| self.signals.start_product(own / WARP_SIZE, &read))?;
        // Most of a small test's tile is padding, which would take most of the time.
        let used = |terms: &Vec<f64>| {
            terms.iter().rposition(|&term| term != 0.0).map_or(0, |last| last + 1)
        };
        let (left_used, right_used): (Vec<usize>, Vec<usize>) =
            (left.iter().map(used).collect(), right.iter().map(used).collect());
        let are_finite = left.iter().chain(&right).flatten().all(|term| term.is_finite());
        results.iter().enumerate().try_for_each(|(number, &result)| {
            self.define(result, group, |this, thread, _| {
                let (own, lane) = (thread - first, thread % WARP_SIZE);
                let row = own / WARP_SIZE * 16 + lane / 4 + number / 2 % 2 * 8;
                let column = number / 4 * 8 + lane % 4 * 2 + number % 2;
                let count = if are_finite {
                    left_used[row].min(right_used[column])
                } else {
                    columns.terms as usize
                };
                let added: f64 =
                    left[row][..count].iter().zip(&right[column]).map(|(a, b)| a * b).sum();
                let old = sums.get(number).map_or(0.0, |&sum| this.get(sum, thread, 0).to_float());
                Ok(Scalar::from_float(DType::F32, old + added))
            })
        })
    }
}
