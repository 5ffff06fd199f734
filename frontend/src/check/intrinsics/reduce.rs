//! The named reductions, which functions and index notation share.

use tensor_kernel_kir::{Binary, Combiner, Condition, FailureKind, Index, Region};

use crate::check::infer::Ty;
use crate::check::value::{Operand, Tensor, Value};
use crate::check::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::element::{Element, Kinds};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum Reducer {
    Sum,
    Product,
    Mean,
    Max,
    Min,
    Any,
    All,
    ArgMax,
    ArgMin,
    /// `Max`, but an empty axis is no error.
    Peak,
}

impl Reducer {
    pub const NAMES: [&str; 9] =
        ["sum", "prod", "mean", "max", "min", "any", "all", "argmax", "argmin"];

    pub fn named(name: &str) -> Option<Reducer> {
        use Reducer::*;
        let position = Reducer::NAMES.iter().position(|&other| other == name)?;
        Some([Sum, Product, Mean, Max, Min, Any, All, ArgMax, ArgMin][position])
    }

    pub fn kinds(self) -> Kinds {
        match self {
            Reducer::Sum | Reducer::Product => Kinds::SUMMABLE,
            Reducer::Mean => Kinds::FLOAT,
            Reducer::Any | Reducer::All => Kinds::BOOL,
            Reducer::Max | Reducer::Min | Reducer::Peak => Kinds::NUMBER,
            Reducer::ArgMax | Reducer::ArgMin => Kinds::ANY,
        }
    }

    pub fn gives_position(self) -> bool {
        matches!(self, Reducer::ArgMax | Reducer::ArgMin)
    }

    fn combiner(self) -> Combiner {
        match self {
            Reducer::Sum | Reducer::Mean => Combiner::Operator(Binary::Add),
            Reducer::Product => Combiner::Operator(Binary::Mul),
            Reducer::Max | Reducer::Peak => Combiner::Operator(Binary::Max),
            Reducer::Min => Combiner::Operator(Binary::Min),
            Reducer::Any => Combiner::Operator(Binary::Or),
            Reducer::All => Combiner::Operator(Binary::And),
            Reducer::ArgMax => Combiner::Position(Binary::Max),
            Reducer::ArgMin => Combiner::Position(Binary::Min),
        }
    }
}

/// The axes of a shape, divided into those that are reduced and those that are kept.
pub(super) struct Split {
    reduced: Vec<bool>,
    keepdims: bool,
    /// The shape of the result.
    pub kept: Vec<Index>,
    pub extents: Vec<Index>,
}

impl Split {
    pub fn new(shape: &[Index], axes: &[usize], keepdims: bool) -> Split {
        let reduced: Vec<_> = (0..shape.len()).map(|axis| axes.contains(&axis)).collect();
        let sizes = || shape.iter().cloned().zip(&reduced);
        let kept = sizes()
            .filter_map(
                |(size, &reduced)| {
                    if reduced { keepdims.then(|| 1.into()) } else { Some(size) }
                },
            )
            .collect();
        let extents = sizes().filter_map(|(size, &reduced)| reduced.then_some(size)).collect();
        Split { reduced, keepdims, kept, extents }
    }

    /// The position of the term at `inner` of the result's element at `outer`.
    pub fn position(&self, outer: &[Index], inner: &[Index]) -> Vec<Index> {
        let (mut outer, mut inner) = (outer.iter(), inner.iter());
        let indices = self.reduced.iter().filter_map(|&reduced| {
            let kept = (!reduced || self.keepdims).then(|| outer.next()).flatten();
            if reduced { inner.next() } else { kept }
        });
        indices.cloned().collect()
    }
}

impl<'a> Checker<'a> {
    pub(super) fn reduction(
        &mut self,
        reducer: Reducer,
        name: &str,
        x: &Operand<'a>,
        axis: &Operand<'a>,
        keepdims: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        let x = self.tensor(x, reducer.kinds(), &format!("`{name}`"))?;
        let (axes, keepdims) =
            (self.axes(axis, self.rank(x))?, self.switch(keepdims, "`keepdims`")?);
        if reducer.gives_position() && axes.len() != 1 {
            let message = format!("`{name}` needs one axis of {}", self.describe(&x.into()));
            let help = format!(
                "write `{name}(x, axis = -1)`, or `{name}(flatten(x))` for a row-major position"
            );
            return self.fail(Diagnostic::error(self.span, message).help(help));
        }
        Ok(self.reduce_axes(reducer, x, &axes, keepdims)?.into())
    }

    pub(in crate::check) fn reduce_axes(
        &mut self,
        reducer: Reducer,
        x: Tensor,
        axes: &[usize],
        keepdims: bool,
    ) -> Checked<Tensor> {
        if axes.is_empty() {
            return Ok(x);
        }
        let split = Split::new(self.shape(x), axes, keepdims);
        self.require_terms(reducer, &split.extents)?;
        self.fold_split(reducer, x, &split)
    }

    /// Reduces the first `count` axes. If they are empty, even `max` gives its identity.
    pub(in crate::check) fn fold_leading(
        &mut self,
        reducer: Reducer,
        x: Tensor,
        count: usize,
    ) -> Checked<Tensor> {
        let split = Split::new(self.shape(x), &Vec::from_iter(0..count), false);
        self.fold_split(reducer, x, &split)
    }

    fn fold_split(&mut self, reducer: Reducer, x: Tensor, split: &Split) -> Checked<Tensor> {
        let ty = if reducer.gives_position() { Ty::Known(Element::I64) } else { x.ty };
        self.tabulate(&split.kept, ty, |checker, outer| {
            let (_, region) = checker.nest(&split.extents, |checker, inner| {
                Ok(checker.read_wide(x, split.position(outer, inner)).into())
            })?;
            Ok(checker.fold(reducer, split.extents.clone(), region, x.ty).id)
        })
    }

    /// Checks that there are terms, if `reducer` has no answer for none.
    pub(in crate::check) fn require_terms(
        &mut self,
        reducer: Reducer,
        extents: &[Index],
    ) -> Checked<()> {
        if matches!(reducer, Reducer::Max | Reducer::Min | Reducer::ArgMax | Reducer::ArgMin) {
            let message =
                format!("`{}` of an empty axis has no value", Reducer::NAMES[reducer as usize]);
            for extent in extents {
                self.require(
                    Condition::InRange { index: Index::ZERO, length: extent.clone() },
                    FailureKind::Shape,
                    &message,
                    &[],
                );
            }
        }
        Ok(())
    }

    /// Reduces the terms that `region` yields, which are those of type `ty`, widened.
    pub(in crate::check) fn fold(
        &mut self,
        reducer: Reducer,
        extents: Vec<Index>,
        region: Region,
        ty: Ty,
    ) -> Tensor {
        let terms = Index::product(&extents);
        let mut id = self.builder.reduce(extents, region, reducer.combiner())[0];
        if reducer.gives_position() {
            return Tensor::of(id, Element::I64);
        }
        if reducer == Reducer::Mean {
            let terms = self.builder.index(&terms);
            let terms = self.builder.cast(terms, self.builder.dtype(id));
            id = self.builder.binary(Binary::Div, id, terms);
        }
        self.cast(Tensor { id, ty }, ty)
    }
}
