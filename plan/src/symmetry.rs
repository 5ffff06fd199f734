//! Recognises products such as `x.t() @ x`, whose two triangles are the same.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Binary, Compare, Index, Kernel, Nest, Op, Region, Unary, Value};

use crate::{cost, query};

/// The number of terms of a nest's longest reduction, if it has one and gives the same values with its
/// last two counters exchanged.
pub fn terms_if_symmetric(kernel: &Kernel, nest: &Nest) -> Option<Index> {
    let ([.., rows, columns], &[.., row, column]) =
        (nest.extents.as_slice(), nest.region.params.as_slice())
    else {
        return None;
    };
    let longest = nest.region.body.iter().find(|inst| cost::is_long_reduction(&inst.op))?;
    let terms = Index::product(&longest.op.nest()?.extents);
    if rows != columns
        || !query::is_flat(kernel, &nest.region)
        || terms.any_value(&mut |value| value >= nest.region.params[0])
    {
        return None;
    }
    let mut forms = Forms { next: kernel.types.len() as u32, ..Forms::default() };
    let plain = forms.of(&nest.region)?;
    forms.names = [(row, column), (column, row)].into_iter().collect();
    (forms.of(&nest.region)? == plain).then_some(terms)
}

#[derive(PartialEq, Eq, Hash)]
enum Form {
    Plain(Op),
    /// The magnitude of the difference of two values.
    Distance([Value; 2]),
    /// A result of a reduction, with its extents and terms.
    Folded(Value, Vec<Index>, Vec<Value>),
}

/// Gives one name to all values that are sure to be equal.
#[derive(Default)]
struct Forms {
    known: FxHashMap<Form, Value>,
    names: FxHashMap<Value, Value>,
    /// The operands of each name that is a difference.
    differences: FxHashMap<Value, [Value; 2]>,
    next: u32,
}

fn sorted(mut pair: [Value; 2]) -> [Value; 2] {
    pair.sort();
    pair
}

impl Forms {
    fn name(&self, value: Value) -> Value {
        self.names.get(&value).copied().unwrap_or(value)
    }

    fn indices(&self, indices: &[Index]) -> Vec<Index> {
        let rename = |index: &Index| index.substitute(&mut |value| Some(self.name(value).into()));
        indices.iter().map(rename).collect()
    }

    fn intern(&mut self, form: Form) -> Value {
        let fresh = Value(self.next + self.known.len() as u32);
        *self.known.entry(form).or_insert(fresh)
    }

    /// What stands for a value whose sign does not matter.
    fn unsigned(&mut self, value: Value) -> Value {
        let (name, pair) = (self.name(value), self.differences.get(&self.name(value)).copied());
        pair.map_or(name, |pair| self.intern(Form::Distance(sorted(pair))))
    }

    /// The names of what a region yields, if it only reads, computes and reduces.
    fn of(&mut self, region: &Region) -> Option<Vec<Value>> {
        for inst in &region.body {
            if let Op::Reduce { nest, combiner } = &inst.op {
                combiner.operators()?;
                let terms = self.of(&nest.region)?;
                for &result in &inst.results {
                    let form = Form::Folded(result, self.indices(&nest.extents), terms.clone());
                    let name = self.intern(form);
                    self.names.insert(result, name);
                }
                continue;
            }
            let op = self.renamed(&inst.op)?;
            let name = self.intern(Form::Plain(op.clone()));
            if let Op::Binary(Binary::Sub, a, b) = op {
                self.differences.insert(name, [a, b]);
            }
            self.names.insert(inst.results[0], name);
        }
        Some(region.results.iter().map(|&value| self.name(value)).collect())
    }

    fn renamed(&mut self, op: &Op) -> Option<Op> {
        use Binary::{Add, And, Mul, Or, Xor};
        Some(match *op {
            Op::Binary(Mul, a, b) if a == b => Op::Binary(Mul, self.unsigned(a), self.unsigned(a)),
            Op::Unary(Unary::Abs, a) => Op::Unary(Unary::Abs, self.unsigned(a)),
            Op::Binary(op @ (Add | Mul | And | Or | Xor), a, b) => {
                let [a, b] = sorted([self.name(a), self.name(b)]);
                Op::Binary(op, a, b)
            }
            Op::Compare(op @ (Compare::Eq | Compare::Ne), a, b) => {
                let [a, b] = sorted([self.name(a), self.name(b)]);
                Op::Compare(op, a, b)
            }
            Op::Read { tensor, ref indices } => Op::Read { tensor, indices: self.indices(indices) },
            _ => query::with_operands(op, |value| self.name(value))?,
        })
    }
}
