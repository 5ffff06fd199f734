//! Random forms of the layers of networks: stages that share rows, narrow products, windows.

use tensor_kernel_kir::DType;

use super::program::{Generator, SMALL, Size};

impl Generator<'_> {
    /// Reductions along one axis, each of which feeds the elements of the next, as in a softmax.
    pub fn row_chain(&mut self, shape: &[Size]) -> String {
        let mut text = String::new();
        let axis =
            if self.choices.one_in(3) { self.choices.below(shape.len()) } else { shape.len() - 1 };
        let (length, dtype) = (self.lengths[shape[axis]], self.dtype);
        let start = self.tensor(shape, 1).text;
        let mut stages = vec![self.bind(shape, &start, false, &mut text)];
        for _ in 0..=self.choices.below(3) {
            let mut value = stages[stages.len() - 1].clone();
            for _ in 0..=self.choices.below(2) {
                let x = self.choices.pick(&stages);
                let term = self.tame(&x);
                let along = format!("axis = {axis}, keepdims = true");
                let folded = match self.choices.below(if length == 0 { 2 } else { 6 }) {
                    0 => format!("sum({term}, {along})"),
                    1 => format!("sum({term} ** 2, {along})"),
                    2 | 3 => format!("max({x}, {along})"),
                    4 => format!("min({x} * {x}, {along})"),
                    _ => format!(
                        "(argmax({x}, axis = {axis}) as {dtype})[{}NewAxis]",
                        ".., ".repeat(axis)
                    ),
                };
                value = format!("({value} {} {folded})", self.choices.pick(&["-", "*", "+"]));
            }
            if self.choices.one_in(3) {
                value = self.costly(&value);
            }
            stages.push(self.bind(shape, &value, false, &mut text));
        }
        let last = &stages[stages.len() - 1];
        if self.choices.one_in(2) {
            self.bind(shape, last, true, &mut text);
        } else {
            let rest = [&shape[..axis], &shape[axis + 1..]].concat();
            self.bind(&rest, &format!("sum({}, axis = {axis})", self.tame(last)), true, &mut text);
        }
        text
    }

    /// A product of tensors that are stored in a narrower type.
    pub fn narrow_product(&mut self, shape: &[Size]) -> Option<String> {
        use DType::*;
        let (inner, mut text) = (self.extra_size(shape)?, String::new());
        let (left, right) = shape.split_at(shape.len() - 1);
        let is_float = self.dtype.is_float();
        let [a, b] = [[left, &[inner]].concat(), [&[inner], right].concat()].map(|mut shape| {
            let stored = self.choices.pick(if is_float {
                &[F16, BF16, I8, F32]
            } else {
                &[I8, I8, U8, I16]
            });
            let turned = if self.choices.one_in(3) { "transpose" } else { "" };
            if !turned.is_empty() {
                shape.reverse();
            }
            let magnitude = if is_float { SMALL as i128 } else { 1 << 15 };
            format!("{turned}({} as {})", self.narrow_param(&shape, stored, magnitude), self.dtype)
        });
        self.bind(shape, &format!("{a} @ {b}"), true, &mut text);
        Some(text)
    }

    /// A convolution or a pooling that keeps the shape of its image.
    pub fn windows(&mut self, shape: &[Size]) -> Option<String> {
        let mut text = String::new();
        let &[channels, rows, columns] = shape else { return None };
        let work = self.lengths[channels].pow(2) * self.lengths[rows] * self.lengths[columns];
        if !(1..=8000).contains(&work) || !self.dtype.is_float() {
            return None;
        }
        let image = self.summable(shape, 1, 1e4).text;
        let [high, wide] = [(); 2].map(|()| self.choices.pick(&[1, 0, 1, 2]));
        let (size, padding) = ([2 * high + 1, 2 * wide + 1], [high, wide]);
        let value = if self.choices.one_in(2) {
            format!(
                "max_pool2d(({image})[NewAxis], {size:?}, stride = 1, padding = {padding:?})[0]"
            )
        } else {
            let mixing = self.new_param(&[channels; 2], false).name;
            let weights = format!(
                "([o, c, y in 0..{}, x in 0..{}] => {mixing}[o, c] + (y - x) as {})",
                size[0], size[1], self.dtype
            );
            format!("conv2d(({image})[NewAxis], {weights}, padding = {padding:?})[0]")
        };
        self.bind(shape, &value, true, &mut text);
        Some(text)
    }
}
