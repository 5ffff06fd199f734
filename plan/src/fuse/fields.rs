//! A grid with a few values in each cell, such as `f32[9, H, W]` or `f32[H, W, 2]`, becomes that many
//! grids for as long as a time loop changes it. Each nest over it then does whole cells, so work that
//! their values share is done once, tables of offsets become constants, and the loop can be a sweep.

mod suitable;

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Index, Inst, Loop, Nest, Op, Region, Update, Value};

pub use self::suitable::loops_with_fields;
use self::suitable::{Axes, is_counted_out};
use super::rewrite::{Goal, Rewriter};

/// The most values in a cell. A three-dimensional lattice has up to 27.
pub const MOST_FIELDS: i64 = 32;
/// How many values a kernel may gain.
const MOST_NEW_VALUES: usize = 20_000;

#[derive(Default)]
pub struct Fields {
    /// The new tensors that stand for an old one, in row-major order of its short axes.
    of: FxHashMap<Value, Vec<Value>>,
    /// Whether a loop is being split.
    pub is_open: bool,
    /// Whether some access chooses its field at run time. The new kernel is then wrong, and is dropped.
    pub has_failed: bool,
}

impl<'k> Rewriter<'k> {
    /// Rebuilds `inst` if it has to do with fields, and says whether it did.
    pub fn with_fields(&mut self, inst: &'k Inst) -> bool {
        let Goal::Split(loops) = self.goal else { return false };
        let parts = match &inst.op {
            Op::Loop(repeat)
                if !self.fields.is_open && loops.contains(&repeat.region.params[0]) =>
            {
                self.fields.is_open = true;
                let parts = self.split_loop(repeat);
                self.fields.is_open = false;
                for ((&result, &initial), parts) in
                    inst.results.iter().zip(&repeat.initial).zip(parts)
                {
                    let whole = self.joined(initial, &parts);
                    self.bind(&[result], &[whole]);
                }
                return true;
            }
            _ if !self.fields.is_open => return false,
            Op::Loop(repeat) if is_counted_out(repeat) => self.written_out(repeat),
            // The usual rewrites of loops and branches look at the tensors that these read.
            Op::Loop(repeat) => self.split_loop(repeat),
            Op::If { condition, then, otherwise } => {
                self.split_branch(self.value(*condition), [then, otherwise], &inst.results)
            }
            Op::Build(nest) if suitable::can_split(self.old, inst, nest) => {
                self.split_build(nest, &inst.results)
            }
            Op::Update(update) if self.axes(update.target).has_fields() => {
                vec![self.split_update(update)]
            }
            _ => return false,
        };
        if !matches!(inst.op, Op::Loop(_) | Op::Update(_)) {
            for (&result, parts) in inst.results.iter().zip(&parts) {
                let shape = self.axes(result).part_of(&self.ty(result).shape);
                parts.iter().for_each(|&part| self.new.restate_shape(part, shape.clone()));
            }
        }
        self.bind_parts(&inst.results, parts);
        true
    }

    /// An element of `tensor`, if that has been split.
    pub fn read_field(&mut self, tensor: Value, indices: &[Index]) -> Option<Value> {
        self.fields.of.contains_key(&tensor).then_some(())?;
        let (field, rest) = self.locate(tensor, indices);
        Some(self.new.read(self.fields.of[&tensor][field], rest))
    }

    fn axes(&self, old: Value) -> Axes {
        Axes::of(&self.old.ty(old).shape)
    }

    /// Which field of `tensor` holds an element, and where.
    fn locate(&mut self, tensor: Value, indices: &[Index]) -> (usize, Vec<Index>) {
        let axes = self.axes(tensor);
        let field = axes.field_at(indices);
        self.fields.has_failed |= field.is_none();
        (field.unwrap_or(0), axes.long(indices))
    }

    /// The fields of a value, or else that alone.
    fn parts(&mut self, old: Value) -> Vec<Value> {
        if let Some(parts) = self.fields.of.get(&old) {
            return parts.clone();
        }
        let (axes, whole) = (self.axes(old), self.value(old));
        if !axes.has_fields() {
            return vec![whole];
        }
        let Nest { extents, region } =
            self.nest(axes.long(&self.ty(old).shape), |rewriter, cell| {
                axes.points(cell).map(|point| rewriter.new.read(whole, point)).collect()
            });
        self.new.build(extents, region)
    }

    /// The tensor `old`, with `parts` written over it.
    fn joined(&mut self, old: Value, parts: &[Value]) -> Value {
        let axes = self.axes(old);
        if !axes.has_fields() {
            return parts[0];
        }
        parts.iter().enumerate().fold(self.value(old), |target, (field, &part)| {
            let nest = self.nest(axes.long(&self.ty(old).shape), |rewriter, cell| {
                let element = rewriter.new.read(part, cell.to_vec());
                rewriter.write_at(&axes.point(field, cell), element)
            });
            self.new.update(Update { target, nest, combine: None, distinct: true })
        })
    }

    /// What an update yields.
    fn write_at(&mut self, point: &[Index], element: Value) -> Vec<Value> {
        point.iter().map(|index| self.new.index(index)).chain([element]).collect()
    }

    fn bind_parts(&mut self, old: &[Value], parts: Vec<Vec<Value>>) {
        for (&old, parts) in old.iter().zip(parts) {
            if self.axes(old).has_fields() {
                self.fields.of.insert(old, parts);
            } else {
                self.bind(&[old], &parts);
            }
        }
    }

    /// Cuts `flat` into the parts of each of `old`.
    fn regroup(&self, old: &[Value], flat: Vec<Value>) -> Vec<Vec<Value>> {
        let mut flat = flat.into_iter();
        old.iter().map(|&old| flat.by_ref().take(self.axes(old).part_count()).collect()).collect()
    }

    fn all_parts(&mut self, old: &[Value]) -> Vec<Vec<Value>> {
        old.iter().map(|&value| self.parts(value)).collect()
    }

    fn splice_parts(&mut self, region: &'k Region) -> Vec<Vec<Value>> {
        region.body.iter().for_each(|inst| self.inst(inst));
        self.all_parts(&region.results)
    }

    fn step(
        &mut self,
        repeat: &'k Loop,
        counter: Index,
        carried: Vec<Vec<Value>>,
    ) -> Vec<Vec<Value>> {
        self.bind_point(&repeat.region.params[..1], &[counter]);
        self.bind_parts(&repeat.region.params[1..], carried);
        self.splice_parts(&repeat.region)
    }

    fn split_loop(&mut self, repeat: &'k Loop) -> Vec<Vec<Value>> {
        let extent = repeat.extent.as_ref().map(|extent| self.index(extent));
        let initial = self.all_parts(&repeat.initial).concat();
        let last =
            self.new_loop(extent, initial, repeat.exits, false, |rewriter, counter, flat| {
                let carried = rewriter.regroup(&repeat.initial, flat);
                rewriter.step(repeat, counter, carried).concat()
            });
        self.regroup(&repeat.initial, last)
    }

    fn split_branch(
        &mut self,
        condition: Value,
        sides: [&'k Region; 2],
        results: &[Value],
    ) -> Vec<Vec<Value>> {
        if let Some(truth) = self.new.truth(condition) {
            return self.splice_parts(sides[usize::from(!truth)]);
        }
        let [then, otherwise] = [(sides[0], true), (sides[1], false)].map(|(side, truth)| {
            self.new.open_branch(condition, truth);
            self.fill(|rewriter| rewriter.splice_parts(side).concat())
        });
        let flat = self.new.branch(condition, then, otherwise);
        self.regroup(results, flat)
    }

    /// Whether copies of regions may go on being made.
    fn has_room(&mut self) -> bool {
        self.fields.has_failed |= self.new.value_count() > self.old.types.len() + MOST_NEW_VALUES;
        !self.fields.has_failed
    }

    fn written_out(&mut self, repeat: &'k Loop) -> Vec<Vec<Value>> {
        let count = repeat.extent.as_ref().and_then(Index::as_constant).unwrap_or(0);
        let initial = self.all_parts(&repeat.initial);
        (0..count).fold(initial, |carried, counter| match self.has_room() {
            true => self.step(repeat, counter.into(), carried),
            false => carried,
        })
    }

    fn split_build(&mut self, nest: &'k Nest, results: &[Value]) -> Vec<Vec<Value>> {
        let axes = Axes::of(&nest.extents);
        let by_result = |rewriter: &mut Self, cell: &[Index]| {
            let (mut parts, mut yielded) = (vec![Vec::new(); results.len()], Vec::new());
            for point in axes.points(cell) {
                if rewriter.has_room() || yielded.is_empty() {
                    rewriter.bind_point(&nest.region.params, &point);
                    yielded = rewriter.splice_parts(&nest.region);
                }
                for (parts, values) in parts.iter_mut().zip(&yielded) {
                    if cell.is_empty() {
                        parts.extend(values);
                    } else {
                        let own = Axes::of(&rewriter.new.ty(values[0]).shape);
                        parts.extend(own.points(&[]).map(|at| rewriter.new.read(values[0], at)));
                    }
                }
            }
            parts
        };
        let cells = axes.long(&self.indices(&nest.extents));
        if cells.is_empty() {
            return by_result(self, &[]);
        }
        let Nest { extents, region } =
            self.nest(cells, |rewriter, cell| by_result(rewriter, cell).concat());
        let flat = self.new.build(extents, region);
        self.regroup(results, flat)
    }

    /// All that is written is computed first, since each field may read the others.
    fn split_update(&mut self, update: &'k Update) -> Vec<Value> {
        let (nest, mut parts) = (&update.nest, self.parts(update.target));
        let (axes, target_axes) = (Axes::of(&nest.extents), self.axes(update.target));
        let cells = axes.long(&self.indices(&nest.extents));
        let mut fields = Vec::new();
        let mut compute = |rewriter: &mut Self, cell: &[Index]| -> Vec<Value> {
            let elements = axes.points(cell).map(|point| {
                let (place, element) = rewriter.written_at(nest, &point);
                fields.push(rewriter.locate(update.target, &place).0);
                element
            });
            elements.collect()
        };
        let staged = if cells.is_empty() {
            compute(self, &[])
        } else {
            let Nest { extents, region } = self.nest(cells.clone(), compute);
            self.new.build(extents, region)
        };
        let read = |rewriter: &mut Self, tensors: &[Value], cell: &[Index]| -> Vec<Value> {
            tensors.iter().map(|&tensor| rewriter.new.read(tensor, cell.to_vec())).collect()
        };
        let writes_all = update.combine.is_none() && axes == target_axes && parts.len() > 1;
        if let Some(corner) = self.corner(update).filter(|_| writes_all) {
            let shape = axes.long(&self.ty(update.target).shape);
            return self.framed(shape, &axes.long(&corner), &cells, |rewriter, cell, within| {
                read(
                    rewriter,
                    if within.is_some() { &staged } else { &parts },
                    within.unwrap_or(cell),
                )
            });
        }
        for (number, field) in fields.into_iter().enumerate() {
            let nest = self.nest(cells.clone(), |rewriter, cell| {
                let (place, _) = rewriter.written_at(nest, &axes.point(number, cell));
                let element = rewriter.new.read(staged[number], cell.to_vec());
                rewriter.write_at(&target_axes.long(&place), element)
            });
            parts[field] = self.new.update(Update { target: parts[field], nest, ..*update });
        }
        parts
    }

    /// Where one point of an update writes, and what.
    fn written_at(&mut self, nest: &'k Nest, point: &[Index]) -> (Vec<Index>, Value) {
        let mut yielded = self.splice_at(nest, point);
        let element = yielded.pop().expect("an update yields its element");
        (yielded.iter().map(|&index| self.new.index_of(index)).collect(), element)
    }
}
