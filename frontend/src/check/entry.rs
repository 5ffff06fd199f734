//! A kernel as Rust calls it: its KIR parameters, and the checks on their sizes.

use std::rc::Rc;

use tensor_kernel_kir::{self as kir, Compare, Condition, FailureKind, Index};

use super::layout::Layout;
use super::scope::{Context, Role};
use super::solve::{Equation, Unknowns};
use super::value::{Group, Records, Tensor, Value};
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::*;

/// One size of one argument: an axis of a tensor, or the length of a list.
struct Axis {
    formula: Option<Index>,
    /// As in "axis 1 of `x`".
    what: String,
    param: usize,
    axis: usize,
    /// How many lists it lies inside.
    lists: usize,
}

impl<'a> Checker<'a> {
    /// Checks `function` as a kernel, and gives what its KIR yields.
    pub fn kernel(
        &mut self,
        function: &'a Function,
        context: Context<'a>,
    ) -> Checked<Vec<kir::Value>> {
        self.at(function.name.span);
        self.in_frame(context, function.name.span, |checker| {
            let lent = checker.enter_kernel(function)?;
            let mut results = checker.run_body(function)?.ids();
            results.extend(lent.iter().flat_map(|&slot| checker.slots[slot].ids()));
            Ok(results)
        })
    }

    /// Declares the parameters and sizes, and gives the slots of the `&mut` parameters.
    fn enter_kernel(&mut self, function: &'a Function) -> Checked<Vec<usize>> {
        let mut unknowns = Unknowns::of_signature(&function.params);
        let mut layouts = self
            .all(&function.params, |checker, param| checker.param_layout(param, &mut unknowns))?;
        let mut axes = Vec::new();
        let mut lent = vec![None; layouts.len()];
        for ((param, layout), lent) in function.params.iter().zip(&mut layouts).zip(&mut lent) {
            let (mutable, mut own) = (param.passing == Passing::Lent, Vec::new());
            self.add_params(layout, &param.name.text, 0, mutable, &mut own);
            // Scalars come first, as they may be sizes of the tensors.
            if own.is_empty() {
                *lent = self.declare_argument(param, layout)?;
            }
            axes.push(own);
        }
        self.take_scalar_sizes(&mut unknowns)?;
        let sources = self.solve_arguments(&mut unknowns, axes.iter().flatten())?;
        self.name_sizes(&unknowns, &sources);
        self.declare_sizes(&unknowns);
        for (((param, layout), axes), lent) in
            function.params.iter().zip(&mut layouts).zip(&axes).zip(&mut lent)
        {
            if !axes.is_empty() {
                self.at(param.name.span);
                self.realise_layout(layout, &unknowns)?;
                for (axis, size) in axes.iter().zip(layout.sizes()) {
                    let message = Self::size_mismatch(axis, &unknowns, &sources);
                    self.check_axis(axis, &size.unwrap_or_default(), &message, &mut Vec::new());
                }
                *lent = self.declare_argument(param, layout)?;
            }
        }
        Ok(lent.into_iter().flatten().collect())
    }

    fn param_layout(
        &mut self,
        param: &'a Param,
        unknowns: &mut Unknowns<'a>,
    ) -> Checked<Layout<'a>> {
        let Some(ty) = &param.ty else {
            return Ok(Layout::Any);
        };
        let layout = self.formula_layout(ty, unknowns)?;
        if layout.sizes().contains(&None) {
            return self.fail(
                Diagnostic::error(ty.span, "a size of a kernel's parameter cannot be `_`")
                    .help("give it a name"),
            );
        }
        if param.passing == Passing::Lent && !matches!(layout, Layout::Tensor { .. }) {
            return self
                .error(ty.span, "only a tensor or a scalar can be a `&mut` parameter of a kernel");
        }
        Ok(layout)
    }

    /// Adds a KIR parameter for each tensor in `layout`, and lists its sizes in `axes`.
    fn add_params(
        &mut self,
        layout: &mut Layout<'a>,
        name: &str,
        lists: usize,
        mutable: bool,
        axes: &mut Vec<Axis>,
    ) {
        // A list has no parameter of its own, so its length is asked of the first tensor in it.
        let next = self.builder.kernel().params.len();
        match layout {
            Layout::Tensor { ty, sizes, param } => {
                let dtype = self.dtype(*ty);
                *param = self.builder.add_param(kir::Param {
                    name: name.into(),
                    dtype,
                    rank: sizes.len(),
                    lists,
                    mutable,
                });
                for (axis, formula) in sizes.iter().cloned().enumerate() {
                    axes.push(Axis {
                        formula,
                        what: format!("axis {axis} of `{name}`"),
                        param: next,
                        axis,
                        lists,
                    });
                }
            }
            Layout::Tuple(parts) => {
                for (position, part) in parts.iter_mut().enumerate() {
                    self.add_params(part, &format!("{name}.{position}"), lists, mutable, axes);
                }
            }
            Layout::Struct(definition, parts) => {
                for (field, part) in definition.fields.iter().zip(parts) {
                    self.add_params(
                        part,
                        &format!("{name}.{}", field.name.text),
                        lists,
                        mutable,
                        axes,
                    );
                }
            }
            Layout::List { length, item } => {
                axes.push(Axis {
                    formula: length.clone(),
                    what: format!("the list `{name}`"),
                    param: next,
                    axis: 0,
                    lists,
                });
                self.add_params(item, name, lists + 1, mutable, axes);
            }
            Layout::Any => {}
        }
    }

    /// Gives the axis behind each equation. The items of a list, which may be empty, come last.
    fn solve_arguments<'x>(
        &mut self,
        unknowns: &mut Unknowns<'a>,
        axes: impl Iterator<Item = &'x Axis>,
    ) -> Checked<Vec<&'x Axis>> {
        let (mut sources, listed): (Vec<_>, Vec<_>) = axes.partition(|axis| axis.lists == 0);
        self.add_equations(unknowns, &sources);
        self.solve_some(unknowns)?;
        if !unknowns.is_solved() {
            self.add_equations(unknowns, &listed);
            sources.extend(listed);
        }
        self.solve(unknowns)?;
        Ok(sources)
    }

    fn add_equations(&mut self, unknowns: &mut Unknowns<'a>, axes: &[&Axis]) {
        unknowns.equations.extend(axes.iter().map(|axis| Equation {
            formula: axis.formula.clone().unwrap_or_default(),
            actual: self.first_size(axis, 0),
        }));
    }

    /// The size of `axis` in the first item of each list from number `depth` on, or 0 if there is none.
    fn first_size(&mut self, axis: &Axis, depth: usize) -> Index {
        let items = vec![Index::ZERO; depth];
        if depth == axis.lists {
            return self.builder.argument_size(axis.param, items, axis.axis);
        }
        let length = self.builder.argument_size(axis.param, items, 0);
        let occupied = self.compare_indices(Compare::Gt, &length, &Index::ZERO);
        let size = self.choose(occupied, |checker, occupied| {
            let size = if occupied { checker.first_size(axis, depth + 1) } else { Index::ZERO };
            checker.builder.index(&size)
        });
        self.builder.facts_mut().assume(&Condition::Size(size.into()));
        size.into()
    }

    fn name_sizes(&mut self, unknowns: &Unknowns<'a>, sources: &[&Axis]) {
        let names = &mut self.size_names;
        for unknown in &unknowns.names {
            let (Some(value), Some(source)) = (&unknown.value, unknown.source) else {
                continue;
            };
            names.signature.push((unknown.name, value.clone(), sources[source].what.clone()));
            names.values.extend(
                value
                    .as_value()
                    .or(unknown.symbol.as_value())
                    .map(|value| (value, &*unknown.name.text)),
            );
            // With `R` solved as `size - 1`, the size is to be shown as `R + 1`.
            if let (None, Some((atoms @ [atom], 1))) = (value.as_value(), value.terms().next_back())
            {
                names
                    .solved
                    .push((atom.clone(), &unknown.symbol - (value - Index::term(atoms, 1))));
            }
        }
    }

    fn size_mismatch(axis: &Axis, unknowns: &Unknowns<'a>, sources: &[&Axis]) -> String {
        let formula = axis.formula.clone().unwrap_or_default();
        let mut message = match formula.as_constant() {
            Some(_) => format!("{} has size {{}}, but should have {{}}", axis.what),
            None => {
                format!("{} has size {{}}, but `{}` is {{}}", axis.what, unknowns.text(&formula))
            }
        };
        for unknown in &unknowns.names {
            if let Some(source) = unknown
                .source
                .filter(|_| unknown.symbol.any_value(&mut |symbol| formula.mentions(symbol)))
            {
                message += &format!("; `{}` comes from {}", unknown.name, sources[source].what);
            }
        }
        message
    }

    /// Checks that `axis` has `size` in every item of the lists that `items` does not yet pick from.
    fn check_axis(&mut self, axis: &Axis, size: &Index, message: &str, items: &mut Vec<Index>) {
        if items.len() == axis.lists {
            let actual = self.builder.argument_size(axis.param, items.clone(), axis.axis);
            return self.require(
                Condition::Equal(actual.clone(), size.clone()),
                FailureKind::Shape,
                message,
                &[&actual, size],
            );
        }
        let extent = self.builder.argument_size(axis.param, items.clone(), 0);
        items.push(self.builder.open_loop(Some(&extent), &[]).0);
        self.check_axis(axis, size, message, items);
        items.pop();
        let region = self.builder.close(Vec::new());
        self.builder.repeat(kir::Loop {
            extent: Some(extent),
            initial: Vec::new(),
            region,
            exits: false,
            parallel: false,
        });
    }

    /// Declares a parameter, and gives its slot if it is `&mut`.
    fn declare_argument(
        &mut self,
        param: &'a Param,
        layout: &Layout<'a>,
    ) -> Checked<Option<usize>> {
        let name = &param.name;
        self.at(name.span);
        let argument = self.load(layout, &[]).at(name.span);
        if param.passing == Passing::Lent {
            self.declare(&name.text, name.span, argument.value, Role::Lent);
            return Ok(Some(self.slots.len() - 1));
        }
        self.declare_param(param, &argument, Some(layout))?;
        Ok(None)
    }

    /// The part of the arguments that `layout` describes, in the given item of each enclosing list.
    pub fn load(&mut self, layout: &Layout<'a>, items: &[Index]) -> Value<'a> {
        let mut group = |parts: &[Layout<'a>]| {
            Group::new(parts.iter().map(|part| self.load(part, items)).collect())
        };
        match layout {
            Layout::Tuple(parts) => Value::Tuple(group(parts)),
            Layout::Struct(definition, parts) => Value::Struct(definition, group(parts)),
            Layout::Tensor { ty, sizes, param } => {
                let id = self.builder.argument(
                    *param,
                    items.to_vec(),
                    sizes.iter().flatten().cloned().collect(),
                );
                Tensor { id, ty: *ty }.into()
            }
            Layout::List { length, item } => Value::Records(Rc::new(Records {
                length: length.clone().unwrap_or_default(),
                item: (**item).clone(),
                within: items.to_vec(),
            })),
            Layout::Any => Value::Error,
        }
    }
}
