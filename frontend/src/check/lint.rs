//! Warns of variables that are never read.

use rustc_hash::FxHashSet;

use crate::diagnostic::Diagnostic;
use crate::syntax::ast::*;
use crate::syntax::scoped::Scope;

pub(super) fn unused_variables(body: &Block) -> Vec<Diagnostic> {
    let (mut scope, mut read, mut written) =
        (Scope::default(), FxHashSet::default(), FxHashSet::default());
    scope.block(body, &mut |expr, scope| match &expr.kind {
        ExprKind::Assign { place, .. } => written.extend(place.root().map(std::ptr::from_ref)),
        ExprKind::Name(Path { name, .. }) | ExprKind::Call(Path { name, .. }, _)
            if !written.contains(&std::ptr::from_ref(name)) =>
        {
            read.extend(scope.find(name));
        }
        _ => {}
    });
    let unused = scope
        .declared
        .iter()
        .enumerate()
        .filter(|(number, (name, is_index))| {
            !is_index && !name.text.starts_with('_') && !read.contains(number)
        });
    let warn = |(_, (name, _)): (usize, &(&Name, bool))| {
        Diagnostic::warning(name.span, format!("the variable `{name}` is never read"))
            .help(format!("if that is meant, name it `_{name}`"))
    };
    unused.map(warn).collect()
}
