//! The size names of a signature. Its sizes are first read as formulas in those names, which are
//! then solved for from the sizes of the arguments.

use tensor_kernel_kir::{self as kir, Binary, Index, IndexOp};

use super::items::Namespace;
use super::layout::Layout;
use super::operators::arithmetic;
use super::scope::Role;
use super::size_arithmetic::formula_operation;
use super::value::Operand;
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::*;

/// Unknowns are numbered from here, past any KIR value.
const FIRST_UNKNOWN: u32 = 1 << 31;

pub(super) struct Unknown<'a> {
    pub name: &'a Name,
    /// What stands for it in a formula.
    pub symbol: Index,
    pub value: Option<Index>,
    /// The equation that gave the value.
    pub source: Option<usize>,
}

/// `formula` is the size `actual`.
pub(super) struct Equation {
    pub formula: Index,
    pub actual: Index,
}

#[derive(Default)]
pub(super) struct Unknowns<'a> {
    pub names: Vec<Unknown<'a>>,
    pub equations: Vec<Equation>,
    /// The parameters of a signature, in which any new name is a new unknown.
    signature: Option<&'a [Param]>,
}

impl<'a> Unknowns<'a> {
    pub fn of_signature(params: &'a [Param]) -> Self {
        Unknowns { signature: Some(params), ..Unknowns::default() }
    }

    /// Names that stand for given formulas.
    pub fn fixed(names: impl Iterator<Item = (&'a Name, Option<Index>)>) -> Self {
        let unknown = |(name, symbol): (_, Option<_>)| Unknown {
            name,
            symbol: symbol.unwrap_or_default(),
            value: None,
            source: None,
        };
        Unknowns { names: names.map(unknown).collect(), ..Unknowns::default() }
    }

    /// One unknown for each name, and their symbols.
    pub fn open(names: &'a [Name]) -> (Self, Vec<Option<Index>>) {
        let mut unknowns = Unknowns::default();
        let symbols = names.iter().map(|name| Some(unknowns.add(name))).collect();
        (unknowns, symbols)
    }

    fn add(&mut self, name: &'a Name) -> Index {
        let symbol = Index::from(kir::Value(FIRST_UNKNOWN + self.names.len() as u32));
        self.names.push(Unknown { name, symbol: symbol.clone(), value: None, source: None });
        symbol
    }

    fn get(&self, value: kir::Value) -> Option<&Unknown<'a>> {
        self.names.get(value.0.checked_sub(FIRST_UNKNOWN)? as usize)
    }

    fn unsolved_in(&self, formula: &Index) -> Vec<kir::Value> {
        let mut unsolved = Vec::new();
        formula.for_each_value(&mut |value| {
            if self.get(value).is_some_and(|unknown| unknown.value.is_none())
                && !unsolved.contains(&value)
            {
                unsolved.push(value);
            }
        });
        unsolved
    }

    pub fn is_solved(&self) -> bool {
        self.names.iter().all(|unknown| unknown.value.is_some())
    }

    pub fn text(&self, formula: &Index) -> String {
        formula.display(&|value| {
            self.get(value).map_or("_".into(), |unknown| unknown.name.to_string())
        })
    }
}

impl<'a> Checker<'a> {
    pub fn formula_layout(
        &mut self,
        ty: &'a Type,
        unknowns: &mut Unknowns<'a>,
    ) -> Checked<Layout<'a>> {
        self.layout_with(ty, &mut |checker, size| checker.formula(size, unknowns))
    }

    fn formula(&mut self, expr: &'a Expr, unknowns: &mut Unknowns<'a>) -> Checked<Index> {
        let mut has_unknown = false;
        expr.walk(&mut |part| {
            has_unknown |= part.as_name().is_some_and(|name| self.is_unknown(name, unknowns))
        });
        if !has_unknown {
            let operand = self.operand(expr)?;
            return Ok(self.constant(&operand, "a size without names")?.into());
        }
        if let Some(name) = expr.as_name() {
            let known = unknowns.names.iter().find(|unknown| unknown.name.text == name.text);
            return Ok(known
                .map(|unknown| unknown.symbol.clone())
                .unwrap_or_else(|| unknowns.add(name)));
        }
        if let Some(size) = self.earlier_axis(expr, unknowns)? {
            return self.formula(size, unknowns);
        }
        let unsupported = Diagnostic::error(
            expr.span,
            "a size in a parameter's type can only use `+`, `-`, `*`, `/`, `%`, `** 2`, and `dim` of an earlier parameter",
        );
        let ExprKind::Binary(first, rest) = &expr.kind else {
            return self.fail(unsupported);
        };
        let mut left = self.formula(first, unknowns)?;
        for operation in rest {
            let right = self.formula(&operation.right, unknowns)?;
            self.at(operation.span);
            let result = match arithmetic(operation.op) {
                Some((op @ (Binary::Add | Binary::Sub | Binary::Mul), _)) => {
                    formula_operation(op, &left, &right)
                }
                Some((op @ (Binary::Div | Binary::Rem), _)) => {
                    if right.as_constant().is_some() {
                        self.require_division(&left.as_constant().unwrap_or(0).into(), &right)?;
                    }
                    formula_operation(op, &left, &right)
                }
                None if operation.op == BinaryOp::Power && right == 2.into() => {
                    formula_operation(Binary::Mul, &left, &left)
                }
                _ => return self.fail(unsupported),
            };
            left = result.map_or_else(|| self.overflow(), Ok)?;
        }
        Ok(left)
    }

    /// How the signature writes the size that `expr` asks for, if that is `dim` of an earlier parameter.
    fn earlier_axis(
        &mut self,
        expr: &'a Expr,
        unknowns: &Unknowns<'a>,
    ) -> Checked<Option<&'a Expr>> {
        let ExprKind::Call(path, arguments) = &expr.kind else { return Ok(None) };
        let (true, [tensor, axis]) = (path.name.text == "dim", &arguments[..]) else {
            return Ok(None);
        };
        let asked = tensor.value.as_name().map(|name| &name.text);
        let mut earlier =
            unknowns.signature.into_iter().flatten().take_while(|param| {
                param.ty.as_ref().is_none_or(|ty| !ty.span.contains(expr.span))
            });
        let ty = earlier
            .find(|param| Some(&param.name.text) == asked)
            .and_then(|param| param.ty.as_ref());
        match ty.map(|ty| &ty.kind) {
            Some(TypeKind::Named { name, sizes })
                if self.items.find(Namespace::Type, &name.text).is_none() =>
            {
                let axis = self.operand(&axis.value)?;
                Ok(Some(&sizes[self.axis(&axis, sizes.len())?]))
            }
            _ => Ok(None),
        }
    }

    fn is_unknown(&self, name: &Name, unknowns: &Unknowns<'a>) -> bool {
        let is_constant = self.items.find(Namespace::Constant, &name.text).is_some();
        unknowns.names.iter().any(|unknown| unknown.name.text == name.text)
            || unknowns.signature.is_some_and(|params| {
                !is_constant || params.iter().any(|param| param.name.text == name.text)
            })
    }

    /// Gives `operand` the element types of `layout`, and adds an equation for each of its sizes.
    pub fn measure(
        &mut self,
        operand: &Operand<'a>,
        layout: &Layout<'a>,
        what: &str,
        unknowns: &mut Unknowns<'a>,
    ) -> Checked<Operand<'a>> {
        let mut shapeless = layout.clone();
        let formulas: Vec<_> = shapeless.sizes_mut().into_iter().map(std::mem::take).collect();
        let value = self.ascribe(operand, &shapeless, what)?;
        let pairs = formulas.into_iter().zip(self.sizes_of(&value));
        unknowns.equations.extend(
            pairs.filter_map(|(formula, actual)| Some(Equation { formula: formula?, actual })),
        );
        Ok(value.at(operand.span))
    }

    /// Solves for each name that the equations determine. They are not checked to hold.
    pub fn solve_some(&mut self, unknowns: &mut Unknowns<'a>) -> Checked<()> {
        // A name that stands alone somewhere is bound there, and not solved from an earlier formula.
        let mut only_alone = true;
        loop {
            let mut progress = false;
            for number in 0..unknowns.equations.len() {
                let Equation { formula, actual } = &unknowns.equations[number];
                let &[symbol] = unknowns.unsolved_in(formula).as_slice() else {
                    continue;
                };
                let Some((slope, offset)) = formula
                    .linear_in(symbol)
                    .filter(|_| !only_alone || formula.as_value().is_some())
                else {
                    continue;
                };
                let position = (symbol.0 - FIRST_UNKNOWN) as usize;
                let (mut slope, mut excess) =
                    (self.realise(&slope, unknowns)?, actual - self.realise(&offset, unknowns)?);
                if slope.as_constant().is_some_and(|slope| slope < 0) {
                    (slope, excess) = (-&slope, -&excess);
                }
                // Where `M` is 0, any `N` makes `M * N` so, and 0 is taken.
                if slope.as_constant().is_none() && self.builder.facts().is_exact(&slope) {
                    slope = self.builder.facts().operation(IndexOp::Max, slope, 1.into());
                }
                let message = format!(
                    "no `{}` makes `{}` equal to {{}}",
                    unknowns.names[position].name,
                    unknowns.text(formula)
                );
                for size in [excess.clone(), &slope - 1] {
                    self.demand(
                        kir::Condition::Size(size),
                        kir::FailureKind::Shape,
                        &message,
                        &[actual],
                    )?;
                }
                unknowns.names[position].value =
                    Some(self.builder.facts().operation(IndexOp::Div, excess, slope));
                unknowns.names[position].source = Some(number);
                progress = true;
            }
            if !progress && !only_alone {
                return Ok(());
            }
            only_alone = false;
        }
    }

    pub fn solve(&mut self, unknowns: &mut Unknowns<'a>) -> Checked<()> {
        self.solve_some(unknowns)?;
        let Some(Unknown { name, .. }) =
            unknowns.names.iter().find(|unknown| unknown.value.is_none())
        else {
            return Ok(());
        };
        let error =
            Diagnostic::error(name.span, format!("no argument determines the size `{name}`"));
        self.fail(error.help(format!(
            "let `{name}` stand alone as an axis, or add the parameter `{name}: usize`"
        )))
    }

    /// The value of `formula`, whose unknowns have been solved for.
    pub fn realise(&mut self, formula: &Index, unknowns: &Unknowns<'a>) -> Checked<Index> {
        let mut outcome = Ok(());
        let value = formula.map_atoms(&mut |atom| {
            let Some((op, a, b)) = atom.as_operation() else {
                let solved = atom.as_value().and_then(|value| unknowns.get(value)?.value.clone());
                return solved.unwrap_or_else(|| atom.clone().into());
            };
            let result = self.realise(a, unknowns).and_then(|a| {
                let b = self.realise(b, unknowns)?;
                if matches!(op, IndexOp::Div | IndexOp::Rem) {
                    self.require_division(&a, &b)?;
                }
                Ok(self.builder.facts().operation(op, a, b))
            });
            result.map_err(|reported| outcome = Err(reported)).unwrap_or_default()
        });
        outcome.map(|()| value)
    }

    pub fn realise_layout(
        &mut self,
        layout: &mut Layout<'a>,
        unknowns: &Unknowns<'a>,
    ) -> Checked<()> {
        for size in layout.sizes_mut().into_iter().flatten() {
            *size = self.realise(size, unknowns)?;
            self.require_size(size)?;
        }
        Ok(())
    }

    /// Gives the unknowns that are scalar parameters their values.
    pub fn take_scalar_sizes(&mut self, unknowns: &mut Unknowns<'a>) -> Checked<()> {
        for unknown in &mut unknowns.names {
            if let Some(binding) = self.binding(&unknown.name.text).cloned() {
                let operand = self.read_place(&binding.place)?.at(unknown.name.span);
                unknown.value = Some(self.index(&operand, "a size")?);
            }
        }
        Ok(())
    }

    /// Declares the solved names as variables.
    pub fn declare_sizes(&mut self, unknowns: &Unknowns<'a>) {
        for unknown in unknowns.names.iter().filter(|unknown| unknown.source.is_some()) {
            let value = unknown.value.clone().unwrap_or_default();
            self.declare(&unknown.name.text, unknown.name.span, value.into(), Role::Size);
        }
    }
}
