//! The plan in plain words, by source line.

mod gpu;
mod reasons;

use std::fmt::{self, Write};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Index, Inst, Kernel, Nest, Op, Value};

use self::reasons::Reasons;
use crate::group::Member;
use crate::schedule::{Abreast, Guard, Tile, Version};
use crate::sweep::Sweep;

/// What the planner decided for one kernel and target.
#[derive(Clone)]
pub struct Report {
    text: String,
    /// What to call sizes and tensors.
    names: FxHashMap<Value, String>,
    /// The line and subject of the instruction that is being planned.
    line: u32,
    subject: String,
    shapes: FxHashMap<Value, String>,
    reasons: Rc<Reasons>,
    /// How many whole tensors the code may copy, apart from arrays whose layout does not suit it.
    pub copies: usize,
    /// How many nests there are.
    pub stages: usize,
    /// How many loops take many steps on each piece of their tensors.
    pub sweeps: usize,
    /// What else could have been decided.
    pub alternatives: crate::Alternatives,
}

impl Report {
    pub(crate) fn new(kernel: &Kernel) -> Report {
        let text = format!("kernel {}\n", kernel.name);
        let (names, shapes) = Default::default();
        let mut report = Report {
            text,
            names,
            line: 0,
            subject: String::new(),
            shapes,
            reasons: Rc::new(Reasons::of(kernel)),
            copies: 0,
            stages: 0,
            sweeps: 0,
            alternatives: Default::default(),
        };
        kernel.body.walk(&mut |inst| {
            let name = match inst.op {
                Op::ArgumentSize { param, axis, .. } => {
                    Some(format!("dim({}, {axis})", kernel.params[param].name))
                }
                Op::Argument { param, .. } => Some(kernel.params[param].name.clone()),
                _ => None,
            };
            report.names.extend(name.map(|name| (inst.results[0], name)));
            for &result in &inst.results {
                let ty = kernel.ty(result);
                if !ty.is_scalar() {
                    report
                        .shapes
                        .insert(result, format!("{}[{}]", ty.dtype, report.list(&ty.shape, ", ")));
                }
            }
        });
        report
    }

    fn name(&self, value: Value) -> String {
        self.names
            .get(&value)
            .or(self.shapes.get(&value))
            .cloned()
            .unwrap_or_else(|| value.to_string())
    }

    fn list(&self, indices: &[Index], separator: &str) -> String {
        let texts: Vec<String> =
            indices.iter().map(|index| index.display(&|value| self.name(value))).collect();
        texts.join(separator)
    }

    fn say(&mut self, indent: usize, text: fmt::Arguments) {
        writeln!(self.text, "{:indent$}{text}", "").expect("a string takes any text");
    }

    pub(crate) fn enter(&mut self, inst: &Inst) {
        let verb = match inst.op {
            Op::Build(_) => "computes",
            Op::Scan { .. } => "scans into",
            Op::Update(_) => "updates",
            Op::Reduce { .. } => "reduces to",
            Op::If { .. }
                if !inst.results.iter().any(|result| self.shapes.contains_key(result)) =>
            {
                return;
            }
            Op::Loop(_) | Op::If { .. } => "",
            _ => return,
        };
        let result = inst.results.first().and_then(|result| self.shapes.get(result));
        let (result, remarks) =
            (result.map_or("a scalar", String::as_str), self.reasons.remarks(inst));
        (self.line, self.subject) = (inst.line, format!("{verb} {result}{remarks}"));
    }

    pub(crate) fn copy(&mut self, tensor: Value, why: &str) {
        self.copies += 1;
        let (line, name) = (self.line, self.name(tensor));
        self.say(2, format_args!("line {line}: {name} is {why}"));
    }

    pub(crate) fn shared_loop(&mut self) {
        let line = self.line;
        self.say(2, format_args!("line {line}: threads share the loop's iterations"));
    }

    pub(crate) fn abreast(&mut self, plan: &Abreast) {
        let guards: Vec<String> =
            plan.version.guards.iter().map(|guard| self.guard(guard)).collect();
        let condition = if guards.is_empty() {
            String::new()
        } else {
            format!("if {}: ", guards.join(" and "))
        };
        let (line, Tile { copies, lanes }) = (self.line, plan.tile);
        self.say(
            2,
            format_args!(
                "line {line}: {condition}rows run side by side in {copies} x {lanes} lanes"
            ),
        );
    }

    pub(crate) fn sweep(&mut self, sweep: &Sweep) {
        let (line, buffers, lag) = (self.line, sweep.buffers.len(), sweep.lags[0]);
        self.sweeps += 1;
        self.say(
            2,
            format_args!(
                "line {line}: many steps run together, {lag} rows apart, in {buffers} buffers"
            ),
        );
    }

    pub(crate) fn group(&mut self, members: &[Member]) {
        let count = members.len();
        self.say(2, format_args!("the next {count} steps run together, a few rows at a time"));
        for member in members.iter().rev().filter(|member| !member.escapes) {
            let (line, name) = (member.inst.line, self.name(member.inst.results[0]));
            self.say(4, format_args!("line {line}: only those rows of {name} are stored"));
        }
        for member in members.iter().rev().filter(|member| member.folded().is_some()) {
            let (line, name) = (member.inst.line, self.name(member.inst.results[0]));
            self.say(4, format_args!("line {line}: those rows are folded into {name}"));
        }
    }

    pub(crate) fn wavefront(&mut self, rows: i64) {
        let line = self.line;
        self.say(2, format_args!("line {line}: {rows} rows run at once, each behind the last"));
    }

    pub(crate) fn band(&mut self) {
        self.say(4, format_args!("columns that a mask rules out for all those rows are skipped"));
    }

    pub(crate) fn mirror(&mut self) {
        self.say(4, format_args!("with many terms, one triangle is a copy of the other"));
    }

    pub(crate) fn stage(&mut self, nest: &Nest, versions: &[Rc<Version>]) {
        self.stages += 1;
        let (line, subject) = (self.line, self.subject.clone());
        self.say(2, format_args!("line {line}: {subject}"));
        let mut loops: Vec<(Value, String)> = (0..nest.extents.len())
            .map(|axis| (nest.region.params[axis], format!("axis {axis}")))
            .collect();
        nest.region.walk(&mut |inst| {
            let Op::Reduce { nest, .. } = &inst.op else {
                return;
            };
            for (&counter, extent) in nest.region.params.iter().zip(&nest.extents) {
                loops.push((
                    counter,
                    format!("the reduction over {}", self.list(std::slice::from_ref(extent), "")),
                ));
            }
        });
        for version in versions {
            let guards: Vec<String> =
                version.guards.iter().map(|guard| self.guard(guard)).collect();
            let condition = match (guards.is_empty(), versions.len()) {
                (_, 1) => String::new(),
                (true, _) => "otherwise: ".to_owned(),
                (false, _) => format!("if {}: ", guards.join(" and ")),
            };
            let choices = self.choices(version, &loops).join("; ");
            self.say(4, format_args!("{condition}{choices}"));
        }
    }

    fn guard(&self, guard: &Guard) -> String {
        match guard {
            Guard::AtLeast(extent, bound) => {
                format!("{} >= {bound}", self.list(std::slice::from_ref(extent), ""))
            }
            Guard::AtMost(extents, bound) => format!("{} <= {bound}", self.list(extents, " * ")),
            Guard::Any(guards) => {
                let guards: Vec<String> = guards.iter().map(|own| self.guard(own)).collect();
                format!("({})", guards.join(" or "))
            }
        }
    }

    fn choices(&self, version: &Version, loops: &[(Value, String)]) -> Vec<String> {
        if let Some(turned) = &version.turned {
            let turning = "the results are turned over".to_owned();
            return [self.choices(&turned.version, loops), vec![turning]].concat();
        }
        let tiled = loops.iter().filter_map(|(counter, name)| match version.tile(*counter) {
            Tile::SINGLE => None,
            Tile { copies, lanes: 1 } => Some(format!("{name} {copies} at a time")),
            Tile { copies, lanes } => Some(format!("{name} in {copies} x {lanes} lanes")),
        });
        let mut choices: Vec<String> = tiled.collect();
        choices.extend(version.record.map(|(axes, Tile { copies, lanes })| {
            format!("the last {axes} axes in {copies} x {lanes} lanes")
        }));
        if choices.is_empty() {
            choices.push("one point at a time".to_owned());
        }
        choices
            .extend(version.packs.iter().map(|pack| format!("packs {}", self.name(pack.tensor))));
        choices.extend(
            version.split.as_ref().map(|_| "a long reduction is cut into parts".to_owned()),
        );
        let in_words = version.product.as_ref().filter(|product| !product.in_words.is_empty());
        choices.extend(in_words.map(|own| format!("narrow tiles take {} terms at once", own.word)));
        if let Some(stencil) = &version.stencil {
            choices.extend((!stencil.middle.bounds.is_empty()).then(|| "borders apart".to_owned()));
            choices.extend(
                (stencil.copies > 1).then(|| format!("{} rows share loads", stencil.copies)),
            );
        }
        choices.push(if version.is_ordered { "in order" } else { "threaded if large" }.to_owned());
        choices
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
