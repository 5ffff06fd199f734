//! Finds chains of stored tensors that can be computed a few rows at a time, so that those which
//! nothing else needs never exist whole, and stay in cache.

mod band;
mod needs;
mod sources;

use rustc_hash::FxHashSet;
use tensor_kernel_kir::{Index, Inst, Kernel, Nest, Op, Value};

pub use self::band::{Band, Factor, band};
pub use self::needs::Need;
use self::needs::needs_of;
pub use self::sources::{Source, add_sources};
use crate::cost;
use crate::layout::LARGEST_RECORD;
use crate::query;
use crate::schedule::gpu::runs::Run;

/// How far back from its last member a group may reach, in instructions.
const REACH: usize = 256;
/// Tensors of a literal size below this are in cache anyway.
const FEWEST_ELEMENTS: i64 = 2048;
/// Fewer rows than this are not worth folding a tile at a time.
const FEWEST_FOLDED: i64 = 64;

pub enum Step<'k> {
    Single(&'k Inst),
    Group(Group<'k>),
    /// What a GPU does in one launch.
    Run(Run<'k>),
}

impl<'k> Step<'k> {
    pub fn instructions(&self) -> Vec<&'k Inst> {
        match self {
            Step::Single(inst) => vec![inst],
            Step::Run(run) => run.insts.clone(),
            Step::Group(group) => group.dimensions[0].iter().map(|member| member.inst).collect(),
        }
    }
}

/// Nests that run together, tile by tile.
pub struct Group<'k> {
    /// For each loop around the tiles, outermost first, how each member follows it; readers come
    /// before what they read.
    pub dimensions: Vec<Vec<Member<'k>>>,
    pub sources: Vec<Source>,
}

impl Group<'_> {
    /// Whether any member folds the rows.
    pub fn folds(&self) -> bool {
        self.dimensions[0].iter().any(|member| member.folded().is_some())
    }
}

/// How one nest follows one loop of a group.
pub struct Member<'k> {
    pub inst: &'k Inst,
    pub nest: &'k Nest,
    /// One past its last axis stands for the loop of its reduction, of which each tile is a pass.
    pub axis: usize,
    /// Whether anything outside the group needs it whole.
    pub escapes: bool,
    /// The rows that it must compute, unless they are just those of the tile.
    pub needs: Option<Vec<Need>>,
}

impl Member<'_> {
    pub fn counter(&self) -> Value {
        self.followed().0
    }

    pub fn extent(&self) -> &Index {
        self.followed().1
    }

    fn followed(&self) -> (Value, &Index) {
        let reduction = self.folded().and_then(|at| self.nest.region.body[at].op.nest());
        let (nest, axis) = reduction.map_or((self.nest, self.axis), |nest| (nest, 0));
        (nest.region.params[axis], &nest.extents[axis])
    }

    /// Where its reduction stands, if it follows that.
    pub fn folded(&self) -> Option<usize> {
        let is_reduction = |inst: &Inst| matches!(inst.op, Op::Reduce { .. });
        (self.axis == self.nest.extents.len())
            .then(|| self.nest.region.body.iter().position(is_reduction))?
    }

    /// Whether it computes just the rows of the tile.
    pub fn has_rows_of_tile(&self) -> bool {
        self.needs.is_none() && self.folded().is_none()
    }

    /// Whether it reads rows of a matrix that `other` computes or reads.
    fn finds_rows_of(&self, other: &Member) -> bool {
        let follows = |member: &Member, at: &[Index]| at.len() > 1 && member.moves_with(&at[..1]);
        query::reads(&self.nest.region, |matrix, at| {
            let is_read = |tensor, at: &[Index]| tensor == matrix && follows(other, at);
            follows(self, at)
                && (other.inst.results.contains(&matrix)
                    || query::reads(&other.nest.region, is_read))
        })
    }

    pub fn moves_with(&self, indices: &[Index]) -> bool {
        indices.iter().any(|index| index.mentions(self.counter()))
    }

    /// Whether `op` is a product with a matrix that every tile needs.
    pub fn shares_matrix(&self, op: &Op) -> bool {
        let is_shared = |_, at: &[Index]| at.len() > 1 && !self.moves_with(at);
        cost::reads_in_long_loop(op, is_shared)
    }

    pub fn is_product(&self) -> bool {
        matches!(self.inst.op, Op::Build(_))
            && self.nest.region.any(&mut |op| self.shares_matrix(op))
    }

    /// Whether it is a product whose points share an operand that `next`, the same nest, moves through.
    fn loses_reuse_to(&self, next: &Member) -> bool {
        let is_lost = |_, at: &[Index]| at.len() > 1 && !self.moves_with(at) && next.moves_with(at);
        self.nest.region.any(&mut |op| cost::reads_in_long_loop(op, is_lost))
    }

    fn is_large(&self) -> bool {
        query::literal_count(&self.nest.extents).is_none_or(|count| {
            count as f64 * (1.0 + cost::of_region(&self.nest.region)) > FEWEST_ELEMENTS as f64
        })
    }
}

/// An order in which `insts` can run, with chains grouped. `kept` are needed afterwards.
pub fn steps<'k>(kernel: &Kernel, insts: &[&'k Inst], kept: &[Value]) -> Vec<Step<'k>> {
    if insts.iter().filter(|inst| tileable_nest(kernel, inst).is_some()).count() < 2 {
        return insts.iter().map(|inst| Step::Single(inst)).collect();
    }
    let mut needed_later: FxHashSet<Value> = kept.iter().copied().collect();
    let (mut earlier, mut steps) = (insts.to_vec(), Vec::new());
    while let Some(last) = earlier.pop() {
        let step = match best_group(kernel, &earlier, last, &needed_later) {
            Some(group) => {
                let mut recent = earlier.split_off(earlier.len().saturating_sub(REACH));
                recent.retain(|inst| {
                    !group.dimensions[0].iter().any(|member| std::ptr::eq(member.inst, *inst))
                });
                earlier.extend(recent);
                Step::Group(group)
            }
            None => Step::Single(last),
        };
        for inst in step.instructions() {
            inst.op.for_each_use(&mut |value| needed_later.extend([value]));
        }
        steps.push(step);
    }
    steps.reverse();
    steps
}

fn tileable_nest<'k>(kernel: &Kernel, inst: &'k Inst) -> Option<&'k Nest> {
    let (Op::Build(nest) | Op::Scan { nest, .. }) = &inst.op else {
        return None;
    };
    (!query::has_effects(kernel, &inst.op) && query::reshaped(kernel, inst).is_none())
        .then_some(nest)
}

fn may_cut(inst: &Inst, axis: usize) -> bool {
    !matches!(inst.op, Op::Scan { axis: scanned, .. } if scanned == axis)
}

/// The loops of a nest that a group could follow: its axes, and a reduction of rows to one row.
fn loops_to_follow(kernel: &Kernel, inst: &Inst, nest: &Nest) -> impl Iterator<Item = usize> {
    let mut with_regions = nest.region.body.iter().filter(|inst| !inst.op.regions().is_empty());
    let folds_rows = match (&inst.op, with_regions.next(), with_regions.next()) {
        (Op::Build(_), Some(Inst { op: Op::Reduce { nest: terms, combiner }, .. }), None) => {
            let [.., row] = nest.extents.as_slice() else { unreachable!("a build has an axis") };
            combiner.operators().is_some()
                && terms.extents.len() == 1
                && terms.extents[0].as_constant().is_none_or(|rows| rows > FEWEST_FOLDED)
                && !terms.extents[0].any_value(&mut |value| value >= nest.region.params[0])
                && Index::product(&nest.extents) == *row
                && row.as_constant().is_none_or(|row| row > LARGEST_RECORD)
                && query::is_flat(kernel, &nest.region)
        }
        _ => false,
    };
    (0..nest.extents.len() + usize::from(folds_rows)).filter(|&axis| may_cut(inst, axis))
}

fn best_group<'k>(
    kernel: &Kernel,
    earlier: &[&'k Inst],
    last: &'k Inst,
    needed_later: &FxHashSet<Value>,
) -> Option<Group<'k>> {
    let nest = tileable_nest(kernel, last)?;
    let mut chains: Vec<Vec<Member>> = (0..=nest.extents.len()).map(|_| Vec::new()).collect();
    for axis in loops_to_follow(kernel, last, nest) {
        let first = Member { inst: last, nest, axis, escapes: true, needs: None };
        chains[axis] = chain(kernel, earlier, first, needed_later);
    }
    let is_useful = |axis: &usize| {
        let members = &chains[*axis];
        // Folding by tiles pays only if the rows are then in cache.
        let finds_rows = |leader: &Member| members[1..].iter().any(|own| leader.finds_rows_of(own));
        members.len() > 1
            && (members[0].folded().is_none() || finds_rows(&members[0]))
            && members[0].extent().as_constant().is_none_or(|extent| extent > 1)
            && members.iter().any(Member::is_large)
            && !members.iter().any(|member| cuts_rows(kernel, member))
    };
    let first = (0..chains.len()).filter(is_useful).rev().max_by_key(|&axis| chains[axis].len())?;
    let mut dimensions = vec![std::mem::take(&mut chains[first])];
    for next in chains.drain(first + 1..) {
        let outer = &dimensions[dimensions.len() - 1];
        let is_alike = next.len() == outer.len()
            && next.iter().zip(outer).all(|(a, b)| std::ptr::eq(a.inst, b.inst) && a.axis > b.axis);
        let leaves_rows = next.iter().any(|member| member.axis + 1 < member.nest.extents.len());
        let is_record = next.first().is_some_and(|last| {
            query::literal_count(&last.nest.extents[last.axis..])
                .is_some_and(|count| count <= LARGEST_RECORD)
        });
        if !(is_alike
            && leaves_rows
            && !is_record
            && !outer.iter().zip(&next).any(|(outer, next)| outer.loses_reuse_to(next))
            && outer.iter().all(Member::has_rows_of_tile)
            && next.iter().all(|member| member.folded().is_none()))
        {
            break;
        }
        dimensions.push(next);
    }
    Some(Group { dimensions, sources: Vec::new() })
}

/// Whether tiles of a member would be narrow strips of a matrix, which memory serves badly.
fn cuts_rows(kernel: &Kernel, member: &Member) -> bool {
    let across = |indices: &[Index]| {
        indices.len() > 1 && indices[indices.len() - 1].mentions(member.counter())
    };
    (member.axis > 0 && member.axis + 1 == kernel.ty(member.inst.results[0]).rank())
        || member
            .nest
            .region
            .any(&mut |op| matches!(op, Op::Read { indices, .. } if across(indices)))
}

/// The nests that can follow `first` along its axis, `first` included.
fn chain<'k>(
    kernel: &Kernel,
    earlier: &[&'k Inst],
    first: Member<'k>,
    needed_later: &FxHashSet<Value>,
) -> Vec<Member<'k>> {
    let mut members = vec![first];
    // Whatever is not a member runs before the group, and so must everything that it uses.
    let mut needed_before = FxHashSet::default();
    for &inst in earlier.iter().rev().take(REACH) {
        if matches!(inst.op, Op::Update(_) | Op::Loop(_))
            || (matches!(inst.op, Op::If { .. } | Op::Reduce { .. })
                && query::makes_tensors(kernel, inst)
                && inst.op.regions().len() > 1)
        {
            break;
        }
        let is_free = !inst.results.iter().any(|result| needed_before.contains(result));
        let escapes = inst.results.iter().any(|result| needed_later.contains(result));
        let member = tileable_nest(kernel, inst).filter(|_| is_free).and_then(|nest| {
            loops_to_follow(kernel, inst, nest).find_map(|axis| {
                join(kernel, &members, Member { inst, nest, axis, escapes, needs: None })
            })
        });
        match member {
            Some(member) => members.push(member),
            None => inst.op.for_each_use(&mut |value| needed_before.extend([value])),
        }
    }
    members
}

/// `candidate` with its needs, if it can join `members`.
fn join<'k>(kernel: &Kernel, members: &[Member], candidate: Member<'k>) -> Option<Member<'k>> {
    let leader = &members[0];
    let has_matrix = |member: &Member| candidate.finds_rows_of(member);
    let is_in_step = candidate.extent() == leader.extent()
        && members.iter().all(|member| member.needs.is_none())
        && !cuts_rows(kernel, &candidate);
    if candidate.folded().is_some() {
        // Its results exist only once the last tile is done.
        let mut is_read = false;
        for member in members {
            member
                .inst
                .op
                .for_each_use(&mut |used| is_read |= candidate.inst.results.contains(&used));
        }
        return (is_in_step && !is_read && members.iter().any(has_matrix))
            .then_some(Member { escapes: true, ..candidate });
    }
    let needs = needs_of(members, &candidate.inst.results, candidate.axis)?;
    let mut folders = members.iter().filter(|member| member.folded().is_some());
    if needs.is_empty() && is_in_step && folders.any(has_matrix) {
        return Some(candidate);
    }
    let is_aligned = candidate.extent() == leader.extent()
        && needs.iter().all(|need| {
            let reader = &members[need.reader];
            reader.needs.is_none()
                && need.least == need.greatest
                && need.least.as_value() == Some(reader.counter())
        });
    if needs.is_empty() {
        // A sibling gains only by reading what the group reads, in step with it.
        let is_twin =
            candidate.axis == leader.axis && candidate.nest.extents == leader.nest.extents;
        let mut is_related = false;
        candidate.nest.region.walk(&mut |inst| {
            let Op::Read { tensor, .. } = inst.op else {
                return;
            };
            is_related |= leader
                .nest
                .region
                .any(&mut |op| matches!(op, Op::Read { tensor: other, .. } if *other == tensor));
        });
        return (is_twin && is_related).then_some(candidate);
    }
    (is_aligned || !candidate.escapes)
        .then(|| Member { needs: (!is_aligned).then_some(needs), ..candidate })
}
