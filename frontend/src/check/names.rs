//! What names stand for: variables, constants and element types.

use super::infer::Ty;
use super::items::Namespace;
use super::scope::Context;
use super::value::{Tensor, Value, WORDS};
use super::{Checked, Checker, habits};
use crate::diagnostic::Diagnostic;
use crate::element::{Element, Kinds};
use crate::library;
use crate::source::Span;
use crate::syntax::ast::*;
use tensor_kernel_kir::{DType, Scalar};

fn float<'a>(double: f64) -> Value<'a> {
    Value::Float { double, single: double as f32 }
}

impl<'a> Checker<'a> {
    pub fn name(&mut self, name: &'a Name) -> Checked<Value<'a>> {
        if let Some(binding) = self.binding(&name.text) {
            let place = binding.place.clone();
            return self.read_place(&place);
        }
        if let Some(constant) = self.find_constant(&name.text)? {
            return self.constant_value(constant, name.span);
        }
        match &*name.text {
            "INF" => Ok(float(f64::INFINITY)),
            "NAN" => Ok(float(f64::NAN)),
            "PI" => Ok(float(std::f64::consts::PI)),
            word if WORDS.contains(&word) => Ok(Value::Word(word)),
            _ => self.unknown_name(name),
        }
    }

    pub fn unknown_name<T>(&mut self, name: &Name) -> Checked<T> {
        if self.items.incomplete {
            return self.fail_silently();
        }
        let error = Diagnostic::error(name.span, format!("cannot find `{name}` in this scope"));
        if let Some(advice) = habits::instead_of_value(&name.text) {
            return self.fail(error.help(advice));
        }
        let is_function = self.items.find(Namespace::Function, &name.text).is_some()
            || !library::lookup(&name.text, false).is_empty();
        let known = self
            .variable_names()
            .chain(self.items.names(Namespace::Constant))
            .chain(["INF", "NAN", "PI", "NewAxis"]);
        let mut error = error.suggest(&name.text, known.chain(WORDS));
        if is_function && error.helps.is_empty() {
            error = error.help(format!("`{name}` is a function; call it: `{name}(..)`"));
        }
        self.fail(error)
    }

    pub fn find_constant(&mut self, name: &str) -> Checked<Option<&'a Const>> {
        let item = if self.in_library() {
            library::lookup(name, true).first().map(library::Entry::item)
        } else {
            self.usable_item(Namespace::Constant, name)?
        };
        Ok(match item {
            Some(Item::Const(constant)) => Some(constant),
            _ => None,
        })
    }

    /// The user's item of that name. It fails if the item has been refused.
    pub fn usable_item(&mut self, space: Namespace, name: &str) -> Checked<Option<&'a Item>> {
        match self
            .items
            .find(space, name)
            .map(|index| (&self.items.all[index], self.items.is_usable(index)))
        {
            Some((Item::Broken(_), _) | (_, false)) => self.fail_silently(),
            found => Ok(found.map(|(item, _)| item)),
        }
    }

    /// A constant is evaluated at each use, so that each use can choose its type.
    pub fn constant_value(&mut self, constant: &'a Const, span: Span) -> Checked<Value<'a>> {
        let context = Context { library: constant.name.span.is_library(), ..Context::default() };
        self.in_frame(context, span, |checker| {
            let operand = checker.operand(&constant.value)?;
            let Some(ty) = &constant.ty else {
                return Ok(operand.value);
            };
            let layout = checker.layout(ty)?;
            if layout.is_size() {
                return Ok(checker.size_parameter(&operand, &constant.name.text)?.into());
            }
            checker.ascribe(&operand, &layout, &format!("`{}`", constant.name))
        })
    }

    pub fn associated_constant(&mut self, ty: &'a Name, name: &Name) -> Checked<Value<'a>> {
        const OF_FLOATS: [&str; 5] = ["EPSILON", "MIN_POSITIVE", "INFINITY", "NEG_INFINITY", "NAN"];
        let element = self.element_type(ty)?;
        let dtype = self.dtype(element);
        let fraction_bits = match dtype {
            DType::F16 => 10,
            DType::BF16 => 7,
            DType::F32 => 23,
            _ => 52,
        };
        let constant = match (&*name.text, dtype.is_float()) {
            ("MIN", false) | ("NEG_INFINITY", true) => Scalar::lowest(dtype),
            ("MAX", false) | ("INFINITY", true) => Scalar::highest(dtype),
            // The finite floats of greatest magnitude come just before the infinities.
            ("MIN", true) => Scalar::from_bits(dtype, Scalar::lowest(dtype).bits() - 1),
            ("MAX", true) => Scalar::from_bits(dtype, Scalar::highest(dtype).bits() - 1),
            ("EPSILON", true) => Scalar::from_float(dtype, 1.0 / (1_u64 << fraction_bits) as f64),
            ("MIN_POSITIVE", true) => Scalar::from_bits(dtype, 1 << fraction_bits),
            ("NAN", true) => Scalar::from_float(dtype, f64::NAN),
            (_, is_float) => {
                let known = OF_FLOATS.into_iter().filter(|_| is_float).chain(["MIN", "MAX"]);
                let message =
                    format!("`{}` has no constant `{name}`", self.infer.describe(element));
                return self.fail(Diagnostic::error(name.span, message).suggest(&name.text, known));
            }
        };
        Ok(Tensor { id: self.builder.constant(constant), ty: element }.into())
    }

    /// The element type or type parameter of that name.
    pub fn element_type(&mut self, name: &Name) -> Checked<Ty> {
        let generics = &self.frame().context.generics;
        let generic = generics.iter().find(|(generic, _)| *generic == name.text).map(|&(_, ty)| ty);
        if let Some(ty) = generic.or_else(|| Element::named(&name.text).map(Ty::Known)) {
            return Ok(ty);
        }
        if name.text == "_" {
            return Ok(self.open_type(name.span, Kinds::ANY, false));
        }
        if self.items.incomplete {
            return self.fail_silently();
        }
        let known = Element::all()
            .map(|element| element.name())
            .chain(generics.iter().map(|&(name, _)| name));
        let error = Diagnostic::error(name.span, format!("cannot find the type `{name}`"));
        self.fail(error.suggest(&name.text, known.chain(self.items.names(Namespace::Type))))
    }
}
