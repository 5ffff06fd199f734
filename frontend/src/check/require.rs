//! Checks that are left to run time.

use tensor_kernel_kir::{self as kir, Condition, DType, FailureKind, Index, Piece};

use super::{Checked, Checker};
use crate::diagnostic::Diagnostic;

/// Splits `template` at its first `{}`s, one for each of `values`.
pub(super) fn fill(
    template: &str,
    values: impl IntoIterator<Item = Piece<String>>,
) -> Vec<Piece<String>> {
    let (mut pieces, mut rest) = (Vec::new(), template);
    for value in values {
        let Some((before, after)) = rest.split_once("{}") else {
            break;
        };
        pieces.extend([Piece::Text(before.to_owned()), value]);
        rest = after;
    }
    pieces.push(Piece::Text(rest.to_owned()));
    pieces
}

impl<'a> Checker<'a> {
    /// A place in the running kernel that fails, or with no `kind`, prints.
    pub fn site(&mut self, kind: Option<FailureKind>, message: Vec<Piece<String>>) -> kir::SiteId {
        let (file, line) = self
            .sources
            .line(self.span)
            .map_or((String::new(), 0), |(file, line)| (file.to_string(), line));
        self.builder.add_site(kir::Site { file, line, kind, message })
    }

    /// Checks `condition` when the kernel runs. Each `{}` of `template` shows one of `values`.
    pub fn require(
        &mut self,
        condition: Condition,
        kind: FailureKind,
        template: &str,
        values: &[&Index],
    ) {
        if !self.builder.proves(&condition) {
            let pieces = values.iter().map(|_| Piece::Value { dtype: DType::I64, rank: 0 });
            let site = self.site(Some(kind), fill(template, pieces));
            self.builder.check(
                condition,
                site,
                values.iter().map(|&value| value.clone()).collect(),
            );
        }
    }

    /// As [`Checker::require`], but a condition on constants is decided now.
    pub fn demand(
        &mut self,
        condition: Condition,
        kind: FailureKind,
        template: &str,
        values: &[&Index],
    ) -> Checked<()> {
        let is_constant = match &condition {
            Condition::True(value) => self.builder.as_constant(*value).is_some(),
            _ => condition.indices().iter().all(|index| index.as_constant().is_some()),
        };
        if is_constant && !self.builder.proves(&condition) {
            return self.fail_if_live(self.static_failure(template, values));
        }
        self.require(condition, kind, template, values);
        Ok(())
    }

    /// The message of a check, as a compile error.
    pub fn static_failure(&self, template: &str, values: &[&Index]) -> Diagnostic {
        let show = |text: String, value: &&Index| text.replacen("{}", &self.size_text(value), 1);
        Diagnostic::error(self.span, values.iter().fold(template.to_owned(), show))
    }

    /// Whether this is library code that vouches for its own indices and divisors.
    pub fn is_unchecked(&self) -> bool {
        self.frame().context.function.is_some_and(|function| function.unchecked)
    }
}
