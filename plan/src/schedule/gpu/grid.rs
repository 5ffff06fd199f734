//! Chooses how the points of a nest, and the terms of its reductions, are spread over threads.

use tensor_kernel_kir::{Index, Inst, Kernel, Nest, Op, Region, Update, Value};

use super::{Spread, WIDEST_ACCESS};
use crate::schedule::survey::{Access, Reduction, Survey};
use crate::schedule::{Join, Tile};
use crate::shuffle::Shuffle;
use crate::{cost, query};

/// Bodies larger than these get fewer copies, which bounds the size of the code.
const LIGHT_BODY: usize = 24;
const MEDIUM_BODY: usize = 96;
const HEAVY_BODY: usize = 256;
/// The longest literal axis that one thread takes whole.
const RECORD: i64 = 4;
/// Where reads and writes run along different axes, a warp has this many threads along the reads, so
/// that each of its accesses touches few cache lines.
const TURNED_BUNDLE: i64 = 4;

/// A reduction directly in the nest's region.
#[derive(Clone, Debug)]
pub struct Folding {
    /// Where it stands in the region.
    pub position: usize,
    /// A team shares the last of these.
    pub loops: Vec<Spread>,
}

/// One way to run a nest whose points make no tensors.
#[derive(Clone, Debug)]
pub struct Grid {
    /// The loops over points. Neighbouring threads take neighbouring steps of the last.
    pub points: Vec<Spread>,
    /// Whether a team of threads takes each point, and shares the terms of `foldings`.
    pub has_teams: bool,
    pub foldings: Vec<Folding>,
    /// The costliest of `foldings`, if its extents are known before the launch.
    pub main: Option<usize>,
}

impl Grid {
    /// The folding whose first loop is cut into parts when there are few points. Any other would be left
    /// to the one thread that finishes each point.
    pub fn cut(&self) -> Option<usize> {
        self.main.filter(|_| self.foldings.len() == 1)
    }

    /// The loop that has lanes, if one has.
    pub fn vector(&self) -> Option<&Spread> {
        let terms = self.foldings.iter().flat_map(|folding| &folding.loops);
        self.points.iter().chain(terms).find(|spread| spread.tile.lanes > 1)
    }
}

/// Whether `insts` could run on whole vectors along `counter`, each read in one access with no mask.
pub(super) fn take_vectors<'k>(
    survey: &Survey,
    insts: impl IntoIterator<Item = &'k Inst>,
    counter: Value,
) -> bool {
    let is_read = |op: &Op| matches!(op, Op::Read { .. });
    let spoils = &mut |op: &Op| match op {
        Op::Read { tensor, indices } => {
            let read = survey.access(*tensor, *tensor, indices.clone());
            let is_linear = indices.iter().all(|index| index.linear_in(counter).is_some());
            survey.moves_with(&read, counter)
                && !(is_linear && survey.stride(&read, counter) == Some(1))
        }
        Op::If { .. } => op.any(&mut |op| is_read(op)),
        _ => matches!(op, Op::Loop(_)),
    };
    survey.may_tile(counter) && !insts.into_iter().any(|inst| inst.op.any(spoils))
}

/// How many neighbours along `counter` each access in `region` could take at once.
pub(super) fn lanes_along(survey: &Survey, region: &Region, counter: Value) -> usize {
    let has_lanes = take_vectors(survey, &region.body, counter);
    if has_lanes { WIDEST_ACCESS / survey.widest_along(counter).max(4) } else { 1 }
}

struct Chooser<'k> {
    survey: Survey<'k>,
    nest: &'k Nest,
    /// Where an update writes.
    write: Option<Access>,
    shuffle: &'k Shuffle,
}

/// The ways to run a build or a distinct update. One that has lanes comes first.
pub fn grids(
    kernel: &Kernel,
    nest: &Nest,
    update: Option<&Update>,
    shuffle: &Shuffle,
) -> Vec<Grid> {
    let survey = Survey::of(kernel, nest);
    let write = update
        .map(|update| survey.access(update.target, update.target, query::written_indices(update)));
    Chooser { survey, nest, write, shuffle }.grids()
}

impl Chooser<'_> {
    fn grids(&self) -> Vec<Grid> {
        let survey = &self.survey;
        let top: Vec<&Reduction> =
            survey.reductions.iter().filter(|reduction| reduction.position.is_some()).collect();
        let cost = |&number: &usize| cost::of_op(&top[number].inst.op);
        let main = (0..top.len()).max_by(|a, b| cost(a).total_cmp(&cost(b)));
        let folding = |reduction: &&Reduction| Folding {
            position: reduction.position.expect("it is at the top"),
            loops: self.spreads(reduction.nest, reduction.join.clone()),
        };
        let mut points =
            self.spreads(self.nest, survey.joinable(self.nest, self.write.as_ref(), &|_, _| false));
        // An axis that one thread takes whole is not spread at all.
        let is_whole = |spread: &Spread| {
            let most = if main.is_some() && survey.may_tile(spread.counter) { RECORD } else { 1 };
            spread.extent.as_constant().is_some_and(|extent| extent <= most)
        };
        points.sort_by_key(|spread| !is_whole(spread));
        let fastest = points.last().filter(|spread| !is_whole(spread)).map(|spread| spread.counter);
        let has_teams = top.iter().all(|reduction| reduction.may_reorder())
            && main.is_some_and(|main| {
                self.shuffle.pick(self.prefers_teams(top[main], fastest), &[true, false])
            });
        let fixed = main.filter(|&main| top[main].has_fixed_extents);
        let mut grid =
            Grid { points, has_teams, foldings: top.iter().map(folding).collect(), main: fixed };
        for (folding, reduction) in grid.foldings.iter_mut().zip(&top) {
            let last = folding.loops.last_mut().expect("a reduction has a loop");
            let is_light = cost::code_size(&reduction.nest.region) <= MEDIUM_BODY;
            if is_light && survey.may_tile(last.counter) {
                last.tile.copies = self.shuffle.pick(4, &[1, 2, 4]);
            }
        }
        let mut wide = grid.clone();
        match main.filter(|_| has_teams) {
            Some(main) => {
                let last = wide.foldings[main].loops.last_mut().expect("a reduction has a loop");
                last.tile.lanes = if fixed.is_some() { self.lanes(last) } else { 1 };
            }
            None => {
                self.copy_points(&mut grid.points, 1);
                let lanes = wide.points.last().map_or(1, |last| self.lanes(last));
                self.copy_points(&mut wide.points, lanes);
            }
        }
        match wide.vector().map(|vector| vector.extent.as_constant()) {
            None => vec![grid],
            Some(Some(_)) => vec![wide],
            Some(None) => vec![wide, grid],
        }
    }

    /// The loops of `nest`, with those joined that lie end to end in every tensor that they index.
    fn spreads(&self, nest: &Nest, join: Option<Join>) -> Vec<Spread> {
        let mut spreads = Spread::all(&nest.region.params, &nest.extents);
        let is_dense = |join: &Join| {
            let inner = &nest.extents[nest.extents.len() + 1 - join.loops..];
            join.tensors.iter().all(|&tensor| self.survey.kernel.ty(tensor).shape.ends_with(inner))
        };
        if let Some(join) = join.filter(is_dense) {
            let mut joined = spreads.split_off(spreads.len() - join.loops);
            let last = joined.pop().expect("a join has loops");
            let joined = joined.iter().map(|spread| spread.counter).collect();
            spreads.push(Spread { joined, extent: join.extent(nest), ..last });
        }
        spreads
    }

    /// Whether neighbouring threads read nearer each other along the reduction than along `fastest`.
    fn prefers_teams(&self, reduction: &Reduction, fastest: Option<Value>) -> bool {
        let survey = &self.survey;
        let scattered_along = |counter: Value| {
            let is_scattered = |read: &&Access| {
                read.within.iter().any(|&(inner, _)| survey.moves_with(read, inner))
                    && survey.moves_with(read, counter)
                    && !matches!(survey.stride(read, counter), Some(-1..=1))
            };
            survey.reads.iter().filter(is_scattered).count()
        };
        fastest.is_none_or(|fastest| {
            scattered_along(reduction.last_counter()) < scattered_along(fastest)
        })
    }

    fn lanes(&self, spread: &Spread) -> usize {
        let lanes = lanes_along(&self.survey, &self.nest.region, spread.counter);
        let is_written_in_step = self.write.as_ref().is_none_or(|write| {
            !self.survey.moves_with(write, spread.counter)
                || write.indices.last().and_then(Index::as_value) == Some(spread.counter)
                    && self.survey.stride(write, spread.counter) == Some(1)
        });
        let divides = spread.extent.as_constant().is_none_or(|extent| extent % lanes as i64 == 0);
        let is_last = self.nest.region.params.last() == Some(&spread.counter)
            || !self.nest.region.params.contains(&spread.counter);
        let is_light = cost::code_size(&self.nest.region) <= HEAVY_BODY;
        if is_written_in_step && divides && is_last && is_light { lanes } else { 1 }
    }

    /// Gives each thread several points, so that it has many loads in flight and shares some of them.
    fn copy_points(&self, points: &mut [Spread], lanes: usize) {
        let (survey, region) = (&self.survey, &self.nest.region);
        let has_reductions = !survey.reductions.is_empty();
        let mut wanted: usize = match cost::code_size(region) {
            _ if region.any(&mut |op| matches!(op, Op::Loop(_))) => 1,
            size if size <= LIGHT_BODY && !has_reductions => 8,
            size if size <= MEDIUM_BODY => 4,
            _ => 1,
        };
        let is_light = wanted > 1;
        let Some((last, outer)) = points.split_last_mut() else { return };
        last.tile.lanes = lanes;
        let is_record = |spread: &Spread| spread.extent.as_constant().is_some_and(|n| n <= RECORD);
        // A read that runs across the threads' own direction wants its neighbours in one thread.
        let is_turned = |spread: &Spread| {
            survey.reads.iter().any(|read| {
                survey.stride(read, spread.counter) == Some(1)
                    && survey.moves_with(read, last.counter)
            })
        };
        let is_shared =
            |spread: &&mut Spread| is_record(spread) && (has_reductions || is_turned(spread));
        for spread in outer.iter_mut().filter(is_shared) {
            let extent = spread.extent.constant_term().max(1) as usize;
            if extent <= wanted && survey.may_tile(spread.counter) {
                (spread.tile.copies, spread.is_adjacent) = (extent, true);
                wanted /= extent;
            }
        }
        let mut others: Vec<&mut Spread> =
            outer.iter_mut().filter(|spread| !is_record(spread)).collect();
        let turned = others.iter().position(|spread| is_turned(spread));
        let shares_terms = !others.is_empty();
        let is_own_term = |read: &Access| {
            survey.moves_with(read, last.counter)
                && read.within.iter().any(|&(inner, _)| survey.moves_with(read, inner))
        };
        let shares_all_terms = is_light && !survey.reads.iter().any(is_own_term);
        let chosen = match turned.or(others.len().checked_sub(1)) {
            Some(number) => {
                let is_stencil = survey.reads.iter().enumerate().any(|(number, read)| {
                    survey.reads[..number].iter().any(|other| other.tensor == read.tensor)
                });
                let spread = others.swap_remove(number);
                spread.is_adjacent = turned.is_some() || is_stencil || !has_reductions;
                if turned.is_some() && !has_reductions {
                    spread.bundle = TURNED_BUNDLE;
                }
                spread
            }
            None => last,
        };
        let copies = match (has_reductions, lanes) {
            (false, 2..) => wanted / 2,
            (true, _) if !shares_terms => 1 + usize::from(shares_all_terms && lanes == 1),
            _ => wanted,
        };
        if survey.may_tile(chosen.counter) {
            let copies = self.shuffle.pick(copies.max(1), &[1, 2, 3]);
            chosen.tile = Tile { copies, ..chosen.tile };
        }
    }
}
