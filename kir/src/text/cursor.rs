//! The small parts of the text form: words, numbers, quoted text, values, indices and types.

use std::fmt;
use std::str::FromStr;

use super::lowercase;
use crate::{DType, Index, IndexOp, Scalar, Type, Value};

/// Keeps a short text from asking for a large table of types.
const MOST_VALUES: u32 = 1 << 22;
/// Of regions and indices, which are read and verified by recursion.
const MOST_NESTING: usize = 256;

/// Why a text is not a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable(pub(super) String);

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unreadable {}

pub(super) type Read<T> = Result<T, Unreadable>;

pub(super) struct Cursor<'a> {
    text: &'a str,
    /// It never starts with white space.
    rest: &'a str,
    depth: usize,
}

fn continues_word(character: char) -> bool {
    character == '_' || character.is_alphanumeric()
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str) -> Self {
        Cursor { text, rest: text.trim_start_matches('\u{feff}').trim_start(), depth: 0 }
    }

    pub fn fail<T>(&self, message: impl fmt::Display) -> Read<T> {
        let line = 1 + self.text[..self.text.len() - self.rest.len()].matches('\n').count();
        Err(Unreadable(format!("line {line}: {message}")))
    }

    pub fn expected<T>(&self, what: impl fmt::Display) -> Read<T> {
        match self.rest.split_whitespace().next() {
            Some(found) => self.fail(format_args!("expected {what}, found `{found:.40}`")),
            None => self.fail(format_args!("expected {what}, found the end of the text")),
        }
    }

    pub fn at_end(&self) -> bool {
        self.rest.is_empty()
    }

    fn advance(&mut self, length: usize) {
        self.rest = self.rest[length..].trim_start();
    }

    fn run(&self, belongs: impl Fn(char) -> bool) -> &'a str {
        &self.rest[..self.rest.len() - self.rest.trim_start_matches(belongs).len()]
    }

    /// Whether `token` comes next, and is not just the start of a word.
    pub fn sees(&self, token: &str) -> bool {
        let after = self.rest.strip_prefix(token);
        after.is_some_and(|after| {
            !token.ends_with(continues_word) || !after.starts_with(continues_word)
        })
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.sees(token);
        if found {
            self.advance(token.len());
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Read<()> {
        if self.eat(token) { Ok(()) } else { self.expected(format_args!("`{token}`")) }
    }

    /// What `read` gives after `token`.
    pub fn after<T>(&mut self, token: &str, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        self.expect(token)?;
        read(self)
    }

    /// The same, if `token` is there.
    pub fn optional<T>(
        &mut self,
        token: &str,
        read: impl FnOnce(&mut Self) -> Read<T>,
    ) -> Read<Option<T>> {
        self.eat(token).then(|| read(self)).transpose()
    }

    /// One or more items, between commas.
    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Read<T>) -> Read<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Any number of items, within the two characters of `brackets`.
    pub fn list<T>(
        &mut self,
        brackets: &str,
        item: impl FnMut(&mut Self) -> Read<T>,
    ) -> Read<Vec<T>> {
        let (open, close) = brackets.split_at(1);
        self.expect(open)?;
        let items = if self.sees(close) { Vec::new() } else { self.separated(item)? };
        self.expect(close).map(|()| items)
    }

    pub fn enter(&mut self) -> Read<()> {
        self.depth += 1;
        match self.depth > MOST_NESTING {
            true => self.fail(format_args!("nesting is deeper than the limit of {MOST_NESTING}")),
            false => Ok(()),
        }
    }

    pub fn leave(&mut self) {
        self.depth -= 1;
    }

    /// A name, which ends where `end` starts.
    pub fn name(&mut self, end: char) -> Read<String> {
        let name = self.run(|character| character != end && !character.is_whitespace());
        if name.is_empty() {
            return self.expected("a name");
        }
        self.advance(name.len());
        Ok(name.to_owned())
    }

    /// The one of `choices` whose name comes next, if any.
    pub fn choice<T: Copy + fmt::Debug>(&mut self, choices: &[T]) -> Option<T> {
        let word = self.run(continues_word);
        let found = choices.iter().copied().find(|&choice| lowercase(choice) == word);
        found.inspect(|_| self.advance(word.len()))
    }

    pub fn number<T: FromStr>(&mut self) -> Read<T> {
        let digits = self.run(|character| character.is_ascii_digit());
        let number = digits.parse().or_else(|_| self.expected("a number"))?;
        self.advance(digits.len());
        Ok(number)
    }

    /// Text as `{:?}` writes it.
    pub fn quoted(&mut self) -> Read<String> {
        let mut is_escaped = false;
        let closes = |character| {
            let was_escaped = is_escaped;
            is_escaped = !was_escaped && character == '\\';
            !was_escaped && character == '"'
        };
        let length = self.rest.strip_prefix('"').and_then(|inside| inside.find(closes));
        let literal = length.map(|length| &self.rest[..length + 2]);
        let Some(literal) = literal.and_then(|literal| litrs::StringLit::parse(literal).ok())
        else {
            return self.expected("text in quotes");
        };
        self.advance(literal.raw_input().len());
        Ok(literal.value().to_owned())
    }

    pub fn scalar(&mut self, dtype: DType) -> Read<Scalar> {
        let text = self.run(|character| continues_word(character) || "+-.()".contains(character));
        let bits = text.strip_prefix("NaN(0x").and_then(|bits| bits.strip_suffix(')'));
        let scalar = match (dtype, bits) {
            (DType::Bool, _) => text.parse::<bool>().ok().map(Scalar::from),
            _ if dtype.is_integer() => text.parse().ok().and_then(|number| {
                Some(Scalar::from_int(dtype, number)).filter(|scalar| scalar.to_int() == number)
            }),
            (_, Some(bits)) => {
                u64::from_str_radix(bits, 16).ok().map(|bits| Scalar::from_bits(dtype, bits))
            }
            (DType::F64, _) => text.parse().ok().map(|x| Scalar::from_float(dtype, x)),
            _ => text.parse::<f32>().ok().map(|x| Scalar::from_float(dtype, x.into())),
        };
        let Some(scalar) = scalar else {
            return self.expected(format_args!("an operation, or a constant of type {dtype}"));
        };
        self.advance(text.len());
        Ok(scalar)
    }

    pub fn value(&mut self) -> Read<Value> {
        match self.after("%", Self::number)? {
            number @ ..MOST_VALUES => Ok(Value(number)),
            _ => self.fail(format_args!("values must be numbered below {MOST_VALUES}")),
        }
    }

    pub fn index(&mut self) -> Read<Index> {
        self.enter()?;
        let (mut sum, mut is_negative) = (Index::ZERO, self.eat("-"));
        loop {
            let mut term = self.factor()?;
            while self.eat("*") {
                let factor = self.factor()?;
                // Multiplying sums out could take exponential time, and none is ever written.
                if [&term, &factor].iter().any(|index| is_sum(index)) {
                    return self.fail("a product of sums must be multiplied out");
                }
                term = term * factor;
            }
            sum = if is_negative { sum - term } else { sum + term };
            is_negative = self.eat("-");
            if !is_negative && !self.eat("+") {
                self.leave();
                return Ok(sum);
            }
        }
    }

    fn factor(&mut self) -> Read<Index> {
        if self.sees("%") {
            return self.value().map(Index::from);
        }
        let function = self.choice(&[IndexOp::Min, IndexOp::Max]);
        if function.is_none() && !self.sees("(") {
            return self.number().map(|number: u64| number.cast_signed().into());
        }
        let mut index = self.after("(", Self::index)?;
        let operators = [("/", IndexOp::Div), ("%", IndexOp::Rem)];
        let op = match function {
            Some(op) => self.expect(",").map(|()| Some(op))?,
            None => operators.into_iter().find(|(symbol, _)| self.eat(symbol)).map(|(_, op)| op),
        };
        if let Some(op) = op {
            index = Index::operation(op, index, self.index()?);
        }
        self.expect(")").map(|()| index)
    }

    /// An element type, and its sizes as `size` reads them.
    fn shaped<T>(&mut self, size: impl FnMut(&mut Self) -> Read<T>) -> Read<(DType, Vec<T>)> {
        let dtype = self.choice(&DType::ALL).map_or_else(|| self.expected("a type"), Ok)?;
        Ok((dtype, if self.sees("[") { self.list("[]", size)? } else { Vec::new() }))
    }

    pub fn ty(&mut self) -> Read<Type> {
        self.shaped(Self::index).map(|(dtype, shape)| Type { dtype, shape })
    }

    /// The element and the rank of a type like `f32[_, _]`.
    pub fn blank_type(&mut self) -> Read<(DType, usize)> {
        self.shaped(|cursor| cursor.expect("_")).map(|(dtype, blanks)| (dtype, blanks.len()))
    }
}

fn is_sum(index: &Index) -> bool {
    index.terms().count() + usize::from(index.constant_term() != 0) > 1
}
