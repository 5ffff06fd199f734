//! What has been fused into each nest, and why its tensor has not been fused into its readers.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Index, Inst, Kernel, Op, Region, Value};

use crate::query;

/// One use of a tensor, on the line of the outermost nest around it.
struct Use {
    line: u32,
    kind: UseKind,
}

#[derive(PartialEq)]
enum UseKind {
    Result,
    /// It is updated, carried, chosen or printed.
    Whole,
    /// A read by an update of what the tensor was computed from.
    Overwrites,
    /// A read that some loop repeats.
    Repeated,
    Once,
}

/// The uses of every tensor of a fused kernel.
pub struct Reasons(FxHashMap<Value, Vec<Use>>);

impl Reasons {
    pub fn of(kernel: &Kernel) -> Reasons {
        let mut finder = Finder {
            kernel,
            uses: FxHashMap::default(),
            around: Vec::new(),
            builds: FxHashMap::default(),
        };
        finder.region(&kernel.body);
        for &result in &kernel.body.results {
            finder.note(result, 0, UseKind::Result);
        }
        Reasons(finder.uses)
    }

    /// What follows the name of the tensor that `inst` makes.
    pub fn remarks(&self, inst: &Inst) -> String {
        let mut fused = BTreeSet::new();
        if let Some(nest) = inst.op.nest() {
            nest.region.walk(&mut |inner| {
                let is_work = !matches!(inner.op, Op::Const(_) | Op::Index(_));
                fused.extend(
                    Some(inner.line).filter(|&line| is_work && line != inst.line && line > 0),
                );
            });
        }
        let fused = (!fused.is_empty()).then(|| format!("fused with {}", lines(&fused)));
        let reason = self.reason(inst).map(|reason| format!("stored because {reason}"));
        let remarks: Vec<String> = fused.into_iter().chain(reason).collect();
        if remarks.is_empty() { String::new() } else { format!(" ({})", remarks.join("; ")) }
    }

    fn reason(&self, inst: &Inst) -> Option<String> {
        let uses: Vec<&Use> =
            inst.results.iter().filter_map(|result| self.0.get(result)).flatten().collect();
        let of_kind = |kind| uses.iter().find(|used| used.kind == kind).map(|used| used.line);
        let readers = lines(&uses.iter().map(|used| used.line).collect());
        if !matches!(inst.op, Op::Build(_) | Op::Scan { .. }) || uses.is_empty() {
            return None;
        }
        Some(if of_kind(UseKind::Result).is_some() {
            "it is a result".to_owned()
        } else if matches!(inst.op, Op::Scan { .. }) {
            "each element needs the one before".to_owned()
        } else if let Some(line) = of_kind(UseKind::Whole) {
            format!("line {line} needs it whole")
        } else if let Some(line) = of_kind(UseKind::Overwrites) {
            format!("line {line} overwrites what it is computed from")
        } else if let Some(line) = of_kind(UseKind::Repeated) {
            format!("line {line} reads each element many times")
        } else if uses.len() > inst.results.len() {
            format!("it is read in {} places, on {readers}", uses.len())
        } else {
            format!("it does not suit the loops of {readers}")
        })
    }
}

/// "line 3", "lines 3, 4".
fn lines(numbers: &BTreeSet<u32>) -> String {
    let texts: Vec<String> = numbers.iter().map(u32::to_string).collect();
    format!("line{} {}", if texts.len() == 1 { "" } else { "s" }, texts.join(", "))
}

struct Finder<'k> {
    kernel: &'k Kernel,
    uses: FxHashMap<Value, Vec<Use>>,
    /// The enclosing instructions, outermost first, each with the first value inside it.
    around: Vec<(&'k Inst, Value)>,
    builds: FxHashMap<Value, &'k Region>,
}

impl<'k> Finder<'k> {
    fn note(&mut self, tensor: Value, line: u32, kind: UseKind) {
        if !self.kernel.ty(tensor).is_scalar() {
            self.uses.entry(tensor).or_default().push(Use { line, kind });
        }
    }

    fn region(&mut self, region: &'k Region) {
        for inst in &region.body {
            if let Op::Read { tensor, indices } = &inst.op {
                self.read(inst, *tensor, indices);
                continue;
            }
            if let Op::Build(nest) = &inst.op {
                self.builds.extend(inst.results.iter().map(|&result| (result, &nest.region)));
            }
            inst.op.for_each_operand(&mut |value| self.note(value, inst.line, UseKind::Whole));
            self.around.push((inst, query::first_value_inside(&inst.op)));
            for inner in inst.op.regions() {
                self.region(inner);
                inner.results.iter().for_each(|&value| self.note(value, inst.line, UseKind::Whole));
            }
            self.around.pop();
        }
    }

    fn read(&mut self, read: &Inst, tensor: Value, indices: &[Index]) {
        // Loops that also enclose the tensor's own instruction repeat nothing.
        let later = self.around.iter().filter(|&&(_, first)| first > tensor);
        let readers: Vec<&Inst> = later.map(|&(inst, _)| inst).collect();
        let is_source = |target| {
            self.builds.get(&tensor).is_some_and(|own| query::reads(own, |read, _| read == target))
        };
        let ignores = |&counter: &Value| !indices.iter().any(|index| index.mentions(counter));
        let repeats = |inst: &&Inst| match &inst.op {
            Op::Loop(repeat) => ignores(&repeat.region.params[0]),
            op => op.nest().is_some_and(|nest| {
                let mut loops = nest.region.params.iter().zip(&nest.extents);
                loops.any(|(counter, extent)| extent.as_constant() != Some(1) && ignores(counter))
            }),
        };
        let kind = if readers
            .iter()
            .any(|inst| matches!(&inst.op, Op::Update(update) if is_source(update.target)))
        {
            UseKind::Overwrites
        } else if readers.iter().any(repeats) {
            UseKind::Repeated
        } else {
            UseKind::Once
        };
        let nest = readers.iter().find(|inst| inst.op.nest().is_some());
        self.note(tensor, nest.map_or(read.line, |nest| nest.line), kind);
    }
}
