//! A walk over the syntax tree that knows which names are bound on the way.

use rustc_hash::FxHashMap;

use super::ast::*;

/// The variables that are declared inside the tree being walked.
#[derive(Default)]
pub(crate) struct Scope<'a> {
    visible: FxHashMap<&'a str, Vec<usize>>,
    order: Vec<&'a str>,
    /// Every variable so far, and whether index notation declares it.
    pub declared: Vec<(&'a Name, bool)>,
}

type Visit<'v, 'a> = &'v mut dyn FnMut(&'a Expr, &Scope<'a>);

impl<'a> Scope<'a> {
    /// The position in `declared` of the variable that `name` means here.
    pub fn find(&self, name: &Name) -> Option<usize> {
        self.visible.get(&*name.text)?.last().copied()
    }

    fn declare(&mut self, name: &'a Name, is_index: bool) {
        self.visible.entry(&name.text).or_default().push(self.declared.len());
        self.order.push(&name.text);
        self.declared.push((name, is_index));
    }

    fn declare_pattern(&mut self, pattern: &'a Pattern) {
        match pattern {
            Pattern::Name { name, .. } => self.declare(name, false),
            Pattern::Tuple { items, .. } | Pattern::List { items, .. } => {
                items.iter().for_each(|item| self.declare_pattern(item))
            }
        }
    }

    fn forget(&mut self, mark: usize) {
        for name in self.order.drain(mark..) {
            self.visible.get_mut(name).and_then(Vec::pop);
        }
    }

    /// Visits every expression in `block`, outer ones first.
    pub fn block(&mut self, block: &'a Block, visit: Visit<'_, 'a>) {
        let mark = self.order.len();
        for statement in &block.statements {
            match statement {
                Statement::Let { pattern, ty, value } => {
                    ty.iter().for_each(|ty| ty.each_size(&mut |size| self.expr(size, visit)));
                    self.expr(value, visit);
                    self.declare_pattern(pattern);
                }
                Statement::Expr(expr) => self.expr(expr, visit),
            }
        }
        block.tail.iter().for_each(|tail| self.expr(tail, visit));
        self.forget(mark);
    }

    /// Visits `expr` and every expression in it, outer ones first.
    pub fn expr(&mut self, expr: &'a Expr, visit: Visit<'_, 'a>) {
        visit(expr, self);
        let mark = self.order.len();
        match &expr.kind {
            ExprKind::Block(block) => self.block(block, visit),
            ExprKind::If { condition, then, otherwise } => {
                self.expr(condition, visit);
                self.block(then, visit);
                otherwise.iter().for_each(|otherwise| self.expr(otherwise, visit));
            }
            ExprKind::Loop(looped) => {
                match &looped.kind {
                    LoopKind::For { variable, range, .. } => {
                        self.expr(range, visit);
                        self.declare(variable, false);
                    }
                    LoopKind::While(condition) => self.expr(condition, visit),
                    LoopKind::Forever => {}
                }
                self.block(&looped.body, visit);
            }
            ExprKind::Build(variables, body) | ExprKind::Reduce(_, variables, body) => {
                for variable in variables {
                    variable.range.iter().for_each(|range| self.expr(range, visit));
                    self.declare(&variable.name, true);
                }
                self.expr(body, visit);
            }
            ExprKind::Closure(params, body) => {
                params.iter().for_each(|param| self.declare_pattern(param));
                self.expr(body, visit);
            }
            _ => expr.each_child(&mut |child| self.expr(child, visit)),
        }
        self.forget(mark);
    }
}
