//! `break`, `continue` and `return`, as flags that guard the code after them.

use super::scope::Target;
use super::value::{Operand, Value};
use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;
use crate::source::Span;
use crate::syntax::ast::*;
use tensor_kernel_kir as kir;

impl<'a> Checker<'a> {
    /// The next operand of `whole` that control may jump out of, if it can be computed first.
    pub fn jumping_operand(&self, whole: &'a Expr) -> Option<&'a Expr> {
        let is_new =
            |operand: &Expr| !self.computed.iter().any(|(done, _)| std::ptr::eq(*done, operand));
        let found = (!self.in_library())
            .then(|| whole.find_operand(&|operand| operand.may_jump() && is_new(operand)));
        found.flatten().filter(|_| !self.may_have_effects(whole))
    }

    /// Computes `operand`, and then the rest of `whole` on the paths that have not jumped.
    pub fn with_computed(
        &mut self,
        operand: &'a Expr,
        whole: &'a Expr,
        returns: bool,
    ) -> Checked<Value<'a>> {
        let value = self.flow(operand, false)?;
        if matches!(value, Value::Never) {
            return Ok(value);
        }
        self.computed.push((operand, value));
        let value = self.unless_skipped(whole.span, |checker| checker.flow(whole, returns));
        self.computed.pop();
        value
    }

    pub fn push_target(&mut self, label: Option<&'a Name>, takes_value: bool) -> Target<'a> {
        let no = Value::from(self.boolean(false));
        let (skip, stop, value) =
            (self.new_slot(no.clone()), self.new_slot(no), self.new_slot(Value::Never));
        let target = Target { label, takes_value, skip, stop, value };
        self.frame_mut().targets.push(target);
        target
    }

    pub fn flag(&self, slot: usize) -> kir::Value {
        self.slots[slot].ids()[0]
    }

    /// The flag that says a jump has been taken, unless it is known that none has.
    pub fn skipping(&self) -> Option<kir::Value> {
        let skip = self.flag(self.frame().targets.last()?.skip);
        (self.builder.truth(skip) != Some(false)).then_some(skip)
    }

    /// Runs `check` on the paths that have not jumped.
    pub fn unless_skipped(
        &mut self,
        span: Span,
        mut check: impl FnMut(&mut Self) -> Checked<Value<'a>>,
    ) -> Checked<Value<'a>> {
        match self.skipping() {
            Some(skip) => self.branch(skip, [span; 2], |checker, skipped| {
                if skipped { Ok(Value::Never) } else { check(checker) }
            }),
            None => check(self),
        }
    }

    pub fn jump(
        &mut self,
        kind: Jump,
        label: Option<&Name>,
        value: Option<&'a Expr>,
        span: Span,
    ) -> Checked<Value<'a>> {
        let (keyword, targets) = (kind.keyword(), &self.frame().targets);
        let is_named = |target: &Target<'a>| {
            label.is_none_or(|label| target.label.is_some_and(|own| own.text == label.text))
        };
        let found = match kind {
            Jump::Return => Some(0),
            _ => targets.iter().rposition(is_named).filter(|&position| position > 0),
        };
        let Some(position) = found else {
            return match label {
                Some(label) => {
                    self.error(label.span, format!("no enclosing loop has the label `'{label}`"))
                }
                None => self.error(span, format!("`{keyword}` is outside any loop")),
            };
        };
        if position < self.frame().reachable {
            let error = Diagnostic::error(
                span,
                format!(
                    "`{keyword}` cannot leave index notation, a closure, a condition or an operand that has effects"
                ),
            );
            return self
                .fail(error.help(
                    "use `if` and `else` to give a value, or jump in a statement of its own",
                ));
        }
        let operand = match value {
            Some(value) if !targets[position].takes_value => {
                return self.error(value.span, "only `loop` can `break` with a value");
            }
            Some(value) => Some(self.flow(value, false)?.at(value.span)),
            None => (kind != Jump::Continue).then(|| Value::unit().at(span)),
        };
        self.leave(position, kind, operand)
    }

    /// Jumps to the target at `position`.
    pub fn leave(
        &mut self,
        position: usize,
        kind: Jump,
        operand: Option<Operand<'a>>,
    ) -> Checked<Value<'a>> {
        let targets = self.frame().targets[position..].to_vec();
        self.unless_skipped(self.span, |checker| {
            if let Some(operand) = &operand {
                let value = match operand.value {
                    Value::Never => return Ok(Value::Never),
                    _ if kind == Jump::Return => {
                        let result = checker.ascribe_result(operand)?.at(operand.span);
                        checker.end_path(&checker.frame().returns.clone(), result)?
                    }
                    _ => operand.value.clone(),
                };
                let earlier = checker.slots[targets[0].value].clone();
                let value =
                    checker.settle_like(&value.at(operand.span), &earlier, "the results")?;
                checker.set_slot(targets[0].value, value);
            }
            let yes = Value::from(checker.boolean(true));
            for (inward, target) in targets.iter().enumerate() {
                checker.set_slot(target.skip, yes.clone());
                if inward > 0 || kind == Jump::Break {
                    checker.set_slot(target.stop, yes.clone());
                }
            }
            Ok(Value::Never)
        })
    }
}
