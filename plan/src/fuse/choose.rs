//! Chooses which tensors are computed where they are read.
//!
//! It walks from results to inputs. A tensor's reads are followed through the readers that are
//! themselves inlined, so that each choice sees the loops in which the work would really be done.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Index, IndexOp, Inst, Kernel, Nest, Op, Region, Value};

use super::siblings::product_in;
use super::stencils;
use super::survey::{CHEAP, Survey};
use crate::cost;
use crate::layout::LARGEST_RECORD;
use crate::schedule::gpu::product::narrow_factors;
use crate::{Target, interior, query};

/// A GPU does this many in the time that it takes to store an element and load it again.
const CHEAP_ON_GPU: f64 = 32.0;
/// Work of more than this many instructions should not lose its lanes to a reduction.
const COSTLY: f64 = 16.0;
/// How many inlined tensors may nest, which bounds both recursion and the size of one loop body.
const DEEPEST: usize = 96;
/// An index is followed only while it stays this simple, since a polynomial can double at each step.
const HEAVIEST_FOLLOWED: usize = 24;
/// The most places at which a view is followed.
const MOST_PLACES: usize = 1024;

/// The most places at which a padded tensor is read without being stored.
const MOST_PADDED_READS: i64 = 9;

/// The first result of each `Build` that is better not stored.
pub fn inlined_builds(kernel: &Kernel, target: Target) -> FxHashSet<Value> {
    let mut chooser = Chooser {
        kernel,
        target,
        survey: Survey::of(kernel),
        reads: FxHashMap::default(),
        choices: FxHashMap::default(),
        products: FxHashSet::default(),
    };

    chooser.region(&kernel.body, &Place::default(), &FxHashMap::default());
    chooser.choices.into_iter().filter_map(|(value, inlined)| inlined.then_some(value)).collect()
}

/// A loop around a place.
#[derive(Clone, Copy, PartialEq)]
struct Around {
    counter: Value,
    /// Its extent, if that is literal.
    count: Option<i64>,
    /// Whether its iterations could run side by side.
    is_nest: bool,
}

/// Where something is computed.
#[derive(Clone, Default, PartialEq)]
struct Place {
    /// The position of the outermost instruction there that is not control flow.
    position: Option<usize>,
    /// The enclosing loops, outermost first.
    loops: Vec<Around>,
    /// How many inlined tensors enclose it.
    depth: usize,
    /// What is computed from a value there, in instructions.
    work: f64,
    /// Whether it lies in one side of a branch inside a nest, and how many reductions enclose it.
    is_conditional: bool,
    reductions: usize,
    /// How many stored tensors it is part of.
    builds: usize,
}

struct Chooser<'k> {
    kernel: &'k Kernel,
    target: Target,
    survey: Survey,
    /// The distinct places and indices at which each tensor is read.
    reads: FxHashMap<Value, Vec<(Place, Vec<Index>)>>,
    choices: FxHashMap<Value, bool>,
    /// The positions of the nests whose registers a product already fills.
    products: FxHashSet<usize>,
}

impl Chooser<'_> {
    /// `points` has the indices that stand for the counters of the enclosing inlined tensors.
    fn region(&mut self, region: &Region, place: &Place, points: &FxHashMap<Value, Index>) {
        for inst in region.body.iter().rev() {
            let own = inst.results.first().map(|result| self.survey.positions[result]);
            match &inst.op {
                Op::Read { tensor, indices } if self.survey.builds.contains_key(tensor) => {
                    let indices = indices.iter().map(|index| {
                        let substituted =
                            index.substitute(&mut |value| points.get(&value).cloned());
                        if substituted.weight() > HEAVIEST_FOLLOWED {
                            index.clone()
                        } else {
                            substituted
                        }
                    });
                    let read = (
                        Place { position: place.position.or(own), ..place.clone() },
                        indices.collect(),
                    );
                    self.record(self.survey.builds[tensor], read);
                }
                Op::Build(nest) if self.choose(inst, nest, place) => {
                    for (reader, indices) in self.reads.remove(&inst.results[0]).unwrap_or_default()
                    {
                        let mut points = points.clone();
                        points.extend(nest.region.params.iter().copied().zip(indices));
                        self.region(
                            &nest.region,
                            &Place {
                                depth: reader.depth + 1,
                                work: reader.work + own_work(nest),
                                ..reader
                            },
                            &points,
                        );
                    }
                }
                op if !op.regions().is_empty() => {
                    let mut inner = place.clone();
                    inner.is_conditional |= matches!(op, Op::If { .. }) && place.position.is_some();
                    inner.reductions += usize::from(matches!(op, Op::Reduce { .. }));
                    inner.builds += usize::from(matches!(op, Op::Build(_) | Op::Scan { .. }));
                    if let Op::Build(nest) = op
                        && product_in(&nest.region).is_some()
                    {
                        self.products.extend(place.position.or(own));
                    }
                    if let Some(nest) = op.nest() {
                        inner.position = place.position.or(own);
                        inner.work = own_work(nest);
                        let loops = nest.region.params.iter().zip(&nest.extents);
                        inner.loops.extend(loops.map(|(&counter, extent)| Around {
                            counter,
                            count: extent.as_constant(),
                            is_nest: true,
                        }));
                    } else if let Op::Loop(repeat) = op {
                        inner.loops.push(Around {
                            counter: repeat.region.params[0],
                            count: None,
                            is_nest: false,
                        });
                    }
                    op.regions().into_iter().for_each(|region| self.region(region, &inner, points));
                }
                _ => {}
            }
        }
    }

    fn record(&mut self, tensor: Value, (place, indices): (Place, Vec<Index>)) {
        let reads = self.reads.entry(tensor).or_default();
        let same = |(other, at): &&mut (Place, Vec<Index>)| {
            (other.position, &other.loops, at) == (place.position, &place.loops, &indices)
        };
        let has_room = reads.len() <= MOST_PLACES;
        match reads.iter_mut().find(same) {
            Some((other, _)) => other.depth = other.depth.max(place.depth),
            None if has_room => reads.push((place, indices)),
            None => {}
        }
    }

    fn choose(&mut self, inst: &Inst, nest: &Nest, place: &Place) -> bool {
        let build = inst.results[0];
        if let Some(&choice) = self.choices.get(&build) {
            return choice;
        }
        let (kernel, survey) = (self.kernel, &self.survey);
        let reads = self.reads.get(&build).map_or(&[][..], Vec::as_slice);
        let possible = nest.region.results.iter().all(|&element| kernel.ty(element).is_scalar())
            && !inst.results.iter().any(|result| survey.used_whole.contains(result))
            && !query::has_effects(kernel, &inst.op)
            && reads.len() <= MOST_PLACES
            && reads.iter().all(|(reader, _)| {
                reader.depth < DEEPEST
                    && !reader.position.is_some_and(|at| survey.is_stale_at(build, at))
            });
        let viewed = query::reshaped(kernel, inst)
            .filter(|&source| self.is_better_viewed(build, source, place, reads));
        // Several results are computed together, which suits only a reader that wants them together.
        let is_whole = inst.results.len() == 1
            || cost::of_region(&nest.region) == 0.0
            || (reads.len() == 1 && !nest.region.any(&mut cost::is_long_loop));
        let choice = possible
            && viewed.is_none()
            && (self.is_shared_by_rows(nest, place, reads)
                || (is_whole && self.is_worthwhile(inst, nest, place, reads)));
        self.choices.extend(
            viewed
                .map(|source| (self.survey.builds.get(&source).copied().unwrap_or(source), false)),
        );
        self.choices.insert(build, choice);
        if choice && product_in(&nest.region).is_some() {
            let reads = self.reads.get(&build).into_iter().flatten();
            self.products.extend(reads.filter_map(|(reader, _)| reader.position));
        }
        choice
    }

    /// Whether one nest reads a tensor only down its columns. The rows of a tile then share the work.
    fn is_shared_by_rows(&self, nest: &Nest, place: &Place, reads: &[(Place, Vec<Index>)]) -> bool {
        let is_alike = |(reader, at): &(Place, Vec<Index>)| {
            let first = &reads[0].0;
            (reader.position, &reader.loops) == (first.position, &first.loops)
                && is_around_point(reader, place.loops.len(), at)
        };
        self.target.vector_bytes() > 0
            && reads.iter().all(is_alike)
            && stencils::is_read_down_columns(nest, reads.iter().map(|(_, at)| at.as_slice()))
    }

    /// Whether a reshape should share the memory of its source, which must then be stored.
    fn is_better_viewed(
        &self,
        reshape: Value,
        source: Value,
        place: &Place,
        reads: &[(Place, Vec<Index>)],
    ) -> bool {
        let (survey, is_built) = (&self.survey, self.survey.costs.contains_key(&source));
        let is_kept = survey.used_whole.contains(&reshape);
        // In a loop, storing all of it for the sake of a slice would cost the whole at each iteration.
        let covers = |(index, size): (&Index, &Index)| {
            let extent = index.as_value().and_then(|counter| survey.extents.get(&counter));
            extent.is_some_and(|extent| extent == size || survey.argument_sizes.contains(extent))
        };
        let is_swept = reads.iter().any(|(reader, at)| match place.loops.is_empty() {
            true => !reader.loops.is_empty(),
            false => at.iter().zip(&self.kernel.ty(reshape).shape).all(covers),
        });
        // A product whose rows are looked up is stored anyway, and may as well be so in their order.
        let is_product = |tensor: &Value| {
            place.loops.last().is_none_or(|own| *tensor > own.counter)
                && survey.costs.get(tensor).is_some_and(|&cost| cost > cost::TYPICAL_EXTENT)
        };
        let is_looked_up = |(reader, at): &(Place, Vec<Index>)| {
            let (key, inside) = (at[0].as_value(), reader.loops.get(place.loops.len()));
            key.zip(inside).is_some_and(|(key, first)| {
                key > first.counter && reader.loops.iter().all(|own| own.counter != key)
            })
        };
        let has_keyed_rows = is_built
            && survey.sources[&source].iter().chain([&source]).any(is_product)
            && reads.iter().any(|read| read.1.len() > 1 && is_looked_up(read));
        let is_better_inlined = is_built
            && (survey.elementwise.contains(&source)
                || (!is_kept && !survey.unfolding.contains(&source)));
        query::literal_count(&self.kernel.ty(source).shape)
            .is_none_or(|count| count > LARGEST_RECORD)
            && place.loops.iter().all(|own| is_built && !own.is_nest)
            && (has_keyed_rows || ((is_kept || is_swept) && !is_better_inlined))
    }

    /// Whether a tensor has more axes than any that it reads. Such a broadcast may be huge.
    fn expands(&self, build: Value) -> bool {
        let is_long = |size: &&Index| size.as_constant().is_none_or(|size| size > 4);
        let rank = |&tensor: &Value| self.kernel.ty(tensor).shape.iter().filter(is_long).count();
        self.survey.sources[&build].iter().all(|source| rank(source) < rank(&build))
    }

    /// Whether `reader` would lose its vectors or its tiles, were `nest` computed there.
    fn spoils_reader(&self, nest: &Nest, place: &Place, reader: &Place, at: &[Index]) -> bool {
        let (outer, product) = (place.loops.len(), product_in(&nest.region));
        // A reader with fewer loops takes only a few of the elements, such as a diagonal.
        let axes = nest.extents.iter().filter(|extent| extent.as_constant() != Some(1)).count();
        let takes_most = reader.loops.len() >= outer + axes.max(1);
        let operations = || at.iter().flat_map(Index::atoms).filter_map(|atom| atom.as_operation());
        let divides =
            operations().any(|(op, ..)| op == IndexOp::Div || (op == IndexOp::Rem && takes_most));
        let has_own_loops = reader.loops.len() > outer;
        let is_sequential = has_own_loops && reader.loops.iter().all(|own| !own.is_nest);
        if (divides && nest.region.any(&mut cost::is_long_loop))
            || (product.is_some() && gathers_rows(reader, outer, at))
            || (reader.work > COSTLY && has_own_loops && reduces_rows(nest))
            || (is_sequential && cost::of_region(&nest.region) > CHEAP)
        {
            return true;
        }
        let Some(terms) = product.filter(|_| takes_most) else { return false };
        let is_in_reduction = reader.reductions > place.reductions;
        if self.target.vector_bytes() == 0 {
            // Tensor cores take only a product that is not inside another reduction.
            return is_in_reduction
                && nest.region.body.iter().any(|inst| narrow_factors(self.kernel, inst).is_some());
        }
        // A product needs a tile of its own, with no edges inside it.
        reader.is_conditional
            || reader.builds > place.builds + 1
            || operations().next().is_some()
            || (is_in_reduction && terms.extents.len() > 1)
            || reader.position.is_some_and(|at| self.products.contains(&at))
    }

    fn is_worthwhile(
        &self,
        inst: &Inst,
        nest: &Nest,
        place: &Place,
        reads: &[(Place, Vec<Index>)],
    ) -> bool {
        let (own_cost, build) = (cost::of_region(&nest.region), inst.results[0]);
        // A mask such as `j <= i` takes longer to load than to compute.
        let is_formula = own_cost <= CHEAP && self.survey.sources[&build].is_empty();
        if own_cost == 0.0 || is_formula {
            return true;
        }
        let outer = place.loops.len();
        // Tests of the position cost nothing away from the borders.
        if interior::only_places(self.kernel, nest)
            && reads.len() as i64 <= MOST_PADDED_READS
            && reads.iter().all(|(reader, at)| is_around_point(reader, outer, at))
        {
            return true;
        }
        let repeats: Vec<f64> = reads
            .iter()
            .map(|(reader, at)| repeats(&reader.loops[outer.min(reader.loops.len())..], at))
            .collect();
        let is_long = nest.region.any(&mut cost::is_long_loop);
        if reads.iter().any(|(reader, at)| self.spoils_reader(nest, place, reader, at)) {
            return false;
        }
        let total: f64 = repeats.iter().sum();
        let cost = self.survey.costs[&build];
        match reads.len() {
            // Copies of a loop body for a few literal iterations share what they have in common.
            0 | 1 => total <= 4.0,
            _ if self.target == Target::Cuda
                && cost <= CHEAP_ON_GPU
                && total <= 2.0
                && !is_long =>
            {
                true
            }
            // Folds along different axes share no tiles, so storing it would take all of its memory.
            2 if self.expands(build)
                && !is_long
                && total <= 2.0
                && reads.iter().all(|(reader, _)| reader.reductions > place.reductions)
                && folded_axis(&reads[0]) != folded_axis(&reads[1]) =>
            {
                true
            }
            _ => cost <= CHEAP && total <= if self.expands(build) { 16.0 } else { 3.0 },
        }
    }
}

/// The axis along which the innermost loop of a reader moves.
fn folded_axis((reader, indices): &(Place, Vec<Index>)) -> Option<usize> {
    let counter = reader.loops.last()?.counter;
    indices.iter().position(|index| index.mentions(counter))
}

/// Whether each index follows one loop, in order, and the reader has no others.
fn is_around_point(reader: &Place, outer: usize, indices: &[Index]) -> bool {
    let loops = &reader.loops[outer.min(reader.loops.len())..];
    loops.len() == indices.len()
        && loops.iter().zip(indices).all(|(own, index)| own.is_nest && index.mentions(own.counter))
}

/// Whether a reader looks up whole rows by keys, which may name each row any number of times.
fn gathers_rows(reader: &Place, outer: usize, indices: &[Index]) -> bool {
    let loops = &reader.loops[outer.min(reader.loops.len())..];
    let is_key =
        |value: Value| value > loops[0].counter && loops.iter().all(|own| own.counter != value);
    loops.len() >= indices.len()
        && indices.iter().any(|index| index.any_value(&mut |value| is_key(value)))
}

/// About how many times each element is computed if it is read at `indices` inside `loops`.
fn repeats(loops: &[Around], indices: &[Index]) -> f64 {
    let is_counter = |value: Value| loops.iter().any(|own| own.counter == value);
    let newest_outside = loops.first().map(|own| own.counter);
    let mut repeats = 1.0;
    for &Around { counter, count, .. } in loops {
        let trips = count.map_or(cost::TYPICAL_EXTENT, |count| count as f64);
        // An index computed in the loops is taken to change with those around its definition.
        let moves = |index: &&Index| {
            index.any_value(&mut |value| {
                value == counter
                    || (value > counter && !is_counter(value) && Some(value) > newest_outside)
            })
        };
        let slides = |index: &Index| {
            let unclamped = query::unclamped(index, counter).map(|clamped| clamped.inner);
            let index = unclamped.as_ref().unwrap_or(index);
            let step = |counter| {
                index
                    .linear_in(counter)
                    .and_then(|(slope, _)| slope.as_constant())
                    .filter(|&step| step != 0)
            };
            let overlaps = |own: i64| {
                let outer = loops.iter().take_while(|other| other.counter != counter);
                outer
                    .filter_map(|other| step(other.counter))
                    .any(|other| (other.unsigned_abs() as f64) < own.unsigned_abs() as f64 * trips)
            };
            step(counter).is_some_and(overlaps)
        };
        if indices.iter().filter(moves).all(slides) {
            // Even a small window is not a copy of the loop body: nothing would be shared.
            repeats *=
                if indices.iter().any(|index| moves(&index)) { trips.max(8.0) } else { trips };
        }
    }
    repeats
}

/// What a nest does for each point, outside its inner loops.
fn own_work(nest: &Nest) -> f64 {
    nest.region.body.iter().map(|inst| cost::of_step(&inst.op)).sum()
}

/// Whether each point of a nest folds a row of its own, so that lanes will run along that row.
fn reduces_rows(nest: &Nest) -> bool {
    let counters = nest.region.params.iter().zip(&nest.extents);
    let counters: Vec<Value> = counters
        .filter(|(_, extent)| extent.as_constant() != Some(1))
        .map(|(&counter, _)| counter)
        .collect();
    let reductions =
        nest.region.body.iter().map(|inst| &inst.op).filter(|op| cost::is_long_reduction(op));
    reductions.filter_map(Op::nest).any(|Nest { region, .. }| {
        region.any(&mut |op| {
            let Op::Read { indices, .. } = op else { return false };
            let has = |&counter: &Value| indices.iter().any(|index| index.mentions(counter));
            counters.iter().all(has)
                && indices
                    .last()
                    .zip(region.params.last())
                    .is_some_and(|(index, &term)| index.mentions(term))
        })
    })
}
