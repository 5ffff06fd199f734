//! Lists whose items may be of different Rust types.

use crate::Expr;

/// Some things that each convert to a `T`: a tuple of up to twelve, an array, a `Vec`, or a lone
/// expression or array.
pub trait Items<T> {
    /// Gives each to `take`, in order.
    fn each(self, take: impl FnMut(T));
}

pub(crate) fn collect<T, U>(items: impl Items<T>, convert: impl Fn(T) -> U) -> Vec<U> {
    let mut all = Vec::new();
    items.each(|item| all.push(convert(item)));
    all
}

impl<T, A: Into<T>, const N: usize> Items<T> for [A; N] {
    #[inline]
    fn each(self, take: impl FnMut(T)) {
        self.into_iter().map(A::into).for_each(take);
    }
}

impl<T, A: Into<T>> Items<T> for Vec<A> {
    fn each(self, take: impl FnMut(T)) {
        self.into_iter().map(A::into).for_each(take);
    }
}

impl<T: From<Expr>> Items<T> for Expr {
    fn each(self, mut take: impl FnMut(T)) {
        take(self.into());
    }
}

impl<T: From<Expr>> Items<T> for &Expr {
    fn each(self, take: impl FnMut(T)) {
        self.clone().each(take);
    }
}

impl<T> Items<T> for () {
    fn each(self, _: impl FnMut(T)) {}
}

impl From<()> for Expr {
    fn from((): ()) -> Expr {
        Expr::tuple(())
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $First:ident $($item:ident $Item:ident)*) => {
        impl<T, $First: Into<T>, $($Item: Into<T>),*> Items<T> for ($First, $($Item),*) {
            #[inline(always)]
            fn each(self, mut take: impl FnMut(T)) {
                let ($first, $($item),*) = self;
                take($first.into());
                $(take($item.into());)*
            }
        }

        impl<$First: Into<Expr>, $($Item: Into<Expr>),*> From<($First, $($Item),*)> for Expr {
            fn from(items: ($First, $($Item),*)) -> Expr {
                Expr::tuple(items)
            }
        }

        tuples!($($item $Item)*);
    };
}
tuples!(a A b B c C d D e E f F g G h H i I j J k K l L);
