//! Questions that the syntax tree answers by itself.

use super::ast::*;
use crate::element::Element;
use crate::source::Span;

impl Item {
    /// The name that the item defines.
    pub fn name(&self) -> Option<&Name> {
        match self {
            Item::Function(Function { name, .. })
            | Item::Extern(Function { name, .. })
            | Item::Const(Const { name, .. })
            | Item::Struct(Struct { name, .. })
            | Item::Broken(name) => Some(name),
            Item::Use { .. } => None,
        }
    }
}

impl Function {
    /// Whether every parameter has a type, so that Rust can call the function.
    pub fn is_kernel(&self) -> bool {
        self.params.iter().all(|param| param.ty.as_ref().is_some_and(Type::is_complete))
    }

    /// The parameter that `argument` is for, if it stands at `position` of a call.
    pub(crate) fn param_for(&self, position: usize, argument: &Argument) -> Option<&Param> {
        match &argument.name {
            Some(name) => self.params.iter().find(|param| param.name.text == name.text),
            None => self.params.get(position),
        }
    }

    /// Whether that parameter is `&mut`.
    pub(crate) fn lends(&self, position: usize, argument: &Argument) -> bool {
        self.param_for(position, argument).is_some_and(|param| param.passing == Passing::Lent)
    }

    /// The types of the parameters and the result, if they are all scalars passed by value.
    pub(crate) fn scalar_signature(&self) -> Option<(Vec<Element>, Option<Element>)> {
        let scalar = |ty: &Type| match &ty.kind {
            TypeKind::Named { name, sizes } if sizes.is_empty() => Element::named(&name.text),
            _ => None,
        };
        let params = self
            .params
            .iter()
            .map(|param| scalar(param.ty.as_ref().filter(|_| param.passing != Passing::Lent)?));
        let result = self.result.as_ref().map_or(Some(None), |ty| scalar(ty).map(Some))?;
        Some((params.collect::<Option<_>>()?, result))
    }
}

impl Type {
    /// Whether it leaves nothing but sizes to be inferred.
    pub(crate) fn is_complete(&self) -> bool {
        match &self.kind {
            TypeKind::Named { name, .. } => name.text != "_",
            TypeKind::Tuple(items) => items.iter().all(Type::is_complete),
            TypeKind::List { item, .. } => item.is_complete(),
            TypeKind::Inferred => false,
        }
    }

    /// Visits each size in the type.
    pub(crate) fn each_size<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        match &self.kind {
            TypeKind::Named { sizes, .. } => sizes.iter().for_each(visit),
            TypeKind::Tuple(items) => items.iter().for_each(|item| item.each_size(visit)),
            TypeKind::List { item, length } => {
                visit(length);
                item.each_size(visit);
            }
            TypeKind::Inferred => {}
        }
    }
}

impl Pattern {
    pub(crate) fn span(&self) -> Span {
        match self {
            Pattern::Name { name, .. } => name.span,
            Pattern::Tuple { span, .. } | Pattern::List { span, .. } => *span,
        }
    }
}

impl Path {
    pub(crate) fn span(&self) -> Span {
        self.qualifier.as_ref().unwrap_or(&self.name).span.to(self.name.span)
    }
}

impl Block {
    /// Visits each expression that stands directly in the block.
    pub(crate) fn each_child<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        for statement in &self.statements {
            match statement {
                Statement::Let { ty, value, .. } => {
                    ty.iter().for_each(|ty| ty.each_size(visit));
                    visit(value);
                }
                Statement::Expr(expr) => visit(expr),
            }
        }
        self.tail.as_deref().into_iter().for_each(visit);
    }

    /// Visits every expression in the block, outer ones first.
    pub(crate) fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        self.each_child(&mut |child| child.walk(visit));
    }

    /// Whether control plainly never reaches the end of the block.
    pub(crate) fn always_jumps(&self) -> bool {
        let last = self.tail.as_deref().or(match self.statements.last() {
            Some(Statement::Expr(expr)) => Some(expr),
            _ => None,
        });
        last.is_some_and(Expr::always_jumps)
    }
}

impl From<Name> for Expr {
    fn from(name: Name) -> Expr {
        Expr { span: name.span, kind: ExprKind::Name(Path { qualifier: None, name }) }
    }
}

impl Expr {
    /// The name, if the expression is nothing else.
    pub(crate) fn as_name(&self) -> Option<&Name> {
        match &self.kind {
            ExprKind::Name(Path { qualifier: None, name }) => Some(name),
            _ => None,
        }
    }

    /// The variable that a place such as `x[i].0` is part of.
    pub(crate) fn root(&self) -> Option<&Name> {
        match &self.kind {
            ExprKind::Index(base, _) | ExprKind::Field(base, _) => base.root(),
            _ => self.as_name(),
        }
    }

    /// Whether it is a range, perhaps with `.rev()` or `.step_by(n)` after it.
    pub(crate) fn is_range(&self) -> bool {
        match &self.kind {
            ExprKind::Call(_, arguments) => {
                arguments.first().is_some_and(|first| first.value.is_range())
            }
            kind => matches!(kind, ExprKind::Range(_)),
        }
    }

    /// What it counts towards the limit on operations, apart from its parts and what it calls.
    pub(crate) fn own_operations(&self) -> usize {
        match &self.kind {
            ExprKind::Binary(_, rest) => rest.len(),
            ExprKind::Call(..)
            | ExprKind::Cast(..)
            | ExprKind::Index(..)
            | ExprKind::Assign { .. } => 1,
            _ => 0,
        }
    }

    pub(crate) fn always_jumps(&self) -> bool {
        match &self.kind {
            ExprKind::Jump { .. } => true,
            ExprKind::Block(block) => block.always_jumps(),
            ExprKind::If { then, otherwise: Some(otherwise), .. } => {
                then.always_jumps() && otherwise.always_jumps()
            }
            _ => false,
        }
    }

    /// Whether it has a jump that may lead out of it.
    pub(crate) fn may_jump(&self) -> bool {
        let mut jumps = false;
        match &self.kind {
            ExprKind::Jump { .. } => jumps = true,
            ExprKind::Closure(..) | ExprKind::Build(..) | ExprKind::Reduce(..) => {}
            ExprKind::Loop(_) => self.walk(&mut |inner| {
                jumps |= matches!(inner.kind, ExprKind::Jump { kind: Jump::Return, .. })
            }),
            _ => self.each_child(&mut |child| jumps = jumps || child.may_jump()),
        }
        jumps
    }

    /// The first block, branch, loop or jump that passes `test` and is computed whenever this is.
    pub(crate) fn find_operand(&self, test: &dyn Fn(&Expr) -> bool) -> Option<&Expr> {
        let is_lazy = |operation: &Operation| operation.op.precedence() <= Precedence::LogicalAnd;
        match &self.kind {
            ExprKind::Block(_)
            | ExprKind::If { .. }
            | ExprKind::Loop(_)
            | ExprKind::Jump { .. } => Some(self).filter(|operand| test(operand)),
            ExprKind::Closure(..) | ExprKind::Build(..) | ExprKind::Reduce(..) => None,
            ExprKind::Binary(first, rest) if rest.iter().any(is_lazy) => first.find_operand(test),
            _ => {
                let mut found = None;
                self.each_child(&mut |child| found = found.or_else(|| child.find_operand(test)));
                found
            }
        }
    }

    /// Visits this expression and every one inside it, outer ones first.
    pub(crate) fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        visit(self);
        self.each_child(&mut |child| child.walk(visit));
    }

    /// Visits each expression that stands directly in this one.
    pub(crate) fn each_child<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        match &self.kind {
            ExprKind::Integer { .. }
            | ExprKind::Float { .. }
            | ExprKind::Bool(_)
            | ExprKind::Text(_)
            | ExprKind::Name(_)
            | ExprKind::Inferred => {}
            ExprKind::Unary(_, inner)
            | ExprKind::Cast(inner, _)
            | ExprKind::Field(inner, _)
            | ExprKind::Closure(_, inner)
            | ExprKind::Lend(inner) => visit(inner),
            ExprKind::Binary(first, rest) => {
                visit(first);
                rest.iter().for_each(|operation| visit(&operation.right));
            }
            ExprKind::Call(_, arguments) => arguments.iter().for_each(|a| visit(&a.value)),
            ExprKind::Index(base, subscripts) => {
                visit(base);
                for subscript in subscripts {
                    visit(&subscript.value);
                    subscript.step.iter().for_each(&mut *visit);
                }
            }
            ExprKind::Tuple(items) | ExprKind::List(items) => items.iter().for_each(visit),
            ExprKind::Struct(_, fields) => fields.iter().for_each(|(_, value)| visit(value)),
            ExprKind::Range(Range { start, end, .. }) => {
                start.iter().chain(end).for_each(|bound| visit(bound));
            }
            ExprKind::Build(variables, body) | ExprKind::Reduce(_, variables, body) => {
                variables.iter().flat_map(|variable| &variable.range).for_each(&mut *visit);
                visit(body);
            }
            ExprKind::Repeat { item: first, count: second }
            | ExprKind::Assign { place: first, value: second, .. } => {
                visit(first);
                visit(second);
            }
            ExprKind::Block(block) => block.each_child(visit),
            ExprKind::If { condition, then, otherwise } => {
                visit(condition);
                then.each_child(visit);
                otherwise.as_deref().into_iter().for_each(visit);
            }
            ExprKind::Loop(looped) => {
                if let LoopKind::For { range: head, .. } | LoopKind::While(head) = &looped.kind {
                    visit(head);
                }
                looped.body.each_child(visit);
            }
            ExprKind::Jump { value, .. } => value.as_deref().into_iter().for_each(visit),
        }
    }
}

impl IndexVariable {
    /// The first mention, in this variable's range, of one of `others`.
    pub fn depends_on(&self, others: &[IndexVariable]) -> Option<&Name> {
        let is_other = |name: &&Name| others.iter().any(|other| other.name.text == name.text);
        let mut found = None;
        self.range.as_ref()?.walk(&mut |expr| found = found.or(expr.as_name().filter(is_other)));
        found
    }
}
