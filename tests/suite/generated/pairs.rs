//! Random forms of what is computed for each pair of rows: masked, symmetric, or folded both ways.

use super::program::{Generator, Size};

impl Generator<'_> {
    pub fn pairs(&mut self, rows: Size) -> Option<String> {
        let columns = if self.choices.one_in(2) { rows } else { self.extra_size(&[rows])? };
        let (depth, mut text) = (self.extra_size(&[rows, columns])?, String::new());
        let a = self.new_param(&[rows, depth], false).name;
        let b = match rows == columns && self.choices.one_in(2) {
            true => a.clone(),
            false => self.new_param(&[columns, depth], false).name,
        };
        let pair = self.choices.pick(&[
            format!("sum[k]({a}[i, k] * {b}[j, k])"),
            format!("sum[k](({a}[i, k] - {b}[j, k]) ** 2)"),
            format!("max[k]({a}[i, k] + {b}[j, k])"),
            format!("sum[k]({a}[i, k] * ({b}[j, k] + 1))"),
        ]);
        if pair.starts_with("max") && self.lengths[depth] == 0 {
            return None;
        }
        let (fill, mask) = (self.choices.pick(&["0", "0", "0", "1"]), self.mask(columns));
        let element = match self.choices.below(4) {
            0 => pair,
            1 => format!("if {mask} {{ {pair} }} else {{ {fill} }}"),
            _ => format!("select({mask}, {}, {fill})", self.tame(&pair)),
        };
        let [m, n] = [rows, columns].map(|size| self.sizes[size].clone());
        let all = format!("[i in 0..{m}, j in 0..{n}] => {element}");
        let is_result = self.choices.one_in(5);
        let all = self.bind(&[rows, columns], &all, is_result, &mut text);
        let is_occupied = self.lengths[rows] > 0 && self.lengths[columns] > 0;
        for _ in 0..=self.choices.below(2) {
            let axis = self.choices.below(2);
            let (kept, folded) = ([[columns], [rows]][axis], [rows, columns][axis]);
            let (shape, value) = match self.choices.below(if is_occupied { 6 } else { 3 }) {
                _ if element.starts_with("sum") && self.dtype.is_float() => {
                    (kept.to_vec(), format!("sum({}, axis = {axis})", self.tame(&all)))
                }
                0 => (kept.to_vec(), format!("sum({all}, axis = {axis})")),
                1 | 2 if element.starts_with("select") => {
                    let v = self.new_param(&[columns, depth], false).name;
                    (vec![rows, depth], format!("{all} @ {v}"))
                }
                1 | 2 => {
                    let (v, tamed) = (self.new_param(&[folded], false).name, self.tame(&all));
                    (
                        kept.to_vec(),
                        [format!("{v} @ {tamed}"), format!("{tamed} @ {v}")][axis].clone(),
                    )
                }
                3 => (kept.to_vec(), format!("argmin({all}, axis = {axis}) as {}", self.dtype)),
                _ => (kept.to_vec(), format!("min({all}, axis = {axis})")),
            };
            self.bind(&shape, &value, true, &mut text);
        }
        Some(text)
    }

    /// A condition on the row `i` and the column `j`.
    fn mask(&mut self, columns: Size) -> String {
        let (shift, size) = (self.choices.pick(&[0, 1, -3, 17, -40]), self.sizes[columns].clone());
        let width = self.choices.pick(&[1, 5, 20]);
        self.choices.pick(&[
            format!("j <= i + {shift}"),
            format!("i + {shift} < j"),
            format!("abs(i - j + {shift}) < {width}"),
            format!("j <= i && j > i - {width}"),
            format!("i + j >= {size} + {shift}"),
            format!("j < 2 * i + {shift} || j == {width}"),
            format!("j != i + {shift}"),
        ])
    }
}
