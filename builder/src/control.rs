//! Branches, loops and jumps.

use rustc_hash::FxHashSet;

use crate::text::{Text, text};
use crate::{Block, Expr, Operator};

/// Each `else if` is a level of nesting, so a long `switch` is cut into chains of this many cases.
const CHAIN: usize = 32;

/// Names a loop, for a jump from within an inner one.
#[derive(Clone, Copy, Debug)]
pub struct Label(usize);

impl Label {
    fn text(self) -> Text {
        Text(Ok(format!("'loop_{}", self.0)))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Loops {
    /// The label of each enclosing loop, if it has been asked for.
    enclosing: Vec<Option<Label>>,
    labels: usize,
}

impl Block {
    /// `if condition { .. }`
    pub fn when(&mut self, condition: impl Into<Expr>, then: impl FnOnce(&mut Block)) {
        let then = self.braced(then);
        self.add(text!("if ", condition.into().operand(), " ", then));
    }

    /// `if condition { .. } else { .. }`, as a statement.
    pub fn branch(
        &mut self,
        condition: impl Into<Expr>,
        then: impl FnOnce(&mut Block),
        otherwise: impl FnOnce(&mut Block),
    ) {
        let choice = self.choose(condition, then, otherwise);
        self.add(choice.text);
    }

    /// `if condition { a } else { b }`, as an expression that evaluates one side.
    pub fn choose<A: Into<Expr>, B: Into<Expr>>(
        &mut self,
        condition: impl Into<Expr>,
        then: impl FnOnce(&mut Block) -> A,
        otherwise: impl FnOnce(&mut Block) -> B,
    ) -> Expr {
        let (then, otherwise) = (self.braced(then), self.braced(otherwise));
        Expr::loose(text!("if ", condition.into().operand(), " ", then, " else ", otherwise))
    }

    /// Runs the one case that equals `subject`, or else the default. `body` builds each case, and
    /// with `None` the default. No case falls through, and `break_` leaves the enclosing loop.
    pub fn switch(
        &mut self,
        subject: impl Into<Expr>,
        cases: impl IntoIterator<Item = i64>,
        mut body: impl FnMut(&mut Block, Option<i64>),
    ) {
        let (cases, mut seen) = (Vec::from_iter(cases), FxHashSet::default());
        if let Some(repeat) = cases.iter().find(|&case| !seen.insert(case)) {
            self.add(Text::mistake(format_args!("a `switch` has the case {repeat} twice")));
        }
        let whole = self.braced(|block| {
            // A case may change what the subject was computed from.
            let subject = block.bind("subject", subject);
            let chains = cases.chunks(CHAIN).map(|chain| {
                let arms = chain.iter().map(|&case| {
                    let arm = block.braced(|block| body(block, Some(case)));
                    text!("if ", subject.eq(case).text, " ", arm)
                });
                Text::joined(arms, " else ")
            });
            let chains = Text::joined(chains, "\n");
            let default = block.braced(|block| body(block, None));
            let differences = cases.iter().map(|&case| subject.ne(case));
            block.add(match differences.reduce(|all, next| all.binary(Operator::And, next)) {
                None => default,
                Some(_) if cases.len() <= CHAIN => text!(chains, " else ", default),
                Some(is_other) => text!(chains, "\nif ", is_other.text, " ", default),
            });
        });
        self.add(whole);
    }

    /// Adds a loop. `rest` gives all that follows its attribute and its label.
    fn looped(&mut self, attribute: &str, rest: impl FnOnce(&mut Block) -> Text) {
        self.loops.enclosing.push(None);
        let (_, rest) = self.scoped(rest);
        let label = self.loops.enclosing.pop().flatten().map(|label| text!(label.text(), ": "));
        self.add(text!(attribute, label.unwrap_or_default(), rest));
    }

    fn counted(
        &mut self,
        attribute: &str,
        name: &str,
        range: Expr,
        body: impl FnOnce(&mut Block, &Expr),
    ) {
        self.looped(attribute, |block| {
            let counter = block.declare(name);
            let body = block.braced(|block| body(block, &counter));
            text!("for ", counter.text, " in ", range.operand(), " ", body)
        });
    }

    /// `for name in range { .. }`. The library's `rev` and `step_by` give other ranges.
    pub fn for_each(
        &mut self,
        name: &str,
        range: impl Into<Expr>,
        body: impl FnOnce(&mut Block, &Expr),
    ) {
        self.counted("", name, range.into(), body);
    }

    /// `#[parallel] for name in range { .. }`, whose iterations must be independent or only accumulate.
    pub fn parallel_for(
        &mut self,
        name: &str,
        range: impl Into<Expr>,
        body: impl FnOnce(&mut Block, &Expr),
    ) {
        self.counted("#[parallel]\n", name, range.into(), body);
    }

    /// `while condition { .. }`
    pub fn while_(&mut self, condition: impl Into<Expr>, body: impl FnOnce(&mut Block)) {
        self.looped("", |block| {
            text!("while ", condition.into().operand(), " ", block.braced(body))
        });
    }

    /// `loop { .. }`
    pub fn loop_(&mut self, body: impl FnOnce(&mut Block)) {
        self.looped("", |block| text!("loop ", block.braced(body)));
    }

    /// The label of the innermost loop.
    pub fn label(&mut self) -> Label {
        self.loops.labels += 1;
        let new = Label(self.loops.labels);
        self.loops.enclosing.last_mut().map_or(new, |label| *label.get_or_insert(new))
    }

    /// `break;`
    pub fn break_(&mut self) {
        self.add("break;".into());
    }

    /// `continue;`
    pub fn continue_(&mut self) {
        self.add("continue;".into());
    }

    /// `break 'label;`
    pub fn break_from(&mut self, label: Label) {
        self.add(text!("break ", label.text(), ";"));
    }

    /// `continue 'label;`
    pub fn continue_with(&mut self, label: Label) {
        self.add(text!("continue ", label.text(), ";"));
    }

    /// `return value;`, where the value may be `()`.
    pub fn return_(&mut self, value: impl Into<Expr>) {
        self.add(text!("return ", value.into().text, ";"));
    }
}
