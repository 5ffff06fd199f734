//! Tiles whose lanes hold all the elements of a small matrix. Operands are loaded whole, and shuffled.

use tensor_kernel_kir::{Index, Value};

use super::Emitter;
use super::buffers::{Buffer, dense_strides};
use super::stage::{Sink, Stage};
use super::wide::Wide;
use crate::layout;
use crate::loops::{DType, Pure, Type, Var};
use crate::query::{literal_count, literal_point};
use crate::schedule::Tile;

/// The counters that the lanes run through, and their values in each lane of each copy.
#[derive(Clone)]
pub struct Record {
    counters: Vec<Value>,
    points: Vec<Vec<Index>>,
}

impl Emitter<'_> {
    /// Computes all the points of a stage's last `axes`.
    pub fn whole_record(&mut self, stage: &Stage, axes: usize, tile: Tile) {
        let (Sink::Store(buffers), region) = (&stage.sink, &stage.nest.region) else {
            unreachable!("only a `Build` goes by records")
        };
        let first = region.params.len() - axes;
        let (counters, extents) = (region.params[first..].to_vec(), &stage.nest.extents[first..]);
        let count = literal_count(extents).expect("a record has literal sizes");
        let points: Vec<_> =
            (0..tile.size()).map(|lane| literal_point(extents, lane.min(count - 1))).collect();
        let (element, zero) = (self.fresh_value(), self.code.int(0));
        let limit = (count < tile.size()).then(|| self.code.int(count));
        self.in_tile(element, tile, zero, limit, |emitter| {
            for (axis, &counter) in counters.iter().enumerate() {
                let vector = |points: &[Vec<Index>]| {
                    emitter.code.pure(Pure::Const(
                        points.iter().map(|point| point[axis].constant_term().into()).collect(),
                    ))
                };
                let parts = points.chunks(tile.lanes).map(vector).collect();
                emitter.scalars.insert(counter, Wide { axes: emitter.vector_bit(), parts });
            }
            emitter.record = Some(Record { counters, points });
            let (values, point) = (emitter.scalar_region(region), stage.point());
            emitter.record = None;
            for (value, buffer) in values.iter().zip(buffers) {
                let record = buffer.at(&point[..first]);
                match record.strides == dense_strides(extents) {
                    true => emitter.store(
                        &Buffer { strides: vec![1.into()], ..record },
                        &[element.into()],
                        value,
                    ),
                    false => emitter.store(buffer, &point, value),
                }
            }
        });
    }

    /// The elements of a read, if each lane takes a known one from the same record.
    pub fn load_from_record(&mut self, tensor: Value, indices: &[Index]) -> Option<Wide> {
        let (Record { counters, points }, shape) =
            (self.record.clone()?, &self.kernel.ty(tensor).shape);
        let first = shape.len() - layout::record_axes(shape);
        let record = self.buffers[&tensor].at(&indices[..first]);
        let within = Buffer { offset: Index::ZERO, ..record.clone() }.at(&indices[first..]).offset;
        let size = literal_count(&shape[first..])? as usize;
        let is_dense =
            record.strides == dense_strides(&shape[first..]) && record.dtype != DType::Bool;
        if !is_dense || size < 2 || !counters.iter().any(|&counter| within.mentions(counter)) {
            return None;
        }
        let mut place = |point: &Vec<Index>| {
            let place = within.substitute(&mut |value| {
                Some(point[counters.iter().position(|&own| own == value)?].clone())
            });
            let place = self.index(&place);
            usize::try_from(self.code.as_int(place.parts[0]).filter(|_| place.axes == 0)?)
                .ok()
                .filter(|&place| place < size)
        };
        let places: Vec<usize> = points.iter().map(&mut place).collect::<Option<_>>()?;
        let (lanes, address) =
            (self.vector_axis()?.lanes, self.rows_at(&record, &[], &Index::ZERO).address);
        let width = lanes.min(1 << size.ilog2());
        let vectors: Vec<(usize, Var)> = (0..size.div_ceil(width))
            .map(|number| {
                let start = (number * width).min(size - width);
                let at = self.code.offset(address, start as i64, record.dtype.bytes());
                let loaded = self.code.load(at, Type::Data { dtype: record.dtype, lanes: width });
                (
                    start,
                    self.code.pure(Pure::Shuffle(
                        loaded,
                        loaded,
                        (0..lanes).map(|lane| lane % width).collect(),
                    )),
                )
            })
            .collect();
        let pick = |places: &[usize]| {
            let needed = vectors
                .iter()
                .enumerate()
                .filter(|(number, _)| places.iter().any(|place| place / width == *number));
            needed.fold(vectors[0].1, |picked, (number, &(start, vector))| {
                let source = |(lane, &place): (usize, &usize)| {
                    if place / width == number { lanes + place - start } else { lane }
                };
                self.code.pure(Pure::Shuffle(
                    picked,
                    vector,
                    places.iter().enumerate().map(source).collect(),
                ))
            })
        };
        let parts = places.chunks(lanes).map(pick).collect();
        Some(Wide { axes: self.vector_bit(), parts })
    }
}
