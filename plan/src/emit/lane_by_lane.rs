//! Accesses whose lanes lie far apart. Where each lane's address takes only scalar work, plain loads and
//! stores are quicker than the instructions that gather and scatter.

use tensor_kernel_kir::{Index, Value};

use super::Emitter;
use super::access::Lanes;
use super::buffers::Buffer;
use super::wide::Wide;
use crate::cost::LARGEST_CACHED_TABLE;
use crate::loops::{Compare, DType, Pure, Type, Var};

impl Emitter<'_> {
    /// The lanes of the vector axis, if all of them run.
    pub fn unmasked_lanes(&self) -> Option<usize> {
        let axis = self.vector_axis().filter(|axis| axis.tail.is_none())?;
        (self.mask.is_none() && self.target.vector_bytes() > 0).then_some(axis.lanes)
    }

    fn lane_address(&mut self, [first, stride]: [Var; 2], lane: usize, dtype: DType) -> Var {
        let count = self.code.mul(stride, lane as i64);
        self.code.offset(first, count, dtype.bytes())
    }

    fn load_lanes(
        &mut self,
        dtype: DType,
        lanes: usize,
        mut address: impl FnMut(&mut Self, usize) -> Var,
    ) -> Var {
        let blank = self.code.pure(Pure::Undefined(Type::Data { dtype, lanes }));
        (0..lanes).fold(blank, |vector, lane| {
            let (address, lane) = (address(self, lane), self.code.int(lane as i64));
            let element = self.code.load(address, Type::scalar(dtype));
            self.code.pure(Pure::Insert(vector, lane, element))
        })
    }

    /// `place` has the address of the first lane, and the stride.
    pub fn load_apart(&mut self, place: [Var; 2], dtype: DType, lanes: usize) -> Var {
        self.load_lanes(dtype, lanes, |emitter, lane| emitter.lane_address(place, lane, dtype))
    }

    pub fn store_apart(&mut self, place: [Var; 2], vector: Var) {
        for lane in 0..self.code.lanes(vector) {
            let address = self.lane_address(place, lane, self.code.dtype(vector));
            let element = self.code.lane(vector, lane as i64);
            self.code.store(address, element);
        }
    }

    /// The elements of `table` that keys name, if those keys can be loaded again one by one.
    pub fn load_by_keys(
        &mut self,
        table: Value,
        buffer: &Buffer,
        indices: &[Index],
    ) -> Option<Wide> {
        let (lanes, bit) = (self.unmasked_lanes()?, self.vector_bit());
        let (offset, mut key) = (buffer.at(indices).offset, None::<Value>);
        offset.for_each_value(&mut |value| {
            let is_key = self.scalars[&value].axes & bit != 0 && self.keys.contains_key(&value);
            key = key.or(is_key.then_some(value));
        });
        let ((step, rest), (keys, place)) = (offset.linear_in(key?)?, self.keys[&key?]);
        let (step, keys) = (self.index(&step), self.buffers.get(&keys)?.clone());
        // Loops may run as one through a panel, though not through the keys that were packed in it.
        let may_stray = !self.panels.is_empty() && !self.version.joins.is_empty();
        // A stencil's interior may have dropped what the key's own indices mention.
        if step.axes != 0
            || may_stray
            || self.version.stencil.is_some()
            || self.record.is_some()
            || buffer.dtype == DType::Bool
        {
            return None;
        }
        let rows = self.access(&Buffer { offset: rest, ..buffer.borrowed() }, &[]);
        let named = self.access(&keys, place);
        if [&rows, &named].iter().any(|access| matches!(access.lanes, Lanes::Scattered)) {
            return None;
        }
        let axis = indices.iter().position(|index| key.is_some_and(|key| index.mentions(key)))?;
        let reach = self.wholes(&self.kernel.ty(table).shape[axis..]);
        let bytes = self.work_over(&reach, buffer.dtype.bytes() as f64);
        let is_cached = self.code.compare(Compare::Le, bytes, LARGEST_CACHED_TABLE as f64);
        let look_up = |emitter: &mut Self, [row, row_stride, key, key_stride]: [Var; 4]| {
            emitter.load_lanes(buffer.dtype, lanes, |emitter, lane| {
                let key = emitter.lane_address([key, key_stride], lane, keys.dtype);
                let key = emitter.code.load(key, Type::scalar(keys.dtype));
                let key = emitter.code.cast(key, DType::I64);
                let row = emitter.lane_address([row, row_stride], lane, buffer.dtype);
                let count = emitter.code.mul(key, step.only());
                emitter.code.offset(row, count, buffer.dtype.bytes())
            })
        };
        let mut loaded = self.either(is_cached, |emitter, is_cached| {
            if !is_cached {
                return vec![emitter.load(buffer, indices)];
            }
            let (axes, parts) =
                emitter.each([&rows.address, &rows.spread, &named.address, &named.spread], look_up);
            vec![Wide { axes, parts }]
        });
        loaded.pop()
    }
}
