//! Finds reductions of a broadcast: each term combines something of a row with something of a column,
//! as in a matrix product, a convolution or a table of distances. A block stages both in shared memory,
//! and each thread keeps a tile of results in registers.

use rustc_hash::FxHashSet;
use tensor_kernel_kir::{Binary, Combiner, DType, Inst, Kernel, Nest, Op, Value};

use super::grid::take_vectors;
use super::{Spread, WIDEST_ACCESS};
use crate::schedule::Tile;
use crate::schedule::survey::{Loops, Reduction, Survey};
use crate::{cost, query};

/// The most instructions that are copied for every element of a tile: for each term, and at the end.
const LARGEST_TERM: usize = 32;
pub(super) const LARGEST_ENDING: usize = 160;
/// The most bytes that are staged for one term of one row and one column.
const MOST_STAGED_BYTES: usize = 16;

/// The rows or the columns of a product.
pub struct Side<'k> {
    /// Its loops, which run as one.
    pub loops: Vec<Spread>,
    /// What to run for one of its points and one term, in order, to get `staged`.
    pub insts: Vec<&'k Inst>,
    pub staged: Vec<Value>,
    /// Whether memory is contiguous along the terms, rather than along its own loops.
    pub runs_along_terms: bool,
    /// The loop along which it is contiguous, if it can be fetched in vectors.
    pub vector: Option<Spread>,
}

pub struct Product<'k> {
    /// The loops on which both sides depend.
    pub batch: Vec<Spread>,
    pub sides: [Side<'k>; 2],
    /// The reduction, and its loops, which run as one.
    pub reduction: &'k Inst,
    pub terms: Vec<Spread>,
    /// What to run for each term, given the staged values.
    pub combining: Vec<&'k Inst>,
    /// The reduction over the columns that has the product inside it, if they are not the nest's own.
    pub outer: Option<&'k Inst>,
    /// Whether a thread has registers and code enough for the largest tile.
    pub is_light: bool,
    /// Whether what is staged and the state take one register for each row, column and point.
    pub is_narrow_state: bool,
    /// How many neighbouring rows or columns a thread takes from shared memory at once.
    pub run: i64,
    /// The 16-bit type of both factors, if it is a plain sum of products that tensor cores can do.
    pub narrow: Option<DType>,
    /// Whether it is a plain sum of products of `f64`s, which only Hopper's tensor cores do quickly.
    pub adds_doubles: bool,
    /// The loop along which what follows the reduction can run in vectors.
    pub ending: Option<Spread>,
}

/// The instructions of `region` before and after `inst`.
pub fn around<'k>(nest: &'k Nest, inst: &Inst) -> (&'k [Inst], &'k [Inst]) {
    let body = &nest.region.body;
    let position =
        body.iter().position(|own| std::ptr::eq(own, inst)).expect("it is in the region");
    (&body[..position], &body[position + 1..])
}

/// The two 16-bit floats, of one type, whose products `inst` adds, if that is what it does.
pub fn narrow_factors(kernel: &Kernel, inst: &Inst) -> Option<[Value; 2]> {
    let Op::Reduce { nest, combiner: Combiner::Operator(Binary::Add) } = &inst.op else {
        return None;
    };
    let source = |value: Value| query::definition(&nest.region, value).map(|inst| &inst.op);
    let &Op::Binary(Binary::Mul, a, b) = source(nest.region.results[0])? else { return None };
    let (&Op::Cast(DType::F32, a), &Op::Cast(DType::F32, b)) = (source(a)?, source(b)?) else {
        return None;
    };
    let dtype = kernel.ty(a).dtype;
    (dtype.is_half() && dtype == kernel.ty(b).dtype).then_some([a, b])
}

impl<'k> Product<'k> {
    pub fn of(kernel: &'k Kernel, nest: &'k Nest, is_build: bool) -> Option<Product<'k>> {
        let survey = Survey::of(kernel, nest);
        let (inner, outer) = match survey.reductions.as_slice() {
            [only] if only.position.is_some() => (only, None),
            [inner, outer] if outer.position.is_some() && outer.may_reorder() => {
                let holds =
                    outer.nest.region.body.iter().any(|inst| std::ptr::eq(inst, inner.inst));
                (inner, Some((holds && outer.has_fixed_extents).then_some(outer)?))
            }
            _ => return None,
        };
        let mut before: Vec<&Inst> = around(nest, outer.unwrap_or(inner).inst).0.iter().collect();
        before.extend(outer.into_iter().flat_map(|outer| around(outer.nest, inner.inst).0));
        let can_fail = |inst: &Inst| inst.op.any(&mut |op| matches!(op, Op::Check { .. }));
        let is_plain = matches!(inner.combiner, Combiner::Operator(_))
            && inner.has_fixed_extents
            && !nest.region.any(&mut |op| matches!(op, Op::Loop(_)))
            && !before.iter().copied().chain([outer.unwrap_or(inner).inst]).any(can_fail);
        let ending = cost::code_size(&nest.region) - cost::code_size(&inner.nest.region);
        if !is_plain || ending > LARGEST_ENDING {
            return None;
        }
        let mut axes = Spread::all(&nest.region.params, &nest.extents);
        let own_axes = axes.len();
        axes.extend(outer.iter().flat_map(|o| Spread::all(&o.nest.region.params, &o.nest.extents)));
        let [batch, rows, columns] = partition(&survey, inner, axes, own_axes)?;
        let terms = Spread::all(&inner.nest.region.params, &inner.nest.extents);
        let [row_loops, column_loops, term_loops] =
            [&rows, &columns, &terms].map(|spreads| loops_of(&survey, spreads));
        // 0 for what is staged with the rows, 1 with the columns; anything else is left to the tile.
        let side_of = |value: Value| {
            let loops = survey.loops_of(value);
            match [term_loops, row_loops, column_loops].map(|own| own & loops != 0) {
                [false, ..] | [_, true, true] => None,
                [.., is_column] => Some(usize::from(is_column)),
            }
        };
        let body = &inner.nest.region.body;
        let combining: Vec<&Inst> =
            body.iter().filter(|inst| side_of(inst.results[0]).is_none()).collect();
        let mut used: FxHashSet<Value> = inner.nest.region.results.iter().copied().collect();
        combining.iter().for_each(|inst| inst.op.for_each_use(&mut |value| used.extend([value])));
        let side = |number: usize, loops: Vec<Spread>, other: Loops| {
            let is_own = |inst: &&Inst| survey.loops_of(inst.results[0]) & other == 0;
            let results = body.iter().flat_map(|inst| &inst.results).copied();
            let is_staged =
                |&value: &Value| side_of(value) == Some(number) && used.contains(&value);
            let runs_along_terms = survey.reads.iter().any(|read| {
                side_of(read.value) == Some(number)
                    && survey.stride(read, inner.last_counter()) == Some(1)
                    && survey.stride(read, loops[loops.len() - 1].counter) != Some(1)
            });
            let insts = before.iter().copied().chain(body).filter(is_own).collect();
            Side {
                insts,
                staged: results.filter(is_staged).collect(),
                runs_along_terms,
                loops,
                vector: None,
            }
        };
        let sides = [side(0, rows, column_loops), side(1, columns, row_loops)];
        let staged = sides.iter().flat_map(|side| &side.staged).map(|&v| kernel.ty(v).dtype);
        let staged: Vec<DType> = staged.collect();
        let bytes: usize = staged.iter().map(|dtype| dtype.bytes()).sum();
        let reads_terms = |inst: &&Inst| {
            inst.op.any(&mut |op| matches!(op, Op::Read { .. }))
                && survey.loops_of(inst.results[0]) & term_loops != 0
        };
        let is_worthwhile = sides.iter().all(|side| !side.staged.is_empty())
            && bytes <= MOST_STAGED_BYTES
            && !staged.contains(&DType::Bool)
            && !terms.iter().any(|term| used.contains(&term.counter))
            && combining.len() <= LARGEST_TERM
            && !combining.iter().any(reads_terms);
        let is_narrow_state = bytes <= 8 && kernel.ty(inner.inst.results[0]).dtype.bytes() <= 4;
        let widest = staged.iter().map(|dtype| dtype.bytes()).fold(4, usize::max);
        let is_light =
            is_narrow_state && combining.len() <= LARGEST_TERM / 4 && ending <= LARGEST_ENDING / 4;
        let adds_doubles = outer.is_none()
            && staged == [DType::F64; 2]
            && *inner.combiner == Combiner::Operator(Binary::Add)
            && ending <= LARGEST_ENDING / 2
            && query::definition(&inner.nest.region, inner.nest.region.results[0]).is_some_and(|term| {
                matches!(term.op, Op::Binary(Binary::Mul, a, b) if sides.iter().all(|side| side.staged == [a] || side.staged == [b]))
            });
        let (reduction, outer) = (inner.inst, outer.map(|outer| outer.inst));
        let mut product = Product {
            batch,
            sides,
            reduction,
            terms,
            combining,
            outer,
            is_light,
            is_narrow_state,
            run: (WIDEST_ACCESS / widest) as i64,
            narrow: None,
            adds_doubles,
            ending: None,
        };
        is_worthwhile.then(|| {
            product.stage_narrow_factors(kernel);
            product.find_vectors(&survey, is_build.then_some(nest));
            product
        })
    }

    /// The loops that must be whole vectors for a shape that has them.
    pub fn vectors(&self) -> impl Iterator<Item = &Spread> {
        self.sides.iter().flat_map(|side| &side.vector).chain(&self.ending)
    }

    /// If the terms are products of two 16-bit floats, stages those as they are.
    fn stage_narrow_factors(&mut self, kernel: &Kernel) -> Option<()> {
        let factors = narrow_factors(kernel, self.reduction).filter(|_| self.outer.is_none())?;
        let narrow = |side: &Side| {
            let &[only] = side.staged.as_slice() else { return None };
            match query::definition(&self.reduction.op.nest()?.region, only)?.op {
                Op::Cast(DType::F32, narrow) if factors.contains(&narrow) => Some(narrow),
                _ => None,
            }
        };
        let factors = [narrow(&self.sides[0])?, narrow(&self.sides[1])?];
        self.narrow = Some(kernel.ty(factors[0]).dtype);
        self.sides.iter_mut().zip(factors).for_each(|(side, factor)| side.staged = vec![factor]);
        Some(())
    }

    /// `build` is the nest, if it writes each point in its own place.
    fn find_vectors(&mut self, survey: &Survey, build: Option<&Nest>) {
        let vector = |loops: &[Spread], insts: &[&Inst], lanes: usize| {
            let last = loops.last()?;
            let divides = last.extent.as_constant().is_none_or(|extent| extent % lanes as i64 == 0);
            let fits = divides && take_vectors(survey, insts.iter().copied(), last.counter);
            fits.then(|| Spread { tile: Tile { copies: 1, lanes }, ..last.clone() })
        };
        let (staged, written) =
            if self.narrow.is_some() { (8, 2) } else { (self.run as usize, self.run as usize) };
        for side in &mut self.sides {
            let loops = if side.runs_along_terms { &self.terms } else { &side.loops };
            side.vector = vector(loops, &side.insts, staged);
        }
        self.ending = build.filter(|_| self.outer.is_none()).and_then(|nest| {
            let (before, after) = around(nest, self.reduction);
            vector(&self.sides[1].loops, &before.iter().chain(after).collect::<Vec<_>>(), written)
        });
    }
}

fn loops_of(survey: &Survey, spreads: &[Spread]) -> Loops {
    spreads.iter().fold(0, |loops, spread| loops | survey.loops_of(spread.counter))
}

/// Sorts axes into batch, rows and columns by which of the reduction's reads move with them. The last
/// axis is a column, as are all those after the first `own`.
fn partition(
    survey: &Survey,
    reduction: &Reduction,
    axes: Vec<Spread>,
    own: usize,
) -> Option<[Vec<Spread>; 3]> {
    let terms = &reduction.nest.region.params;
    let reads = survey.reads.iter();
    let reads = reads.filter(|read| terms.iter().any(|&term| survey.moves_with(read, term)));
    let (last, has_outer) = (axes.last()?.counter, axes.len() > own);
    let (with_last, without): (Vec<_>, Vec<_>) =
        reads.partition(|read| survey.moves_with(read, last));
    let mut sorted: [Vec<Spread>; 3] = Default::default();
    for (number, axis) in axes.into_iter().enumerate() {
        let moves = [&without, &with_last]
            .map(|reads| reads.iter().any(|read| survey.moves_with(read, axis.counter)));
        let kind = match moves {
            [true, false] if number < own => 1,
            [false, true] if number >= own || !has_outer => 2,
            _ if number < own => 0,
            _ => return None,
        };
        sorted[kind].push(axis);
    }
    sorted[1..].iter().all(|side| !side.is_empty()).then_some(sorted)
}
