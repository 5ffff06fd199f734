//! Finds where attention scales its products, which need not take a division, or even a multiplication,
//! for each score. A sum may err by far more than either shortcut does.

use tensor_kernel_kir::{Binary, DType, Kernel, Op, Region, Scalar, Value};

use super::meanings::Meanings;

/// A float that is the same for every score.
#[derive(Clone, Copy)]
pub enum Number {
    Constant(Scalar),
    Outside(Value),
}

/// What becomes of the scaled product on its way to the softmax.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sequel {
    /// At most it is replaced by minus infinity, so that any positive scale can wait for the exponential.
    Masks,
    /// It is also rounded as the product was already, so that a scale can wait if it is a power of two.
    Rounding,
    Anything,
}

#[derive(Clone, Copy)]
pub struct Scaling {
    /// `result` is `product`, multiplied or divided by `scale`, which is `number` but for conversions.
    pub result: Value,
    pub product: Value,
    pub divides: bool,
    pub scale: Value,
    pub number: Number,
    /// The narrowest type among those conversions.
    narrowest: DType,
    pub sequel: Sequel,
}

impl Scaling {
    /// The types through which the number becomes the scale.
    pub fn conversions(self) -> impl Iterator<Item = DType> {
        [DType::F32, self.narrowest, DType::F32].into_iter()
    }

    /// The first scaling of `dot` in `regions`, the last of which yields the score.
    pub fn of(
        kernel: &Kernel,
        meanings: &Meanings,
        regions: &[&Region],
        dot: Value,
    ) -> Option<Scaling> {
        let mut insts = Vec::new();
        regions.iter().for_each(|region| region.walk(&mut |inst| insts.push(inst)));
        let source = |value: Value| meanings.unrounded(meanings.name(value));
        let score = meanings.name(regions.last()?.results[0]);
        insts.iter().find_map(|inst| {
            let Op::Binary(op @ (Binary::Mul | Binary::Div), a, b) = inst.op else { return None };
            let (product, scale) =
                if op == Binary::Mul && source(b) == dot { (b, a) } else { (a, b) };
            let (result, root) = (inst.results[0], source(scale));
            (source(product) == dot && kernel.ty(result).dtype == DType::F32).then_some(())?;
            let is_outside = meanings.op(root).is_none() && kernel.ty(root).dtype.is_float();
            let number = meanings
                .constant(root)
                .map(Number::Constant)
                .or(is_outside.then_some(Number::Outside(root)))?;
            let rounding = match meanings.op(meanings.name(product)) {
                Some(&Op::Cast(_, narrow)) => Some(kernel.ty(narrow).dtype),
                _ => None,
            };
            // A scale that is converted twice over could have been rounded twice.
            let narrow = match meanings.op(meanings.name(scale)) {
                Some(&Op::Cast(_, narrow)) if kernel.ty(narrow).dtype.is_half() => narrow,
                _ => meanings.name(scale),
            };
            let converts_root =
                |name| matches!(meanings.op(name), Some(&Op::Cast(_, from)) if from == root);
            (narrow == root || converts_root(narrow)).then_some(())?;
            let narrowest = kernel.ty(narrow).dtype;
            let is_alone =
                insts.iter().filter(|other| meanings.name(other.results[0]) == result).count() == 1;
            let sequel = if is_alone {
                sequel(meanings, score, (result, rounding))
            } else {
                Sequel::Anything
            };
            Some(Scaling {
                result,
                product,
                divides: op == Binary::Div,
                scale,
                number,
                narrowest,
                sequel,
            })
        })
    }
}

/// How `name` comes from a scaled product, which was rounded to some type before it was scaled.
fn sequel(
    meanings: &Meanings,
    name: Value,
    scaled @ (result, rounding): (Value, Option<DType>),
) -> Sequel {
    let masked = |condition: Value, sides: [Value; 2]| {
        let [a, b] = sides.map(|side| sequel(meanings, side, scaled));
        if meanings.depends_on(condition, result) { Sequel::Anything } else { a.max(b) }
    };
    match meanings.op(name) {
        _ if name == result => Sequel::Masks,
        Some(Op::Const(constant))
            if constant.dtype().is_float() && constant.to_float() == f64::NEG_INFINITY =>
        {
            Sequel::Masks
        }
        Some(&Op::Cast(DType::F32, source)) => sequel(meanings, source, scaled),
        Some(&Op::Cast(dtype, source)) if Some(dtype) == rounding => {
            sequel(meanings, source, scaled).max(Sequel::Rounding)
        }
        Some(&Op::Select(condition, a, b)) => masked(condition, [a, b]),
        Some(Op::If { condition, then, otherwise }) => {
            masked(*condition, [then.results[0], otherwise.results[0]])
        }
        _ => Sequel::Anything,
    }
}
