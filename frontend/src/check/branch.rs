//! Two-way branches, and the merging of what each side computes and assigns.

use std::collections::{BTreeMap, BTreeSet};

use tensor_kernel_kir::{self as kir, Op, Region, Scalar, Unary};

use super::value::Value;
use super::{Checked, Checker};
use crate::element::Kinds;
use crate::source::Span;

const SIDES: &str = "the two sides of the branch";
const SHAPE_RULE: &str = "a shape that leaves this branch or loop cannot be computed inside it";

struct Side<'a> {
    value: Checked<Value<'a>>,
    /// The outer slots that it assigned.
    changes: BTreeMap<usize, Value<'a>>,
    region: Region,
}

impl<'a> Checker<'a> {
    /// The value of `side(true)` or `side(false)`, as `condition` turns out. `spans` are theirs.
    pub fn branch(
        &mut self,
        condition: kir::Value,
        spans: [Span; 2],
        mut side: impl FnMut(&mut Self, bool) -> Checked<Value<'a>>,
    ) -> Checked<Value<'a>> {
        if let Some(truth) = self.builder.truth(condition) {
            return self.known_branch(truth, spans, side);
        }
        let (first, span) = (self.builder.value_count(), self.span);
        let then = self.side(condition, true, spans[0], None, &mut side);
        let otherwise = self.side(condition, false, spans[1], Some(&then), &mut side);
        self.at(span);
        let slots: BTreeSet<usize> =
            then.changes.keys().chain(otherwise.changes.keys()).copied().collect();
        let mut pairs = vec![[then.value?, otherwise.value?]];
        for slot in &slots {
            pairs.push(
                [&then.changes, &otherwise.changes]
                    .map(|changes| changes.get(slot).unwrap_or(&self.slots[*slot]).clone()),
            );
        }
        for pair in &mut pairs {
            for missing in 0..2 {
                if matches!(pair[missing], Value::Never) {
                    pair[missing] = self.placeholder(&pair[1 - missing].clone(), first)?;
                }
            }
        }
        let ids: Vec<_> =
            pairs.iter().flat_map(|[a, b]| a.ids().into_iter().zip(b.ids())).collect();
        let mut merged =
            self.merge(condition, [then.region, otherwise.region], &ids, first).into_iter();
        let value = pairs[0][0].with_ids(&mut merged);
        for (&slot, [like, _]) in slots.iter().zip(&pairs[1..]) {
            self.set_slot(slot, like.with_ids(&mut merged));
        }
        Ok(value)
    }

    fn side(
        &mut self,
        condition: kir::Value,
        truth: bool,
        span: Span,
        other: Option<&Side<'a>>,
        check: &mut impl FnMut(&mut Self, bool) -> Checked<Value<'a>>,
    ) -> Side<'a> {
        let (mark, outside, first) =
            (self.journal.len(), self.slots.len(), self.builder.value_count());
        self.builder.open_branch(condition, truth);
        let value = self.deeper(span, |checker| check(checker, truth));
        let mut changes = self.undo(mark, outside);
        let other = other.filter(|other| other.value.is_ok());
        let align = |checker: &mut Self, value: Value<'a>, like: Option<&Value<'a>>, what: &str| {
            let value =
                checker.settle_like(&value.at(span), like.unwrap_or(&Value::Never), what)?;
            checker.require_outer_shapes(&value, first, span, SHAPE_RULE)?;
            Ok(value)
        };
        let value = value.and_then(|value| {
            for (slot, change) in &mut changes {
                *change = align(
                    self,
                    change.clone(),
                    other.and_then(|other| other.changes.get(slot)),
                    "the results",
                )?;
            }
            align(self, value, other.and_then(|other| other.value.as_ref().ok()), SIDES)
        });
        Side { value, changes, region: self.builder.close(Vec::new()) }
    }

    /// Emits the `If`, and gives one value for each pair. Scalars that neither side computes are selected.
    fn merge(
        &mut self,
        condition: kir::Value,
        mut regions: [Region; 2],
        pairs: &[(kir::Value, kir::Value)],
        first: usize,
    ) -> Vec<kir::Value> {
        let mut merged = BTreeMap::new();
        let mut yielded = Vec::new();
        for &pair in pairs.iter().collect::<BTreeSet<_>>() {
            let [a, b] = [pair.0, pair.1].map(|id| match self.builder.as_constant(id) {
                Some(constant) => Some(self.builder.constant(constant)),
                None => ((id.0 as usize) < first).then_some(id),
            });
            let Some((a, b)) = a.zip(b).filter(|&(a, b)| a == b || self.builder.ty(a).is_scalar())
            else {
                yielded.push(pair);
                continue;
            };
            let selected = match [a, b].map(|id| self.builder.truth(id)) {
                [Some(false), Some(true)] => self.builder.unary(Unary::Not, condition),
                _ => self
                    .as_extreme(condition, [a, b])
                    .unwrap_or_else(|| self.builder.select(condition, a, b)),
            };
            merged.insert(pair, selected);
        }
        let does_work =
            |region: &Region| region.body.iter().any(|inst| !matches!(inst.op, Op::Const(_)));
        if !yielded.is_empty() || regions.iter().any(does_work) {
            (regions[0].results, regions[1].results) = yielded.iter().copied().unzip();
            let [then, otherwise] = regions;
            merged.extend(yielded.into_iter().zip(self.builder.branch(condition, then, otherwise)));
        }
        pairs.iter().map(|pair| merged[pair]).collect()
    }

    /// Something like `like`, for a path on which no one reads it. `like` was made from `first` on.
    pub fn placeholder(&mut self, like: &Value<'a>, first: usize) -> Checked<Value<'a>> {
        self.export_shapes(like, first, self.span, SHAPE_RULE)?;
        let zeros = like.ids().into_iter().map(|id| {
            let kir::Type { dtype, shape } = self.builder.ty(id).clone();
            self.builder
                .build_with(&shape, |builder, _| builder.constant(Scalar::from_int(dtype, 0)))
        });
        Ok(like.with_ids(&mut zeros.collect::<Vec<_>>().into_iter()))
    }

    /// Only one side is emitted. A user's other side must still have the right types.
    fn known_branch(
        &mut self,
        truth: bool,
        spans: [Span; 2],
        mut side: impl FnMut(&mut Self, bool) -> Checked<Value<'a>>,
    ) -> Checked<Value<'a>> {
        if self.in_library() {
            return side(self, truth);
        }
        let dead = self.dead_branch(|checker| side(checker, !truth)).unwrap_or(Value::Never);
        let live = side(self, truth)?;
        self.share_types(live, &dead, spans[usize::from(!truth)])
    }

    /// Checks code that cannot run, and drops what it emitted. Only the types of its value are valid.
    pub fn dead_branch(
        &mut self,
        check: impl FnOnce(&mut Self) -> Checked<Value<'a>>,
    ) -> Checked<Value<'a>> {
        let (mark, outside) = (self.journal.len(), self.slots.len());
        self.builder.open();
        let value = self
            .surrounded(|surroundings| surroundings.dead = true, |checker| checker.scoped(check));
        self.undo(mark, outside);
        self.builder.close(Vec::new());
        value
    }

    fn share_types(&mut self, live: Value<'a>, dead: &Value<'a>, span: Span) -> Checked<Value<'a>> {
        match (&live, dead) {
            (Value::Never, _) | (_, Value::Never) => Ok(live),
            (Value::Tuple(ours), Value::Tuple(theirs)) if self.same_grouping(&live, dead) => {
                let pairs = ours.items.iter().zip(&theirs.items);
                Ok(Value::tuple(self.all(pairs, |checker, (live, dead)| {
                    checker.share_types(live.clone(), dead, span)
                })?))
            }
            (Value::Tuple(_), _) | (_, Value::Tuple(_)) => self.error(
                span,
                format!("{SIDES} differ: {} and {}", self.describe(dead), self.describe(&live)),
            ),
            _ => match dead.ty() {
                Some(ty) => Ok(self.tensor_as(&live.at(span), ty)?.into()),
                None if dead.has_float_literal() => {
                    Ok(self.tensor(&live.at(span), Kinds::FLOAT, "the other side")?.into())
                }
                None => Ok(live),
            },
        }
    }
}
