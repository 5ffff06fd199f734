//! Rebuilds reductions: short ones term by term, and the rest with no needless loop.

use tensor_kernel_kir::{Binary, Combiner, Index, Nest, Value};

use super::fields::MOST_FIELDS;
use super::rewrite::Rewriter;
use crate::cost;
use crate::query::literal_count;

impl<'k> Rewriter<'k> {
    pub fn reduce(&mut self, nest: &'k Nest, combiner: &'k Combiner) -> Vec<Value> {
        let extents = self.indices(&nest.extents);
        let fields = if self.fields.is_open { MOST_FIELDS } else { 1 };
        let most = cost::most_unrolled_terms(nest, &extents).max(fields);
        if let Combiner::Operator(op) = *combiner
            && let Some(mut points) = self.few_points(nest, &extents, most)
        {
            // What the window reads may now be better computed there.
            self.has_restructured |= points.len() > 1;
            // Down the columns of a window, what one row of results loads the next soon uses.
            points.sort_by_key(|point| point.last().and_then(Index::as_constant));
            let dtype = self.old.ty(nest.region.results[0]).dtype;
            let op = if op == Binary::Add && dtype.is_float() { Binary::ContractedAdd } else { op };
            // A sum of negative zeros is zero, however long it is.
            let mut total = op
                .identity(dtype)
                .filter(|_| op == Binary::ContractedAdd)
                .map(|zero| self.new.constant(zero));
            for point in points {
                let term = self.splice_at(nest, &point)[0];
                total = Some(total.map_or(term, |total| self.new.binary(op, total, term)));
            }
            return total.into_iter().collect();
        }
        if let Some(results) =
            self.reduce_in_blocks(nest, combiner).or_else(|| self.reduce_by_rows(nest, combiner))
        {
            return results;
        }
        // A loop of one iteration would hide what the others' indices are.
        let is_loop = |axis: &usize| {
            extents[*axis].as_constant() != Some(1)
                || (*axis == 0 && literal_count(&extents) == Some(1))
        };
        let loops: Vec<usize> = (0..extents.len()).filter(is_loop).collect();
        let Nest { extents, region } = self.nest(
            loops.iter().map(|&axis| extents[axis].clone()).collect(),
            |rewriter, counters| {
                let mut point = vec![Index::ZERO; nest.extents.len()];
                loops
                    .iter()
                    .zip(counters)
                    .for_each(|(&axis, counter)| point[axis] = counter.clone());
                rewriter.splice_at(nest, &point)
            },
        );
        let combiner = self.combiner(combiner);
        self.new.reduce(extents, region, combiner)
    }

    pub fn combiner(&mut self, combiner: &'k Combiner) -> Combiner {
        let Combiner::Custom { identity, function } = combiner else {
            return combiner.clone();
        };
        self.new.open();
        let params: Vec<Value> = function
            .params
            .iter()
            .map(|&param| self.new.add_region_param(self.ty(param)))
            .collect();
        let function = self.fill(|rewriter| rewriter.splice(function, &params));
        Combiner::Custom { identity: self.values(identity), function }
    }
}
