//! Replaces a check of every point of a loop by checks of its corners, made before it.

use tensor_kernel_kir::{Builder, Condition, Facts, Index, Op, Region, Value};

/// Moves what checks it can out of `region`, which was just closed, into the open one. The region's
/// first parameters count through `extents`; values from `first_inside` on are its own.
pub fn hoist(builder: &mut Builder, region: &mut Region, extents: &[Index], first_inside: Value) {
    // What is printed before a failure must still be printed.
    if region.any(&mut |op| matches!(op, Op::Print { .. })) {
        return;
    }
    let counters: Vec<(Value, &Index)> = region.params.iter().copied().zip(extents).collect();
    let inside = |index: &Index| index.any_value(&mut |value| value >= first_inside);
    region.body.retain(|inst| {
        let Op::Check { condition, unless_empty, site, shown } = &inst.op else {
            return true;
        };
        let corners = match condition {
            Condition::InRange { index, .. } | Condition::Size(index) => {
                let facts = builder.facts_mut();
                let mark = facts.mark();
                counters
                    .iter()
                    .for_each(|&(counter, extent)| facts.assume_counter(counter, extent));
                let corners = extreme_points(facts, index, &counters);
                facts.forget(mark);
                corners
            }
            _ => Some(vec![Vec::new()]),
        };
        let at = |corner: &[(Value, Index)], index: &Index| {
            corner.iter().fold(index.clone(), |index, (counter, end)| index.with(*counter, end))
        };
        let Some(corners) = corners else { return true };
        let stays = match condition {
            Condition::True(value) => *value >= first_inside,
            Condition::InRange { length, .. } if inside(length) => true,
            _ => condition.indices().into_iter().any(|index| inside(&at(&corners[0], index))),
        };
        if stays
            || unless_empty.iter().any(inside)
            || shown.iter().any(|index| inside(&at(&corners[0], index)))
        {
            return true;
        }
        for corner in &corners {
            let condition = condition.map_indices(&mut |index| at(corner, index));
            let shown = shown.iter().map(|index| at(corner, index)).collect();
            builder.check_unless_empty(condition, [unless_empty, extents].concat(), *site, shown);
        }
        false
    });
}

/// The counters' values where `index` is least and where it is greatest.
fn extreme_points(
    facts: &Facts,
    index: &Index,
    counters: &[(Value, &Index)],
) -> Option<Vec<Vec<(Value, Index)>>> {
    let mut corners = vec![Vec::new(), Vec::new()];
    let mut travel = Index::ZERO;
    let mut single_steps = true;
    for &(counter, extent) in counters.iter().filter(|(counter, _)| index.mentions(*counter)) {
        let (slope, _) = index.linear_in(counter)?;
        if counters.iter().any(|&(other, _)| slope.mentions(other)) {
            return None;
        }
        let rising = facts.is_non_negative(&slope);
        if !rising && !facts.is_non_negative(&-&slope) {
            return None;
        }
        single_steps &= travel == Index::ZERO && matches!(slope.as_constant(), Some(1 | -1));
        travel = travel + (if rising { slope } else { -&slope }) * (extent - 1);
        corners[usize::from(!rising)].push((counter, Index::ZERO));
        corners[usize::from(rising)].push((counter, extent - 1));
    }
    // Two ends in range vouch for what lies between only if the index cannot wrap all the way round.
    (single_steps || facts.is_exact(&travel)).then_some(corners)
}
