//! Rust's values as expressions. As in the language, a number takes its type from its use.

use std::ops::{Range, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive};

use crate::Expr;
use crate::text::Text;

/// A number as Rust's `{:?}` writes it, which reads back to the same bits.
fn number(written: &str) -> Expr {
    match (written.strip_prefix('-'), written) {
        (Some(magnitude), _) => -number(magnitude),
        (_, "inf") => Expr::name("INF"),
        (_, "NaN") => Expr::name("NAN"),
        _ => Expr::atom(written.into()),
    }
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl From<$type> for Expr {
            fn from(value: $type) -> Expr {
                number(&format!("{value:?}"))
            }
        }
    )*};
}
numbers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize f32 f64);

impl From<bool> for Expr {
    fn from(value: bool) -> Expr {
        Expr::atom(Text(Ok(value.to_string())))
    }
}

/// Text, for `print` and `assert`. It is never read as code; `str::parse` does that.
impl From<&str> for Expr {
    fn from(text: &str) -> Expr {
        Expr::atom(Text(Ok(format!("{text:?}"))))
    }
}

impl<E: Into<Expr>, const N: usize> From<[E; N]> for Expr {
    fn from(items: [E; N]) -> Expr {
        Expr::list(items)
    }
}

impl<E: Into<Expr>> From<Vec<E>> for Expr {
    fn from(items: Vec<E>) -> Expr {
        Expr::list(items)
    }
}

impl From<RangeFull> for Expr {
    fn from(_: RangeFull) -> Expr {
        Expr::range(None, "..", None)
    }
}

impl<E: Into<Expr>> From<Range<E>> for Expr {
    fn from(range: Range<E>) -> Expr {
        Expr::range(Some(range.start.into()), "..", Some(range.end.into()))
    }
}

impl<E: Into<Expr>> From<RangeFrom<E>> for Expr {
    fn from(range: RangeFrom<E>) -> Expr {
        Expr::range(Some(range.start.into()), "..", None)
    }
}

impl<E: Into<Expr>> From<RangeTo<E>> for Expr {
    fn from(range: RangeTo<E>) -> Expr {
        Expr::range(None, "..", Some(range.end.into()))
    }
}

impl<E: Into<Expr>> From<RangeInclusive<E>> for Expr {
    fn from(range: RangeInclusive<E>) -> Expr {
        let (start, end) = range.into_inner();
        Expr::range(Some(start.into()), "..=", Some(end.into()))
    }
}

impl<E: Into<Expr>> From<RangeToInclusive<E>> for Expr {
    fn from(range: RangeToInclusive<E>) -> Expr {
        Expr::range(None, "..=", Some(range.end.into()))
    }
}
