//! Operators, from the loosest to the tightest.

use super::Parser;
use crate::diagnostic::{Diagnostic, Fallible};
use crate::syntax::ast::*;
use crate::syntax::token::{Delimiter, Token, TokenKind};

impl Parser<'_> {
    pub(super) fn expr(&mut self) -> Fallible<Expr> {
        let start = self.span();
        let place = self.range()?;
        let op = self.operator();
        let width = op.map_or(0, |op| op.symbol().len());
        if !self.assigns_at(width) {
            return Ok(place);
        }
        self.at += width + 1;
        let (place, value) = (Box::new(place), Box::new(self.nested(Self::expr)?));
        Ok(Expr { kind: ExprKind::Assign { place, op, value }, span: self.since(start) })
    }

    /// Whether an optional expression is there, as after `..` or `return`.
    pub(super) fn sees_operand(&self) -> bool {
        let opens_body = self.in_condition && self.opens(Delimiter::Brace);
        !(self.at_end() || self.sees(",") || self.sees(";") || opens_body)
    }

    fn range(&mut self) -> Fallible<Expr> {
        let span = self.span();
        let mut start = None;
        if !self.sees("..") {
            let operand = self.binary(Precedence::Range)?;
            if self.sees(":") {
                let help = (!self.sees("::") || self.word_at(2).is_none())
                    .then_some("a range is written `a..b`");
                return self.expected("an operator").maybe_help(help).fail();
            }
            if !self.sees("..") {
                return Ok(operand);
            }
            start = Some(Box::new(operand));
        }
        if self.sees("...") {
            return Diagnostic::error(self.span(), "unexpected `...`")
                .help("write `..` for each whole axis; trailing axes may be left out")
                .fail();
        }
        let inclusive = self.eat("..=") || !self.eat("..");
        let end = (inclusive || self.sees_operand()).then(|| self.binary(Precedence::Range));
        let range = Range { start, end: end.transpose()?.map(Box::new), inclusive };
        Ok(Expr { kind: ExprKind::Range(range), span: self.since(span) })
    }

    /// The operator at the cursor, even if it starts a compound assignment.
    fn operator(&self) -> Option<BinaryOp> {
        let TokenKind::Punct { character, .. } = self.peek()?.kind else {
            return None;
        };
        match character {
            ',' | ';' | '.' => None,
            '*' if self.symbol_at(1, "*") => Some(BinaryOp::Power),
            _ => BinaryOp::ALL.into_iter().find(|op| self.sees(op.symbol())),
        }
    }

    /// Takes the operator at the cursor, if it binds more tightly than `context`.
    fn eat_operator(&mut self, context: Precedence) -> Option<(BinaryOp, crate::Span)> {
        let op = self.operator().filter(|op| op.precedence() > context)?;
        let (start, width) = (self.span(), op.symbol().len());
        if op.has_assignment() && self.assigns_at(width) {
            return None;
        }
        self.at += width;
        Some((op, self.since(start)))
    }

    fn binary(&mut self, context: Precedence) -> Fallible<Expr> {
        let start = self.span();
        let first = self.keeping_depth(Self::cast)?;
        let mut rest: Vec<Operation> = Vec::new();
        while let Some((op, span)) = self.eat_operator(context) {
            let compares = |op: BinaryOp| op.precedence() == Precedence::Comparison;
            if compares(op) && rest.last().is_some_and(|last| compares(last.op)) {
                return Diagnostic::error(span, "comparisons cannot be chained")
                    .help("join them with `&&`, as in `a < b && b < c`")
                    .fail();
            }
            rest.push(Operation { op, span, right: self.binary(op.precedence())? });
        }
        if rest.is_empty() {
            return Ok(first);
        }
        Ok(Expr { kind: ExprKind::Binary(Box::new(first), rest), span: self.since(start) })
    }

    fn cast(&mut self) -> Fallible<Expr> {
        let start = self.span();
        let mut expr = self.prefix()?;
        while self.eat_word("as") {
            self.deepen()?;
            let ty = self.name().map_err(|_| self.expected("an element type"))?;
            expr = Expr { kind: ExprKind::Cast(Box::new(expr), ty), span: self.since(start) };
            if self.eat_operator(Precedence::Prefix).is_some() {
                let exponent = self.prefix()?;
                return Diagnostic::error(self.since(start), "`**` cannot follow a cast")
                    .help(format!("write `({expr}) ** {}`", exponent.inside(Precedence::Cast)))
                    .fail();
            }
        }
        Ok(expr)
    }

    fn prefix(&mut self) -> Fallible<Expr> {
        let start = self.span();
        let Some(&Token { kind: TokenKind::Punct { character, .. }, .. }) = self.peek() else {
            return self.power();
        };
        if character == '&' && self.word_at(1) != Some("mut") {
            let help = "tensors are values, so leave out the `&`";
            return self.expected("an expression").help(help).fail();
        }
        self.at += match character {
            '&' => 2,
            '-' | '!' | '*' => 1,
            _ => return self.power(),
        };
        let operand = Box::new(self.nested(Self::prefix)?);
        let kind = match character {
            '&' => ExprKind::Lend(operand),
            '-' => ExprKind::Unary(UnaryOp::Negate, operand),
            '!' => ExprKind::Unary(UnaryOp::Not, operand),
            // A `&mut` parameter needs no `*`, but Rust habits put one there.
            _ if operand.root().is_some() => operand.kind,
            _ => return Diagnostic::error(start, "expected an expression, found `*`").fail(),
        };
        Ok(Expr { kind, span: self.since(start) })
    }

    fn power(&mut self) -> Fallible<Expr> {
        let start = self.span();
        let base = self.keeping_depth(Self::postfix)?;
        let Some((op, span)) = self.eat_operator(Precedence::Prefix) else {
            return Ok(base);
        };
        let power = Operation { op, span, right: self.nested(Self::prefix)? };
        Ok(Expr { kind: ExprKind::Binary(Box::new(base), vec![power]), span: self.since(start) })
    }

    fn postfix(&mut self) -> Fallible<Expr> {
        let start = self.span();
        let mut expr = self.primary()?;
        loop {
            let kind = if self.opens(Delimiter::Bracket) {
                ExprKind::Index(Box::new(expr), self.list(Delimiter::Bracket, Self::subscript)?)
            } else if !self.sees("..") && self.eat(".") {
                self.member(expr)?
            } else {
                return Ok(expr);
            };
            expr = Expr { kind, span: self.since(start) };
            self.deepen()?;
        }
    }

    fn subscript(&mut self) -> Fallible<Subscript> {
        if self.sees(":") {
            let help = match self.sees("::") {
                true => "a step is written `..;2`",
                false => "a whole axis is written `..`",
            };
            return self.expected("an index").help(help).fail();
        }
        let value = self.expr()?;
        let step = self.eat(";").then(|| self.expr()).transpose()?;
        Ok(Subscript { value, step })
    }

    /// What follows `base.`: a field, a position in a tuple, or a call.
    fn member(&mut self, base: Expr) -> Fallible<ExprKind> {
        if let Some(Token { kind: TokenKind::Literal(text), span }) = self.peek()
            && text.split('.').all(|part| part.parse::<u32>().is_ok())
        {
            // `pair.0.1` arrives with the number `0.1` in it.
            self.skip();
            let field = |base: Expr, position: &str| Expr {
                span: base.span.to(*span),
                kind: ExprKind::Field(Box::new(base), Name { text: position.into(), span: *span }),
            };
            return Ok(text.split('.').fold(base, field).kind);
        }
        let name = self.name()?;
        if self.opens(Delimiter::Parenthesis) {
            let mut arguments = vec![Argument { name: None, value: base }];
            arguments.extend(self.arguments()?);
            return Ok(ExprKind::Call(Path { qualifier: None, name }, arguments));
        }
        if let ExprKind::Integer { value, suffix: None } = base.kind
            && name.text.starts_with(['e', 'E'])
        {
            let signed = name.text.len() == 1 && (self.sees("-") || self.sees("+"));
            let mut exponent = name.text;
            for token in self.tokens[self.at..self.end].iter().take(if signed { 2 } else { 0 }) {
                exponent += &token.text();
                self.at += 1;
            }
            let message = format!("`{value}.{exponent}` is not a number");
            return Diagnostic::error(self.since(base.span), message)
                .help(format!("write `{value}.0{exponent}` or `{value}{exponent}`"))
                .fail();
        }
        Ok(ExprKind::Field(Box::new(base), name))
    }

    pub(super) fn arguments(&mut self) -> Fallible<Vec<Argument>> {
        self.list(Delimiter::Parenthesis, |parser| {
            let mut name = None;
            if parser.word_at(0).is_some() && parser.assigns_at(1) {
                name = Some(parser.name()?);
                parser.skip();
            }
            if let Some(word) =
                parser.word_at(0).filter(|_| parser.symbol_at(1, ":") && !parser.symbol_at(1, "::"))
            {
                parser.skip();
                return parser.expected("`=`").help(format!("write `{word} = ..`")).fail();
            }
            Ok(Argument { name, value: parser.expr()? })
        })
    }
}
