//! Rows that are made of several pieces, as those of a `concat` are. Each piece gets a loop of its own,
//! with no test of the position and so no masks.

use tensor_kernel_kir::{Compare, Index, Inst, Nest, Op, Region, Value};

use super::choose::{Chooser, MEDIUM_BODY};
use super::{Piece, Tile, Version};
use crate::{cost, query};

const MOST_PIECES: usize = 4;

/// Makes the instruction in `region`, at any depth, that defines `test` yield `truth`.
fn settle(region: &mut Region, test: Value, truth: bool) {
    for inst in &mut region.body {
        match &mut inst.op {
            Op::If { otherwise, .. } => settle(otherwise, test, truth),
            op if inst.results == [test] => *op = Op::Const(truth.into()),
            _ => {}
        }
    }
}

impl Chooser<'_> {
    /// The first branch in `region` on whether `counter` lies before a fixed place: its test, that
    /// place, and the side for the points from there on.
    fn seam<'r>(&self, region: &'r Region, counter: Value) -> Option<(Value, Index, &'r Region)> {
        region.body.iter().find_map(|inst| {
            let Op::If { condition, otherwise, .. } = &inst.op else { return None };
            let Inst { op: Op::Compare(Compare::Lt, position, place), .. } =
                query::definition(region, *condition)?
            else {
                return None;
            };
            let place = query::resolved(&[(*place).into()], self.definitions).pop()?;
            let is_fixed = !place.any_value(&mut |value| value >= self.counter(0));
            (*position == counter && is_fixed).then_some((*condition, place, otherwise))
        })
    }

    /// Cuts the rows of a version at their seams, if it does nothing else to them.
    pub fn cut_at_seams(&self, version: &mut Version) {
        let Some(vector) =
            version.vector.filter(|_| version.packs.is_empty() && version.split.is_none())
        else {
            return;
        };
        if version.stencil.is_some()
            || version.tiles.iter().any(|(&own, &tile)| own != vector && tile != Tile::SINGLE)
            || version.inner.last().is_none_or(|&axis| self.counter(axis) != vector)
        {
            return;
        }
        let (mut rest, mut region) = (self.nest.clone(), &self.nest.region);
        let mut pieces = Vec::new();
        while let Some((test, end, later)) =
            self.seam(region, vector).filter(|_| pieces.len() + 1 < MOST_PIECES)
        {
            let mut nest: Nest = rest.clone();
            settle(&mut nest.region, test, true);
            settle(&mut rest.region, test, false);
            pieces.push(Piece { nest, end: Some(end) });
            region = later;
        }
        let shared = self.nest.region.body.iter().filter(|inst| inst.op.regions().is_empty());
        if !pieces.is_empty()
            && shared.map(|inst| cost::of_step(&inst.op)).sum::<f64>() <= 2.0 * MEDIUM_BODY as f64
        {
            pieces.push(Piece { nest: rest, end: None });
            version.pieces = pieces;
        }
    }
}
