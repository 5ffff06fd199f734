//! Blocks, statements and control flow.

use super::{Parser, is_reserved};
use crate::diagnostic::{Diagnostic, Fallible};
use crate::syntax::ast::*;
use crate::syntax::token::Delimiter;

impl Parser<'_> {
    pub(super) fn block(&mut self) -> Fallible<Block> {
        let mut block = Block { statements: Vec::new(), tail: None, span: self.span() };
        self.group(Delimiter::Brace, |parser| {
            while !parser.at_end() {
                if let Err(error) = parser.statement(&mut block) {
                    parser.diagnostics.push(*error);
                    while !parser.at_end() && !parser.eat(";") {
                        parser.skip();
                    }
                }
            }
            Ok(())
        })?;
        block.span = self.since(block.span);
        Ok(block)
    }

    fn statement(&mut self, block: &mut Block) -> Fallible<()> {
        let start = self.span();
        let mut attributes = self.attributes()?;
        let is_for = self.word_at(if self.sees("'") { 3 } else { 0 }) == Some("for");
        let is_parallel = is_for && attributes.take("parallel").is_some();
        let header = self.finish(attributes);
        if header.attributes.iter().any(|attribute| attribute.starts_with("cfg")) {
            return Diagnostic::error(self.since(start), "`#[cfg]` cannot leave out a statement")
                .help("put it on a whole kernel, or test a constant with `if`")
                .fail();
        }
        if self.eat(";") || self.at_end() {
            return Ok(());
        }
        if matches!(self.word_at(0), Some("let" | "const")) || self.sees_var_binding() {
            block.statements.push(self.binding()?);
            return self.end_statement();
        }
        if let Some(word @ ("fn" | "struct" | "use")) = self.word_at(0) {
            let message = format!("`{word}` items cannot stand inside a function");
            return Diagnostic::error(self.span(), message)
                .help("move it out of the function")
                .fail();
        }
        // As in Rust, a statement that starts with a block ends with it.
        let is_block = self.sees_block_like();
        let mut expr = if is_block { self.block_like()? } else { self.expr()? };
        if let ExprKind::Loop(looped) = &mut expr.kind
            && let LoopKind::For { parallel, .. } = &mut looped.kind
        {
            *parallel = is_parallel;
        }
        if self.at_end() {
            block.tail = Some(Box::new(expr));
            return Ok(());
        }
        block.statements.push(Statement::Expr(expr));
        if is_block { Ok(()) } else { self.end_statement() }
    }

    fn end_statement(&mut self) -> Fallible<()> {
        if self.eat(";") {
            return Ok(());
        }
        Diagnostic { span: self.previous_span(), ..self.expected("`;` after this") }.fail()
    }

    /// `var` is also a library function and may be a variable, so what follows it decides.
    fn sees_var_binding(&self) -> bool {
        if self.word_at(0) != Some("var") {
            return false;
        }
        if !self.opens_at(1, Delimiter::Parenthesis) {
            return self.word_at(1).is_some_and(|word| !is_reserved(word));
        }
        let mut after = 1 + self.tokens[self.at + 1].width();
        if self.opens_at(after, Delimiter::Bracket) {
            after += self.tokens[self.at + after].width();
        }
        self.assigns_at(after) || self.symbol_at(after, ":")
    }

    fn binding(&mut self) -> Fallible<Statement> {
        let mutable = self.word_at(0) == Some("var");
        self.skip();
        let pattern = self.pattern(mutable)?;
        let start = self.span();
        let variables =
            self.opens(Delimiter::Bracket).then(|| self.index_variables()).transpose()?;
        let ty = self.annotation()?;
        if !self.eat("=") {
            let help = self.sees(";").then_some("a variable needs a value from the start");
            return self.expected("`=`").maybe_help(help).fail();
        }
        let mut value = self.expr()?;
        if let Some(variables) = variables {
            let kind = ExprKind::Build(variables, Box::new(value));
            value = Expr { kind, span: self.since(start) };
        }
        Ok(Statement::Let { pattern, ty, value })
    }

    pub(super) fn pattern(&mut self, mutable: bool) -> Fallible<Pattern> {
        if self.opens(Delimiter::Parenthesis) {
            let tuple = |items, span| Pattern::Tuple { items, span };
            return self.parenthesised(|parser| parser.pattern(mutable), tuple);
        }
        if self.opens(Delimiter::Bracket) {
            let start = self.span();
            let items = self.list(Delimiter::Bracket, |parser| parser.pattern(mutable))?;
            return Ok(Pattern::List { items, span: self.since(start) });
        }
        let mutable = self.eat_word("mut") || mutable;
        Ok(Pattern::Name { name: self.name()?, mutable })
    }

    pub(super) fn sees_block_like(&self) -> bool {
        matches!(self.word_at(0), Some("if" | "for" | "while" | "loop"))
            || self.opens(Delimiter::Brace)
            || self.sees("'")
    }

    pub(super) fn block_like(&mut self) -> Fallible<Expr> {
        let start = self.span();
        let kind = if self.opens(Delimiter::Brace) {
            ExprKind::Block(self.block()?)
        } else if self.eat_word("if") {
            self.conditional()?
        } else {
            ExprKind::Loop(Box::new(self.looped()?))
        };
        Ok(Expr { kind, span: self.since(start) })
    }

    fn condition(&mut self) -> Fallible<Expr> {
        let outer = std::mem::replace(&mut self.in_condition, true);
        let condition = self.nested(Self::expr);
        self.in_condition = outer;
        condition
    }

    fn conditional(&mut self) -> Fallible<ExprKind> {
        let condition = Box::new(self.condition()?);
        let then = self.block()?;
        let otherwise = if !self.eat_word("else") {
            None
        } else if self.word_at(0) == Some("if") {
            Some(self.nested(Self::block_like)?)
        } else if self.opens(Delimiter::Brace) {
            Some(self.block_like()?)
        } else {
            return self.expected("`{` or `if`").fail();
        };
        Ok(ExprKind::If { condition, then, otherwise: otherwise.map(Box::new) })
    }

    fn label(&mut self) -> Fallible<Option<Name>> {
        self.eat("'").then(|| self.name()).transpose()
    }

    fn looped(&mut self) -> Fallible<Loop> {
        let label = self.label()?;
        if label.is_some() {
            self.expect(":")?;
        }
        let kind = if self.eat_word("for") {
            let variable = self.name()?;
            if !self.eat_word("in") {
                return self.expected("`in`").fail();
            }
            LoopKind::For { variable, range: self.condition()?, parallel: false }
        } else if self.eat_word("while") {
            LoopKind::While(self.condition()?)
        } else if self.eat_word("loop") {
            LoopKind::Forever
        } else {
            return self.expected("`for`, `while` or `loop`").fail();
        };
        Ok(Loop { label, kind, body: self.block()? })
    }

    pub(super) fn jump(&mut self, kind: Jump) -> Fallible<ExprKind> {
        self.skip();
        let label = if kind == Jump::Return { None } else { self.label()? };
        let has_value = kind != Jump::Continue && self.sees_operand();
        let value = has_value.then(|| self.nested(Self::expr)).transpose()?;
        Ok(ExprKind::Jump { kind, label, value: value.map(Box::new) })
    }
}
