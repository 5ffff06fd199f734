//! The variables, and parts of them, that can be written to.

use super::scope::{Binding, Place, Role};
use super::subscript::Selected;
use super::value::{Tensor, Value};
use super::{Checked, Checker, Reported};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::*;

impl<'a> Checker<'a> {
    pub fn writable(&mut self, name: &Name) -> Checked<Place> {
        let Some(Binding { place, role, span }) = self.binding(&name.text).cloned() else {
            return match self.find_constant(&name.text)? {
                Some(_) => self.error(name.span, format!("cannot assign to the constant `{name}`")),
                None => self.unknown_name(name),
            };
        };
        let (reason, help) = match role {
            _ if matches!(self.slots[place.slot], Value::Error) => return Err(Reported),
            Role::Mutable | Role::Lent if place.slot >= self.surroundings.frozen => {
                return Ok(place);
            }
            Role::Mutable | Role::Lent => {
                ("is declared outside the index notation", "write a `for` loop".into())
            }
            Role::Captured => {
                ("is declared outside the closure", "give the new value as the result".into())
            }
            Role::Immutable => ("is not mutable", format!("declare it with `let mut {name}`")),
            Role::Parameter => (
                "is a parameter that is not `&mut`",
                format!(
                    "to change the caller's value, declare `{name}: &mut ..`; \
                     for a copy, write `let mut {name} = {name};`"
                ),
            ),
            Role::Size => ("is a size", "copy it to a `let mut` variable".into()),
            Role::Counter | Role::Free(_) => {
                ("is a loop or index variable", "copy it to a `let mut` variable".into())
            }
        };
        let error = Diagnostic::error(name.span, format!("cannot change `{name}`, which {reason}"));
        self.fail(error.label(span, format!("`{name}` is declared")).help(help))
    }

    /// The place that `expr` names, which can be written to.
    pub fn place(&mut self, expr: &'a Expr) -> Checked<Place> {
        match self.masked_place(expr)? {
            (place, None) => Ok(place),
            (_, Some(_)) => self.refuse_mask(expr.span),
        }
    }

    /// As [`Self::place`], with the mask of `x[mask]` if there is one.
    pub fn masked_place(&mut self, expr: &'a Expr) -> Checked<(Place, Option<Tensor>)> {
        match &expr.kind {
            ExprKind::Name(Path { qualifier: None, name }) => Ok((self.writable(name)?, None)),
            ExprKind::Field(base, name) => {
                let mut place = self.place(base)?;
                let holder = self.holder(&place).clone();
                place.fields.push(self.field_position(&holder, name)?);
                Ok((place, None))
            }
            ExprKind::Index(base, subscripts) => {
                let mut place = self.place(base)?;
                let holder = self.holder(&place).clone();
                let Value::Tensor(tensor) = holder else {
                    return self.expected(base.span, "a tensor", &holder);
                };
                match self.select(tensor, &place.selections, subscripts, base, expr.span)? {
                    Selected::Mask(mask) => return Ok((place, Some(mask))),
                    Selected::Part(selection) => place.selections.push(selection),
                }
                Ok((place, None))
            }
            _ => self.error(expr.span, "only a variable, or a part of one, can be changed"),
        }
    }
}
