//! The element types of the language, and sets of them.

use std::fmt;

use tensor_kernel_kir::DType;

/// An element type. KIR treats `usize` as `u64`, but Rust and the language tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    /// A type that KIR has too.
    Plain(DType),
    /// `usize`
    Usize,
}

impl Element {
    pub(crate) const BOOL: Element = Element::Plain(DType::Bool);
    pub(crate) const I64: Element = Element::Plain(DType::I64);
    pub(crate) const F32: Element = Element::Plain(DType::F32);
    pub(crate) const F64: Element = Element::Plain(DType::F64);

    pub(crate) fn all() -> impl Iterator<Item = Element> {
        DType::ALL.into_iter().map(Element::Plain).chain([Element::Usize])
    }

    pub(crate) fn named(name: &str) -> Option<Element> {
        Element::all().find(|element| element.name() == name)
    }

    /// The type in KIR.
    pub fn dtype(self) -> DType {
        match self {
            Element::Plain(dtype) => dtype,
            Element::Usize => DType::U64,
        }
    }

    /// The name in Rust.
    pub fn name(self) -> &'static str {
        match self {
            Element::Plain(dtype) => dtype.name(),
            Element::Usize => "usize",
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A set of element types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kinds(u16);

impl Kinds {
    pub const NONE: Kinds = Kinds(0);
    pub const BOOL: Kinds = Kinds::of(&[DType::Bool]);
    pub const HALF: Kinds = Kinds::of(&[DType::F16, DType::BF16]);
    pub const FLOAT: Kinds = Kinds::of(&[DType::F32, DType::F64]).or(Kinds::HALF);
    const NARROW_INTEGER: Kinds = Kinds::of(&[DType::I8, DType::I16, DType::U8, DType::U16]);
    const WIDE_INTEGER: Kinds = Kinds::of(&[DType::I32, DType::I64, DType::U32, DType::U64])
        .or(Kinds::only(Element::Usize));
    pub const INTEGER: Kinds = Kinds::NARROW_INTEGER.or(Kinds::WIDE_INTEGER);
    pub const NUMBER: Kinds = Kinds::INTEGER.or(Kinds::FLOAT);
    pub const SIGNED: Kinds =
        Kinds::of(&[DType::I8, DType::I16, DType::I32, DType::I64]).or(Kinds::FLOAT);
    /// Those with room for a sum of many.
    pub const SUMMABLE: Kinds = Kinds::WIDE_INTEGER.or(Kinds::FLOAT);
    pub const BITS: Kinds = Kinds::INTEGER.or(Kinds::BOOL);
    pub const FLOAT_BITS: Kinds = Kinds::of(&[DType::U16, DType::U32, DType::U64]);
    pub const ANY: Kinds = Kinds::NUMBER.or(Kinds::BOOL);

    const fn of(dtypes: &[DType]) -> Kinds {
        match dtypes {
            [] => Kinds::NONE,
            [first, rest @ ..] => Kinds::only(Element::Plain(*first)).or(Kinds::of(rest)),
        }
    }

    pub const fn only(element: Element) -> Kinds {
        Kinds(match element {
            Element::Plain(dtype) => 1 << dtype as u16,
            Element::Usize => 1 << DType::ALL.len(),
        })
    }

    pub const fn or(self, other: Kinds) -> Kinds {
        Kinds(self.0 | other.0)
    }

    pub fn and(self, other: Kinds) -> Kinds {
        Kinds(self.0 & other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn is_within(self, other: Kinds) -> bool {
        self.0 & !other.0 == 0
    }

    pub fn contains(self, element: Element) -> bool {
        Kinds::only(element).is_within(self)
    }

    /// The member that a cast would most likely be to.
    pub fn typical(self) -> Element {
        let usual = [Element::Plain(DType::I32), Element::F32].into_iter().chain(Element::all());
        usual.into_iter().find(|&element| self.contains(element)).unwrap_or(Element::F32)
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Kinds::FLOAT => "floats",
            Kinds::INTEGER => "integers",
            Kinds::NUMBER => "numbers",
            Kinds::SIGNED => "signed numbers",
            Kinds::SUMMABLE => "floats, or integers of 32 bits or more",
            Kinds::BITS => "integers or `bool`",
            _ => {
                let members = Element::all().filter(|&element| self.contains(element));
                let names: Vec<_> = members.map(|element| format!("`{element}`")).collect();
                return f.write_str(&names.join(" or "));
            }
        })
    }
}
