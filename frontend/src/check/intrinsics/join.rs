//! Intrinsics whose elements come from different places in different parts of the result.

use tensor_kernel_kir::{
    self as kir, Binary, Compare, Condition, DType, FailureKind, Index, IndexOp, Piece,
};

use crate::check::require::fill;
use crate::check::value::{Operand, Tensor, Value, WORDS};
use crate::check::{Checked, Checker};
use crate::diagnostic::{Diagnostic, count};
use crate::element::Kinds;

/// A part of a joined tensor, and where it starts along the axis.
type Part = (Tensor, Index);

impl<'a> Checker<'a> {
    /// `concat`, or with `new_axis`, `stack`.
    pub(super) fn join(
        &mut self,
        parts: &Operand<'a>,
        axis: &Operand<'a>,
        new_axis: bool,
    ) -> Checked<Value<'a>> {
        let items: Vec<_> = match &parts.value {
            Value::List(group) | Value::Tuple(group) if !group.items.is_empty() => {
                group.items.iter().map(|item| item.clone().at(parts.span)).collect()
            }
            other => return self.expected(parts.span, "a list of tensors such as `[a, b]`", other),
        };
        let tensors = self.alike(&items, Kinds::ANY, "")?;
        let axis = self.axis(axis, self.rank(tensors[0]) + usize::from(new_axis))?;
        Ok(if new_axis { self.stack(&tensors, axis) } else { self.concat(&tensors, axis) }?.into())
    }

    /// The shape of the first part, which the others must share on every axis but `except`.
    fn shared_shape(&mut self, parts: &[Tensor], except: Option<usize>) -> Checked<Vec<Index>> {
        self.spend(parts.len())?;
        let first = self.shape(parts[0]).to_vec();
        for &part in &parts[1..] {
            let shape = self.shape(part).to_vec();
            let headline = |checker: &Self| {
                format!(
                    "cannot join the shapes {} and {}",
                    checker.shape_text(&first),
                    checker.shape_text(&shape)
                )
            };
            if shape.len() != first.len() {
                return self.error(self.span, headline(self));
            }
            for axis in (0..first.len()).filter(|&axis| Some(axis) != except) {
                self.agree(&first[axis], &shape[axis], |checker| {
                    headline(checker) + ": {} is not {}"
                })?;
            }
        }
        Ok(first)
    }

    pub(in crate::check) fn stack(&mut self, tensors: &[Tensor], axis: usize) -> Checked<Tensor> {
        let mut shape = self.shared_shape(tensors, None)?;
        shape.insert(axis, (tensors.len() as i64).into());
        let parts: Vec<_> =
            tensors.iter().copied().zip((0..).map(|start: i64| start.into())).collect();
        self.tabulate(&shape, tensors[0].ty, |checker, point| {
            let position = [&point[..axis], &point[axis + 1..]].concat();
            Ok(checker.read_part(&parts, &point[axis], &|_| position.clone()))
        })
    }

    fn concat(&mut self, tensors: &[Tensor], axis: usize) -> Checked<Tensor> {
        let mut shape = self.shared_shape(tensors, Some(axis))?;
        let (mut parts, mut end) = (Vec::new(), Index::ZERO);
        for &tensor in tensors {
            parts.push((tensor, end.clone()));
            end = self.index_operation(Binary::Add, &end, &self.shape(tensor)[axis].clone())?;
        }
        self.require_size(&end)?;
        shape[axis] = end;
        self.tabulate(&shape, tensors[0].ty, |checker, point| {
            let position = |start: &Index| {
                [&point[..axis], &[&point[axis] - start], &point[axis + 1..]].concat()
            };
            Ok(checker.read_part(&parts, &point[axis], &position))
        })
    }

    /// Reads from the part that `index` lies in, which is found by halving.
    fn read_part(
        &mut self,
        parts: &[Part],
        index: &Index,
        position: &dyn Fn(&Index) -> Vec<Index>,
    ) -> kir::Value {
        let (lower, upper) = parts.split_at(parts.len() / 2);
        let (tensor, start) = &upper[0];
        if lower.is_empty() {
            return self.builder.read(tensor.id, position(start));
        }
        let is_lower = self.compare_indices(Compare::Lt, index, start);
        self.choose(is_lower, |checker, is_lower| {
            checker.read_part(if is_lower { lower } else { upper }, index, position)
        })
    }

    pub(super) fn roll(
        &mut self,
        x: &Operand<'a>,
        shift: &Operand<'a>,
        axis: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        let x = self.any_tensor(x)?;
        let shape = self.shape(x).to_vec();
        let &[axis] = self.axes(axis, shape.len())?.as_slice() else {
            return self.fail(
                Diagnostic::error(self.span, "`roll` needs one axis")
                    .help("write `roll(x, shift, axis = 0)`"),
            );
        };
        let (length, shift) = (&shape[axis], self.index(shift, "a shift")?);
        let shift = self.wrapped(&shift, length)?;
        let rolled = self.tabulate(&shape, x.ty, |checker, point| {
            let wraps = checker.compare_indices(Compare::Lt, &point[axis], &shift);
            Ok(checker.choose(wraps, |checker, wraps| {
                let mut position = point.to_vec();
                position[axis] = &point[axis] - &shift + length * i64::from(wraps);
                checker.builder.read(x.id, position)
            }))
        })?;
        Ok(rolled.into())
    }

    /// What lies in `0..=length` and differs from `shift` by a multiple of `length`, if that is not 0.
    fn wrapped(&mut self, shift: &Index, length: &Index) -> Checked<Index> {
        let facts = self.builder.facts();
        let period = facts.operation(IndexOp::Max, length.clone(), 1.into());
        if facts.is_small(shift) && facts.is_non_negative(&-shift) && *shift != Index::ZERO {
            return Ok(length - facts.operation(IndexOp::Rem, -shift, period));
        }
        let remainder = self.index_operation(Binary::Rem, shift, &period)?;
        if self.builder.facts().is_non_negative(&remainder) {
            return Ok(remainder);
        }
        let wrapped = self.index_operation(Binary::Rem, &(remainder + &period), &period)?;
        self.builder
            .facts_mut()
            .assume(&Condition::InRange { index: wrapped.clone(), length: period });
        Ok(wrapped)
    }

    /// The room before and after each of `rank` axes.
    fn widths(&mut self, widths: &Operand<'a>, rank: usize) -> Checked<Vec<[Index; 2]>> {
        let pairs: Vec<_> =
            self.integer_list(widths).iter().map(|pair| self.integer_list(pair)).collect();
        if pairs.len() != rank || pairs.iter().any(|pair| pair.len() != 2) {
            let message = format!(
                "`pad` needs one `[before, after]` for each axis, and the tensor has {}",
                count(rank, "axis", "axes")
            );
            return self.fail(
                Diagnostic::error(widths.span, message)
                    .help(format!("write `[{}]`", vec!["[1, 1]"; rank].join(", "))),
            );
        }
        self.all(&pairs, |checker, pair| Ok([checker.size(&pair[0])?, checker.size(&pair[1])?]))
    }

    pub(super) fn pad(
        &mut self,
        x: &Operand<'a>,
        widths: &Operand<'a>,
        value: &Operand<'a>,
        mode: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        let tensors = self.alike(&[x.clone(), value.clone()], Kinds::ANY, "`pad`")?;
        let (x, filler) = (tensors[0], tensors[1]);
        if self.rank(filler) > 0 {
            return self.expected(value.span, "a scalar", &value.value);
        }
        let mode = match mode.value {
            Value::Word(word) if WORDS[1..].contains(&word) => word,
            _ => {
                return self.expected(
                    mode.span,
                    "`constant`, `edge`, `reflect` or `wrap`",
                    &mode.value,
                );
            }
        };
        let source = self.shape(x).to_vec();
        let widths = self.widths(widths, source.len())?;
        let padded: Vec<_> =
            (0..source.len()).filter(|&axis| widths[axis] != [Index::ZERO; 2]).collect();
        let mut shape = source.clone();
        for &axis in &padded {
            let extra = &widths[axis][0] + &widths[axis][1];
            shape[axis] = &source[axis] + &extra;
            self.require_size(&shape[axis])?;
            if mode != "constant" {
                self.require_something_to_repeat(&source[axis], extra, mode);
            }
        }
        if padded.is_empty() {
            return Ok(x.into());
        }
        let result = self.tabulate(&shape, x.ty, |checker, point| {
            let position: Vec<_> =
                point.iter().zip(&widths).map(|(index, [before, _])| index - before).collect();
            let beyond = |checker: &mut Self| {
                let mut position = position.clone();
                for &axis in &padded {
                    let folded = checker.folded(&position[axis], &source[axis], mode);
                    position[axis] = match mode {
                        "reflect" => checker.kept_near(folded, &position[axis], &widths[axis]),
                        _ => folded,
                    };
                }
                checker.builder.read(x.id, position)
            };
            if mode == "edge" {
                return Ok(beyond(checker));
            }
            let mut inside = checker.builder.constant(true.into());
            for &axis in &padded {
                for (op, bound) in [(Compare::Ge, &Index::ZERO), (Compare::Lt, &source[axis])] {
                    let within = checker.compare_indices(op, &position[axis], bound);
                    inside = checker.builder.binary(Binary::And, inside, within);
                }
            }
            Ok(checker.choose(inside, |checker, inside| match (inside, mode) {
                (true, _) => checker.builder.read(x.id, position.clone()),
                (false, "constant") => filler.id,
                (false, _) => beyond(checker),
            }))
        })?;
        Ok(result.into())
    }

    fn require_something_to_repeat(&mut self, length: &Index, extra: Index, mode: &str) {
        let template = format!("cannot pad an empty axis by {{}} in the mode `{mode}`");
        let message = fill(&template, [Piece::Value { dtype: DType::I64, rank: 0 }]);
        let site = self.site(Some(FailureKind::Shape), message);
        let occupied = Condition::InRange { index: Index::ZERO, length: length.clone() };
        self.builder.check_unless_empty(occupied, vec![extra.clone()], site, vec![extra]);
    }

    /// The same `reflection`, in a form that shows the planner how near to `index` it stays.
    fn kept_near(&self, reflection: Index, index: &Index, widths: &[Index; 2]) -> Index {
        let [Some(before), Some(after)] = widths.each_ref().map(Index::as_constant) else {
            return reflection;
        };
        let facts = self.builder.facts();
        let raised = facts.operation(IndexOp::Max, reflection, index - 2 * after);
        facts.operation(IndexOp::Min, raised, index + 2 * before)
    }

    /// The position in `0..length` that `index`, which may lie outside, stands for in `mode`.
    fn folded(&self, index: &Index, length: &Index, mode: &str) -> Index {
        let facts = self.builder.facts();
        let op = |op, a, b| facts.operation(op, a, b);
        let distance = || op(IndexOp::Max, index.clone(), -index);
        match mode {
            "edge" => op(IndexOp::Min, op(IndexOp::Max, index.clone(), Index::ZERO), length - 1),
            "reflect" => {
                let period = op(IndexOp::Max, length * 2 - 2, 1.into());
                let phase = op(IndexOp::Rem, distance(), period.clone());
                op(IndexOp::Min, phase.clone(), period - phase)
            }
            _ => {
                // A remainder needs a dividend that is not negative, so whole lengths are added first.
                let below = op(IndexOp::Max, -index, Index::ZERO);
                let lifted = index + &below + length - op(IndexOp::Rem, below, length.clone());
                op(IndexOp::Rem, lifted, length.clone())
            }
        }
    }
}
