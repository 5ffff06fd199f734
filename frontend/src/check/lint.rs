//! Warns of variables that are never read.

use rustc_hash::FxHashSet;

use crate::diagnostic::Diagnostic;
use crate::syntax::ast::*;
use crate::syntax::scoped::Scope;

pub(super) fn unused_variables(function: &Function) -> Vec<Diagnostic> {
    let Some(body) = function.body.as_ref().filter(|_| !is_allowed(function, "unused_variables"))
    else {
        return Vec::new();
    };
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
    let unused = scope.declared.iter().enumerate().filter(|(number, (name, is_index))| {
        !is_index && !name.text.starts_with('_') && !read.contains(number)
    });
    unused.map(|(_, (name, _))| unused_variable(name)).collect()
}

fn unused_variable(name: &Name) -> Diagnostic {
    let warning = Diagnostic::warning(name.span, format!("the variable `{name}` is never read"));
    Diagnostic {
        unused_variable: Some(name.text.clone()),
        ..warning.help(format!("if that is meant, name it `_{name}`"))
    }
}

/// Whether an `#[allow(..)]` on the function covers `lint`, which is in rustc's group `unused`.
pub(super) fn is_allowed(function: &Function, lint: &str) -> bool {
    let lists =
        function.header.attributes.iter().filter_map(|attribute| attribute.strip_prefix("allow("));
    lists
        .flat_map(|list| list.split([',', ')']))
        .any(|name| [lint, "unused", "warnings"].contains(&name.trim()))
}
