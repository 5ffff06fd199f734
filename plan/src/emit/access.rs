//! Loads and stores for a tile: uniform, contiguous, strided or scattered, as the index says.

use tensor_kernel_kir::{Atom, Facts, Index, IndexOp};

use super::Emitter;
use super::buffers::Buffer;
use super::streams::Streams;
use super::wide::Wide;
use crate::cost::LONGEST_SHUFFLED_STRIDE;
use crate::loops::{Compare, DType, Op, Pure, Scalar, Type, Var};

/// How far back offsets are traced to see that they are not data.
const FORMULA_DEPTH: usize = 8;

/// How far beyond a masked access to fetch.
const MASKED_BYTES_AHEAD: i64 = 2048;

/// How the lanes of an access lie in memory.
#[derive(Clone, Copy)]
pub enum Lanes {
    /// They are all the same element.
    Same,
    /// They are this many elements apart.
    Stride(i64),
    /// They are a uniform number of elements apart, which is worth comparing with each of `first..=last`.
    Likely { first: i64, last: i64 },
    /// They are a uniform number of elements apart.
    Apart,
    /// Each has an offset of its own.
    Scattered,
}

#[derive(Clone)]
pub struct Access {
    pub lanes: Lanes,
    /// The address of the first lane, or of offset zero.
    pub address: Wide,
    /// The stride, or the offsets, as `lanes` says.
    pub spread: Wide,
}

impl Emitter<'_> {
    pub fn access(&mut self, buffer: &Buffer, indices: &[Index]) -> Access {
        let terms = indices.iter().zip(&buffer.strides);
        let mut offset =
            terms.fold(buffer.offset.clone(), |sum, (index, stride)| sum + index * stride);
        if offset.atoms().any(|atom| matches!(atom.as_operation(), Some((IndexOp::Rem, ..)))) {
            offset = Facts::default().rewrite(&offset, &mut Index::from);
        }
        let (bit, whole) = (self.vector_bit(), offset.clone());
        let step = self.step_of_term(&offset);
        let offset = offset - &step;
        let varies =
            |atom: &Atom| atom.any_value(&mut |value| self.scalars[&value].axes & bit != 0);
        let varying = (offset.terms().filter(|(atoms, _)| atoms.iter().any(varies)))
            .fold(Index::ZERO, |sum, (atoms, coefficient)| sum + Index::term(atoms, coefficient));
        let axis = self.vector_axis().filter(|_| varying != Index::ZERO).cloned();
        let stride = axis.as_ref().and_then(|axis| varying.linear_in(axis.counter));
        let stride =
            stride.filter(|(stride, rest)| *rest == Index::ZERO && !stride.atoms().any(varies));
        let (lanes, first, spread) = match (axis, stride) {
            (None, _) => (Lanes::Same, self.index(&offset), self.code.int(0).into()),
            (Some(axis), Some((stride, _))) => {
                let counter =
                    self.scalars.insert(axis.counter, Wide { axes: bit, parts: axis.firsts });
                let first = self.index(&offset);
                self.scalars.extend(counter.map(|counter| (axis.counter, counter)));
                let spread = self.index(&stride);
                match stride.as_constant() {
                    Some(stride) => (Lanes::Stride(stride), first, spread),
                    None if Some(&stride) == buffer.strides.last() => {
                        (Lanes::Likely { first: 1, last: 1 }, first, spread)
                    }
                    // No instruction gathers narrow elements, and they are often the channels of an image.
                    None if buffer.dtype.bytes() < 4 => {
                        (Lanes::Likely { first: 2, last: LONGEST_SHUFFLED_STRIDE }, first, spread)
                    }
                    None => (Lanes::Apart, first, spread),
                }
            }
            (Some(_), None) => {
                (Lanes::Scattered, self.index(&(&offset - &varying)), self.index(&varying))
            }
        };
        let address = self
            .zip([&first], |code, [first]| code.offset(buffer.base, first, buffer.dtype.bytes()));
        let address = self.stepped(&address, &step, buffer.dtype);
        let address = self.marked_if_aligned(address, &whole, buffer.dtype);
        Access { lanes, address, spread }
    }

    /// The part of an offset that moves with the terms of a product. It is added last, so that all the
    /// rest leaves the loop.
    pub fn step_of_term(&self, offset: &Index) -> Index {
        let is_uniform =
            |index: &Index| !index.any_value(&mut |value| self.scalars[&value].axes != 0);
        let step = self.tile.term.and_then(|term| Some(offset.linear_in(term)?.0 * term));
        step.filter(is_uniform).unwrap_or(Index::ZERO)
    }

    pub fn stepped(&mut self, address: &Wide, step: &Index, dtype: DType) -> Wide {
        let step = self.uniform(step);
        self.zip([address], |code, [address]| code.offset(address, step, dtype.bytes()))
    }

    /// The offset of each lane from the first.
    fn offsets_by(&mut self, stride: Var) -> Var {
        let lanes = self.vector_axis().map_or(1, |axis| axis.lanes);
        match self.code.as_int(stride) {
            Some(stride) if stride.unsigned_abs() < 1 << 20 => {
                self.code.ramp(DType::I32, lanes, stride)
            }
            _ => {
                let ramp = self.code.ramp(DType::I64, lanes, 1);
                self.code.mul(ramp, stride)
            }
        }
    }

    /// The mask of an access, with `true` standing for none.
    fn mask_of(&mut self, buffer: &Buffer, access: &Access) -> Wide {
        let is_free = buffer.has_spare_lanes
            && matches!(access.lanes, Lanes::Stride(1))
            && self.mask.is_none();
        let mask =
            if is_free { None } else { self.access_mask(access.address.axes | access.spread.axes) };
        mask.unwrap_or_else(|| self.code.constant(true.into()).into())
    }

    /// Processors do not fetch ahead of masked accesses, and short rows have no others.
    fn fetch_beyond_mask(&mut self, buffer: &Buffer, access: &Access, mask: &Wide) {
        if matches!(access.lanes, Lanes::Stride(1))
            && mask.axes & self.vector_bit() != 0
            && buffer.strides.len() > 1
            && buffer.slot.is_none()
            && self.lookahead.is_none()
            && self.target.vector_bytes() > 0
        {
            for &address in &access.address.parts {
                let later = self.code.offset(address, MASKED_BYTES_AHEAD, 1);
                self.code.push(Op::Prefetch(later), &[]);
            }
        }
    }

    fn lane_mask(&mut self, mask: Var, lanes: usize) -> Option<Var> {
        (self.code.as_int(mask) != Some(1)).then(|| self.code.splat(mask, lanes))
    }

    /// A GPU has no masked accesses, but can skip a whole one.
    fn guards_whole_vectors(&self, kind: Lanes, active: Var) -> bool {
        let is_one_condition = self.code.lanes(active) == 1 && self.code.as_int(active) != Some(1);
        self.is_on_gpu() && is_one_condition && !matches!(kind, Lanes::Same)
    }

    fn reversed(&mut self, vector: Var) -> Var {
        self.code.pure(Pure::Shuffle(vector, vector, (0..self.code.lanes(vector)).rev().collect()))
    }

    /// Asks for the memory of an access, if it is contiguous.
    pub fn prefetch(&mut self, buffer: &Buffer, indices: &[Index]) {
        let access = self.access(buffer, indices);
        if let Lanes::Stride(1 | -1) | Lanes::Likely { first: 1, .. } = access.lanes
            && self.target != crate::Target::Cuda
        {
            access
                .address
                .parts
                .into_iter()
                .for_each(|address| drop(self.code.push(Op::Prefetch(address), &[])));
        }
    }

    pub fn load_plainly(&mut self, buffer: &Buffer, indices: &[Index]) -> Wide {
        if self.is_skeleton() {
            return self.fetch(buffer, indices);
        }
        let access = self.access(buffer, indices);
        let Lanes::Likely { first: 1, .. } = access.lanes else {
            return self.load_by(buffer, access);
        };
        // One test serves the whole tile.
        let is_adjacent = self.code.compare(Compare::Eq, access.spread.only(), 1);
        let load = |emitter: &mut Self, is_adjacent| {
            let lanes = if is_adjacent { Lanes::Stride(1) } else { Lanes::Apart };
            vec![emitter.load_by(buffer, Access { lanes, ..access.clone() })]
        };
        self.either(is_adjacent, load).remove(0)
    }

    fn load_by(&mut self, buffer: &Buffer, access: Access) -> Wide {
        let mask = self.mask_of(buffer, &access);
        // What a register tile loads is in cache, or is fetched by the product itself.
        if self.panels.is_empty() || self.version.band.is_some() {
            self.fetch_beyond_mask(buffer, &access, &mask);
        }
        let dtype = if buffer.dtype == DType::Bool { DType::U8 } else { buffer.dtype };
        let slack = if buffer.strides.last() == Some(&1.into()) { buffer.slack } else { [0, 0] };
        let (axes, parts) =
            self.each([&access.address, &access.spread, &mask], |emitter, operands| {
                let loaded = emitter.load_part(access.lanes, dtype, slack, operands);
                if dtype == buffer.dtype {
                    return loaded;
                }
                let zero = emitter.code.constant(Scalar::from_int(dtype, 0));
                emitter.code.compare(Compare::Ne, loaded, zero)
            });
        Wide { axes, parts }
    }

    fn load_part(
        &mut self,
        kind: Lanes,
        dtype: DType,
        slack: [i64; 2],
        [address, spread, active]: [Var; 3],
    ) -> Var {
        let lanes = self.vector_axis().map_or(1, |axis| axis.lanes);
        if self.guards_whole_vectors(kind, active) {
            let zero = self.code.pure(Pure::Const(vec![Scalar::from_int(dtype, 0); lanes]));
            return self.unless_skipped(active, &[zero.into()], |emitter| {
                let always = emitter.code.constant(true.into());
                vec![emitter.load_part(kind, dtype, slack, [address, spread, always]).into()]
            })[0]
                .only();
        }
        let (ty, mask) = (Type::Data { dtype, lanes }, self.lane_mask(active, lanes));
        let may_shuffle = mask.is_none() || self.target.masks_are_free();
        let op = match kind {
            Lanes::Same => {
                let zero = self.code.constant(Scalar::from_int(dtype, 0));
                let load = |emitter: &mut Self| {
                    vec![emitter.code.load(address, Type::scalar(dtype)).into()]
                };
                return self.unless_skipped(active, &[zero.into()], load)[0].only();
            }
            Lanes::Stride(1) => Op::Load { address, mask },
            Lanes::Stride(-1) => {
                let address = self.code.offset(address, 1 - lanes as i64, dtype.bytes());
                let mask = mask.map(|mask| self.reversed(mask));
                let backwards = self.code.push(Op::Load { address, mask }, &[ty])[0];
                return self.reversed(backwards);
            }
            Lanes::Stride(stride @ 2..=LONGEST_SHUFFLED_STRIDE) if may_shuffle => {
                return self.load_every(stride as usize, slack, address, ty, mask);
            }
            Lanes::Likely { first, last } if first <= last && may_shuffle => {
                let matches = self.code.compare(Compare::Eq, spread, first);
                return self.either_vars(matches, |emitter, matches| {
                    let kind = if matches {
                        Lanes::Stride(first)
                    } else {
                        Lanes::Likely { first: first + 1, last }
                    };
                    vec![emitter.load_part(kind, dtype, slack, [address, spread, active])]
                })[0];
            }
            // A named stride is usually long, and a gather keeps more misses in flight.
            Lanes::Stride(_) if self.unmasked_lanes().is_some() => {
                return self.load_apart([address, spread], dtype, lanes);
            }
            Lanes::Stride(_) | Lanes::Likely { .. } | Lanes::Apart => {
                Op::Gather { base: address, offsets: self.offsets_by(spread), mask }
            }
            // Offsets that come from counters alone are usually in a row, but for a few at an edge.
            Lanes::Scattered if self.code.is_formula(spread, FORMULA_DEPTH) => {
                let (first, ramp) =
                    (self.code.lane(spread, 0), self.code.ramp(DType::I64, lanes, 1));
                let in_a_row = self.code.add(first, ramp);
                let strays = self.code.compare(Compare::Ne, spread, in_a_row);
                let strays = self.code.pure(Pure::Any(strays));
                return self.either_vars(strays, |emitter, strays| {
                    let op = match strays {
                        true => Op::Gather { base: address, offsets: spread, mask },
                        false => Op::Load {
                            address: emitter.code.offset(address, first, dtype.bytes()),
                            mask,
                        },
                    };
                    emitter.code.push(op, &[ty])
                })[0];
            }
            Lanes::Scattered => Op::Gather { base: address, offsets: spread, mask },
        };
        self.code.push(op, &[ty])[0]
    }

    pub fn store(&mut self, buffer: &Buffer, indices: &[Index], value: &Wide) {
        if self.is_skeleton() {
            return self.on_one_thread(|emitter| emitter.store(buffer, indices, value));
        }
        let access = self.access(buffer, indices);
        let mask = self.mask_of(buffer, &access);
        self.fetch_beyond_mask(buffer, &access, &mask);
        let value =
            if buffer.dtype == DType::Bool { self.cast(value, DType::U8) } else { value.clone() };
        let (_, mut parts) =
            self.each([&access.address, &access.spread, &mask, &value], |_, operands| operands);
        if let Lanes::Stride(stride @ 2..=LONGEST_SHUFFLED_STRIDE) = access.lanes {
            parts = self.store_records(stride as usize, parts);
        }
        parts.into_iter().for_each(|operands| self.store_part(access.lanes, operands));
    }

    /// Weaves together the parts that between them fill `stride` adjacent places, and stores those as
    /// whole vectors. Gives back the other parts.
    fn store_records(&mut self, stride: usize, mut parts: Vec<[Var; 4]>) -> Vec<[Var; 4]> {
        let lanes = self.vector_axis().map_or(1, |axis| axis.lanes);
        let mut others = Vec::new();
        while let Some(&first @ [address, _, active, _]) = parts.first() {
            let (base, start) = self.code.split_address(address);
            let field = |field: usize| {
                parts.iter().position(|part| {
                    self.code.split_address(part[0]) == (base, start + field as i64)
                        && part[2] == active
                })
            };
            let Some(fields) = (0..stride)
                .map(field)
                .collect::<Option<Vec<usize>>>()
                .filter(|_| self.code.as_int(active) == Some(1))
            else {
                others.push(first);
                parts.remove(0);
                continue;
            };
            let values: Vec<Var> =
                fields.iter().map(|&field| self.code.splat(parts[field][3], lanes)).collect();
            for start in (0..stride).map(|vector| vector * lanes) {
                let woven = values.iter().enumerate().fold(values[0], |woven, (field, &value)| {
                    let source = |lane: usize| {
                        if (start + lane) % stride == field {
                            lanes + (start + lane) / stride
                        } else {
                            lane
                        }
                    };
                    self.code.pure(Pure::Shuffle(woven, value, (0..lanes).map(source).collect()))
                });
                let at = self.code.offset(address, start as i64, self.code.dtype(woven).bytes());
                self.code.store(at, woven);
            }
            let mut positions = 0..;
            parts.retain(|_| positions.next().is_some_and(|position| !fields.contains(&position)));
        }
        others
    }

    fn store_part(&mut self, kind: Lanes, operands: [Var; 4]) {
        let [address, spread, active, element] = operands;
        if self.guards_whole_vectors(kind, active) {
            return self.when(active, |emitter| {
                let always = emitter.code.constant(true.into());
                emitter.store_part(kind, [address, spread, always, element]);
            });
        }
        let lanes = self.vector_axis().map_or(1, |axis| axis.lanes);
        let (value, mask) = (self.code.splat(element, lanes), self.lane_mask(active, lanes));
        let op = match kind {
            // With a vector axis this is a loop of one iteration, which the first lane runs.
            Lanes::Same => {
                let value = self.code.lane(element, 0);
                return self.when(active, |emitter| emitter.code.store(address, value));
            }
            Lanes::Stride(1) if self.ends.streams == Streams::Now && mask.is_none() => {
                Op::Stream { address, value }
            }
            Lanes::Stride(1) => Op::Store { address, value, mask },
            Lanes::Stride(-1) => {
                let address =
                    self.code.offset(address, 1 - lanes as i64, self.code.dtype(value).bytes());
                Op::Store {
                    address,
                    value: self.reversed(value),
                    mask: mask.map(|mask| self.reversed(mask)),
                }
            }
            Lanes::Likely { first: 1, .. } => {
                let adjacent = self.code.compare(Compare::Eq, spread, 1);
                self.either_vars(adjacent, |emitter, adjacent| {
                    // The other side is too rare to be worth more than the shortest code.
                    let none = Lanes::Likely { first: 2, last: 1 };
                    emitter.store_part(if adjacent { Lanes::Stride(1) } else { none }, operands);
                    Vec::new()
                });
                return;
            }
            Lanes::Stride(_) | Lanes::Apart if self.unmasked_lanes().is_some() => {
                return self.store_apart([address, spread], value);
            }
            Lanes::Stride(_) | Lanes::Likely { .. } | Lanes::Apart => {
                Op::Scatter { base: address, offsets: self.offsets_by(spread), value, mask }
            }
            Lanes::Scattered => Op::Scatter { base: address, offsets: spread, value, mask },
        };
        self.code.push(op, &[]);
    }
}
