//! Messages whose values are known only when a kernel runs.

use crate::DType;

/// What went wrong in a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FailureKind {
    /// Sizes disagree, or one is negative or too large.
    Shape,
    /// An index or a slice lies outside its axis.
    Index,
    /// An integer was divided by zero, or raised to a negative power.
    Arithmetic,
    /// An `assert` was false.
    Assertion,
    /// Memory ran out.
    Allocation,
    /// There is no GPU that can do what was asked, or its driver failed.
    Device,
}

/// Part of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Piece<Text> {
    /// Shown as it is.
    Text(Text),
    /// The next value. Only `print` has ranks above zero.
    Value { dtype: DType, rank: usize },
}

/// Joins a message, asking `next_value` for the text of each value in turn.
pub fn render<Text: AsRef<str>>(
    pieces: &[Piece<Text>],
    mut next_value: impl FnMut(DType, usize) -> String,
) -> String {
    let mut message = String::new();
    for piece in pieces {
        match piece {
            Piece::Text(text) => message.push_str(text.as_ref()),
            Piece::Value { dtype, rank } => message.push_str(&next_value(*dtype, *rank)),
        }
    }
    message
}
