//! Fused KIR to Loops, by the schedules that it is given.
//!
//! There is one vectoriser. Code is always emitted for a *tile*: a few copies along some loops, and
//! vector lanes along at most one. Each value exists once for each copy of the loops that it depends
//! on, so a register tile, a vector loop and plain scalar code are the same thing at different sizes.

mod abreast;
mod access;
mod bands;
mod buffers;
mod control;
mod copies;
mod edges;
mod entry;
mod fold;
mod folded_rows;
mod fronts;
mod gpu;
mod groups;
mod host;
mod lane_by_lane;
mod lifetimes;
mod lookahead;
mod mirror;
mod overwritten;
mod panels;
mod parallel_loop;
mod product_fetch;
mod products;
mod records;
mod reduce;
mod region;
mod remainder;
mod rotation;
mod row_fetch;
mod rows;
mod scalars;
mod scan;
mod shuffled;
mod sources;
mod split;
mod squares;
mod stage;
mod stencils;
mod streams;
mod sweeps;
mod tasks;
mod terms_in_lanes;
mod tile_sizes;
mod tiles;
mod time_steps;
mod transpose;
mod turned;
mod unseen;
mod wanted;
mod wavefronts;
mod wide;
mod windows;
mod words;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use tensor_kernel_kir::{Index, Kernel, Nest, Value};

use self::buffers::{Buffer, Memory};
use self::panels::Panel;
use self::wide::{Axis, Mask, Wide};
use crate::fuse::{Fused, LoopFacts};
use crate::layout::{self, Layout};
use crate::loops::{Code, DType, Function, Program, Type, Var};
use crate::report::Report;
use crate::schedule::{Scheduler, Version};
use crate::{Options, Target};

/// The values of a loop's counter: `start..end`.
#[derive(Clone, Copy, PartialEq)]
struct Span {
    start: Var,
    end: Var,
}

/// Code that a kernel has once, however many places need it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Routine {
    /// A copy of this rank between any strides.
    Copy(usize, DType),
    Turn(DType),
}

struct Emitter<'k> {
    kernel: &'k Kernel,
    loop_facts: &'k LoopFacts,
    target: Target,
    layouts: FxHashMap<Value, Layout>,
    scheduler: Scheduler<'k>,
    report: Report,
    code: Code,
    /// The `abi::Context` of the function that is being built.
    context: Var,
    arguments: Var,
    scalars: FxHashMap<Value, Wide>,
    buffers: FxHashMap<Value, Buffer>,
    /// The reads that have been packed for the block that is being built.
    panels: FxHashMap<Value, Panel>,
    /// The reads that have been turned over for the square tile that is being built.
    turned: FxHashMap<Value, Wide>,
    /// The mutable parameters, by number.
    lent: FxHashMap<usize, entry::Staged>,
    /// The arguments that their readers convert, once they have been met.
    unconverted: FxHashMap<Value, Option<sources::Unconverted>>,
    memory: Memory,
    /// The number of each routine that has been needed.
    routines: FxHashMap<Routine, usize>,
    /// The reads that go to a window instead of their tensor.
    windows: FxHashMap<Value, Buffer>,
    /// The tile whose points have tensors of their own, if one is being built.
    abreast: Option<abreast::Lanes>,
    /// Whether other threads may be writing beside the elements that this code writes.
    shares_rows: bool,
    /// The loops that the current tile spans, outermost first.
    axes: Vec<Axis>,
    mask: Option<Mask>,
    /// A loop whose copies in the tile are adjacent rows, and the first of them.
    adjacent_rows: Option<(Value, Index)>,
    ends: rows::Ends,

    /// What other reads of the current tile show to lie before and after each.
    slack: FxHashMap<Value, [i64; 2]>,
    /// The buffers whose long rows all start on cache lines, and that have a spare line at each end.
    aligned_bases: Vec<Var>,
    /// A loop whose later rows the processor would not fetch in time, and how far ahead to ask for them.
    lookahead: Option<(Value, Index)>,
    keys: lookahead::Keys<'k>,
    tile: products::Duties,
    /// The tensors whose first value nothing sees.
    overwritten: FxHashSet<Value>,
    unseen: unseen::Unseen,
    wanted: wanted::Wanted,
    /// Whether the nest that is being built streams what it stores.
    streams: streams::Streams,
    mirror: Option<mirror::Mirror>,
    /// The loops that run through only a part of their extent in the current tile of a group.
    narrowed: FxHashMap<Value, Span>,
    /// The small matrix that fills the lanes, if one does.
    record: Option<records::Record>,
    version: Rc<Version>,
    /// False inside a loop that has already been shared among threads.
    may_use_threads: bool,
    /// Whether a loop of the kernel runs this code again and again.
    is_repeated: bool,
    /// Whether the rows of stages are cut at places that depend on the number of threads.
    has_uneven_cuts: bool,
    gpu: gpu::State,
    /// How many values there are, counting those made to stand for variables.
    value_count: u32,
}

pub fn emit(fused: &Fused, target: Target, options: &Options) -> (Program, Report) {
    let Fused { kernel, loops: loop_facts } = fused;
    let mut code = Code::default();
    code.program.functions.push(Function::default());
    let params = code.open(&[Type::Address, Type::Address]);
    let scheduler = Scheduler::new(fused, target, options);
    let mut emitter = Emitter {
        kernel,
        loop_facts,
        target,
        // A GPU goes on after a failed check, and its caller could then read what was never written.
        overwritten: match target {
            Target::Cuda => FxHashSet::default(),
            _ => overwritten::overwritten(kernel, &scheduler.index_definitions),
        },
        layouts: layout::demands(kernel, &scheduler.index_definitions),
        scheduler,
        report: Report::new(kernel),
        code,
        context: params[0],
        arguments: params[1],
        scalars: FxHashMap::default(),
        buffers: FxHashMap::default(),
        panels: FxHashMap::default(),
        turned: FxHashMap::default(),
        lent: FxHashMap::default(),
        unconverted: FxHashMap::default(),
        memory: Memory::default(),
        routines: FxHashMap::default(),
        windows: FxHashMap::default(),
        abreast: None,
        shares_rows: false,
        axes: Vec::new(),
        mask: None,

        lookahead: None,
        adjacent_rows: None,
        ends: rows::Ends::default(),
        keys: lookahead::keys(kernel),
        tile: products::Duties::default(),
        unseen: unseen::unseen(kernel),
        wanted: wanted::wanted(kernel),
        streams: streams::Streams::Never,
        mirror: None,
        narrowed: FxHashMap::default(),
        record: None,
        slack: FxHashMap::default(),
        aligned_bases: Vec::new(),
        version: Rc::default(),
        may_use_threads: target != Target::Cuda,
        is_repeated: false,
        has_uneven_cuts: false,
        gpu: gpu::State::new(fused, target),
        value_count: kernel.types.len() as u32,
    };
    emitter.kernel_body();
    let status = emitter.success();
    let Emitter { mut code, mut report, scheduler, .. } = emitter;
    report.alternatives = scheduler.shuffle.into_alternatives();
    let body = code.close(vec![status]);
    code.program.functions[0] = code.function(body);
    (code.program, report)
}

impl Emitter<'_> {
    /// The number of a routine's function, which `body` builds from `params` if it is new.
    fn routine(
        &mut self,
        routine: Routine,
        params: &[Type],
        body: impl FnOnce(&mut Self, &[Var]),
    ) -> usize {
        if let Some(&function) = self.routines.get(&routine) {
            return function;
        }
        let open = self.code.open_function(&[&[Type::Address], params].concat());
        let outer = (
            std::mem::replace(&mut self.context, open.params[0]),
            std::mem::replace(&mut self.may_use_threads, true),
            std::mem::take(&mut self.axes),
            self.lookahead.take(),
        );
        body(self, &open.params[1..]);
        (self.context, self.may_use_threads, self.axes, self.lookahead) = outer;
        let success = self.success();
        let function = self.code.close_function(open, success);
        self.routines.insert(routine, function);
        function
    }

    /// Runs `body` with one of the emitter's fields set to `value`.
    fn with<T, R>(
        &mut self,
        field: fn(&mut Self) -> &mut T,
        value: T,
        body: impl FnOnce(&mut Self) -> R,
    ) -> R {
        let outer = std::mem::replace(field(self), value);
        let result = body(self);
        *field(self) = outer;
        result
    }

    /// Runs `body`, whose loops are not to be shared among threads.
    fn alone<R>(&mut self, body: impl FnOnce(&mut Self) -> R) -> R {
        self.with(|own| &mut own.may_use_threads, false, body)
    }

    /// Runs `body`, whose accesses ask for what lies this much further along a loop.
    fn looking_ahead<R>(
        &mut self,
        ahead: Option<(Value, Index)>,
        body: impl FnOnce(&mut Self) -> R,
    ) -> R {
        self.with(|own| &mut own.lookahead, ahead, body)
    }

    fn fresh_value(&mut self) -> Value {
        self.value_count += 1;
        Value(self.value_count - 1)
    }

    /// An index that stands for an `i64` variable.
    fn name(&mut self, var: Var) -> Index {
        if let Some(constant) = self.code.as_int(var) {
            return constant.into();
        }
        let value = self.fresh_value();
        self.scalars.insert(value, var.into());
        value.into()
    }

    fn whole(&mut self, extent: &Index) -> Span {
        Span { start: self.code.int(0), end: self.uniform(extent) }
    }

    fn wholes(&mut self, extents: &[Index]) -> Vec<Span> {
        extents.iter().map(|extent| self.whole(extent)).collect()
    }

    /// The values that a loop's counter takes here.
    fn span_of(&mut self, counter: Value, extent: &Index) -> Span {
        self.narrowed.get(&counter).copied().unwrap_or_else(|| self.whole(extent))
    }

    fn spans_of(&mut self, nest: &Nest) -> Vec<Span> {
        let loops = nest.region.params.iter().zip(&nest.extents);
        loops.map(|(&counter, extent)| self.span_of(counter, extent)).collect()
    }

    fn length(&mut self, span: Span) -> Var {
        self.code.sub(span.end, span.start)
    }

    /// At most `length` values of `span`, from `start`.
    fn part_of(&mut self, span: Span, start: Var, length: Var) -> Span {
        let end = self.code.add(start, length);
        Span { start, end: self.code.min(end, span.end) }
    }
}
