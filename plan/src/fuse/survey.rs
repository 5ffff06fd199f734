//! What each tensor costs, what it reads, and when it is overwritten.

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Index, Kernel, Nest, Op, Region, Value};

use crate::{cost, query};

/// Work of at most this many instructions is repeated rather than stored.
pub const CHEAP: f64 = 4.0;

/// What a walk in program order finds.
#[derive(Default)]
pub struct Survey {
    /// The position in the program of the instruction that defines each first result.
    pub positions: FxHashMap<Value, usize>,
    /// The positions at which each tensor's memory may be taken over and written.
    pub overwritten: FxHashMap<Value, Vec<usize>>,
    /// Tensors that are used other than by reading elements.
    pub used_whole: FxHashSet<Value>,
    /// For each `Build`, the cost of an element with the cheap tensors that it reads.
    pub costs: FxHashMap<Value, f64>,
    /// For each result of a `Build`, its first.
    pub builds: FxHashMap<Value, Value>,
    /// The `Build`s that take each element from the same place in stored tensors, at any remove.
    pub elementwise: FxHashSet<Value>,
    /// The `Build`s with a read that uses the whole of their point.
    pub unfolding: FxHashSet<Value>,
    /// The extent of each nest's counters.
    pub extents: FxHashMap<Value, Index>,
    pub argument_sizes: Vec<Index>,
    /// For each `Build`, the tensors that it reads.
    pub sources: FxHashMap<Value, FxHashSet<Value>>,
}

impl Survey {
    pub fn of(kernel: &Kernel) -> Survey {
        let mut survey = Survey { used_whole: query::used_whole(kernel), ..Survey::default() };
        survey.region(&kernel.body);
        survey
    }

    fn region(&mut self, region: &Region) {
        for inst in &region.body {
            let position = self.positions.len();
            self.positions.extend(inst.results.first().map(|&result| (result, position)));
            if let Some(nest) = inst.op.nest() {
                self.extents
                    .extend(nest.region.params.iter().copied().zip(nest.extents.iter().cloned()));
            }
            self.argument_sizes
                .extend(matches!(inst.op, Op::ArgumentSize { .. }).then(|| inst.results[0].into()));
            let taken = match &inst.op {
                Op::Update(update) => std::slice::from_ref(&update.target),
                Op::Loop(repeat) => &repeat.initial,
                _ => &[],
            };
            taken
                .iter()
                .for_each(|&tensor| self.overwritten.entry(tensor).or_default().push(position));
            inst.op.regions().into_iter().for_each(|inner| self.region(inner));
            if let Op::Build(nest) = &inst.op {
                let mut sources = FxHashSet::default();
                nest.region.walk(&mut |inst| {
                    if let Op::Read { tensor, .. } = inst.op {
                        sources.insert(tensor);
                    }
                });
                let cheap = sources
                    .iter()
                    .filter_map(|source| self.costs.get(source))
                    .filter(|&&cost| cost <= CHEAP);
                let cost = cost::of_region(&nest.region) + cheap.sum::<f64>();
                self.builds.extend(inst.results.iter().map(|&result| (result, inst.results[0])));
                let uses_point = |indices: &[Index]| {
                    nest.region
                        .params
                        .iter()
                        .all(|&counter| indices.iter().any(|index| index.mentions(counter)))
                };
                if nest
                    .region
                    .any(&mut |op| matches!(op, Op::Read { indices, .. } if uses_point(indices)))
                {
                    self.unfolding.insert(inst.results[0]);
                }
                if self.is_elementwise(nest, sources.len()) {
                    self.elementwise.insert(inst.results[0]);
                }
                self.costs.insert(inst.results[0], cost);
                self.sources.insert(inst.results[0], sources);
            }
        }
    }

    /// Whether a nest uses its point only to read that element of each of its `sources`.
    fn is_elementwise(&self, nest: &Nest, sources: usize) -> bool {
        let (counters, mut uses) = (&nest.region.params, 0);
        let strays = |op: &Op| {
            let Op::Read { tensor, indices } = op else { return false };
            !indices.iter().map(Index::as_value).eq(counters.iter().copied().map(Some))
                || (self.costs.contains_key(tensor) && !self.elementwise.contains(tensor))
        };
        nest.region.for_each_use(&mut |value| uses += usize::from(counters.contains(&value)));
        uses <= sources * counters.len() && !nest.region.any(&mut |op| strays(op))
    }

    /// Whether a tensor that `build` reads is overwritten after it and before `position`. Reading
    /// it that late would force a copy of the whole.
    pub fn is_stale_at(&self, build: Value, position: usize) -> bool {
        let defined = self.positions[&build];
        let mut writes =
            self.sources[&build].iter().filter_map(|source| self.overwritten.get(source)).flatten();
        writes.any(|&write| defined < write && write < position)
    }
}
