//! `@`: a sum of products like any other, for the planner to recognise.

use tensor_kernel_kir::{Binary, Index};

use super::Reducer;
use crate::check::value::{Operand, Tensor, Value};
use crate::check::{Checked, Checker};
use crate::diagnostic::Diagnostic;

/// The batch axes of a shape, and those of its matrix or vector.
fn batched(shape: &[Index]) -> (&[Index], &[Index]) {
    shape.split_at(shape.len().saturating_sub(2))
}

impl<'a> Checker<'a> {
    pub(in crate::check) fn matmul(
        &mut self,
        left: &Operand<'a>,
        right: &Operand<'a>,
    ) -> Checked<Value<'a>> {
        self.spend(1)?;
        let operands = self.alike(&[left.clone(), right.clone()], Reducer::Sum.kinds(), "`@`")?;
        let (a, b) = (operands[0], operands[1]);
        let (a_shape, b_shape) = (self.shape(a).to_vec(), self.shape(b).to_vec());
        let ((a_batch, a_own), (b_batch, b_own)) = (batched(&a_shape), batched(&b_shape));
        let (Some((depth, rows)), Some((other_depth, columns))) =
            (a_own.split_last(), b_own.split_first())
        else {
            let scalar = if a_shape.is_empty() { left } else { right };
            return self.fail(
                Diagnostic::error(
                    scalar.span,
                    "`@` takes vectors and matrices, but this is a scalar",
                )
                .help("to scale, write `*`"),
            );
        };
        self.agree(depth, other_depth, |checker| {
            let [a, b] = [&a_shape, &b_shape].map(|shape| checker.shape_text(shape));
            format!("cannot multiply {a} by {b}: the inner sizes {{}} and {{}} differ")
        })?;
        let batch = self.joint_shape(a_batch, b_batch)?;
        let product =
            self.tabulate(&[&batch, rows, columns].concat(), a.ty, |checker, point| {
                let (item, own) = point.split_at(batch.len());
                let (row, column) = own.split_at(rows.len());
                let extents = vec![depth.clone()];
                let (_, region) = checker.nest(&extents, |checker, k| {
                    let x = checker
                        .read_wide(a, [&Self::broadcast_position(a_batch, item), row, k].concat());
                    let y = checker.read_wide(
                        b,
                        [&Self::broadcast_position(b_batch, item), k, column].concat(),
                    );
                    Ok(Tensor { id: checker.builder.binary(Binary::Mul, x.id, y.id), ..x }.into())
                })?;
                Ok(checker.fold(Reducer::Sum, extents, region, a.ty).id)
            })?;
        Ok(product.into())
    }
}
