//! Makes every update safe to do in place.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Binary, Builder, DType, Facts, Index, Nest, Op, Region, Update, Value};

/// Updates of `targets`, each with its operator, that write what `nest` yields: the indices and
/// then the element for each in turn. The nest is computed first into tensors of its own, which
/// costs the part that is written, never a whole target.
pub fn through_temporaries(
    builder: &mut Builder,
    nest: Nest,
    targets: &[(Value, Option<Binary>)],
    distinct: bool,
) -> Vec<Update> {
    let Nest { extents, mut region } = nest;
    let counters = region.params.clone();
    // An index that depends on the point alone is cheaper to compute again than to store.
    let as_formula = |&value: &Value| {
        let index = (builder.dtype(value) == DType::I64).then(|| builder.index_of(value))?;
        (!index.any_value(&mut |value| value > counters[counters.len() - 1])).then_some(index)
    };
    let mut formulas: Vec<Option<Index>> = region.results.iter().map(as_formula).collect();
    // Checks must precede every write, so the nest that has them must be neither dropped nor fused.
    if region.any(&mut |op| matches!(op, Op::Check { .. } | Op::Extern { .. }))
        || formulas.iter().all(Option::is_some)
    {
        formulas.fill(None);
    }
    let mut keeps = formulas.iter();
    region.results.retain(|_| keeps.next().is_some_and(Option::is_none));
    let (mut stored, mut formulas) =
        (builder.build(extents.clone(), region).into_iter(), formulas.into_iter());
    let update = |&(target, combine): &(Value, Option<Binary>)| {
        let point = builder.open_nest(&extents);
        let renamed: FxHashMap<Value, Index> =
            counters.iter().copied().zip(point.clone()).collect();
        let yielded =
            formulas.by_ref().take(builder.ty(target).rank() + 1).map(|formula| match formula {
                Some(index) => {
                    builder.index(&index.substitute(&mut |value| renamed.get(&value).cloned()))
                }
                None => builder.read(stored.next().expect("it was stored"), point.clone()),
            });
        let yielded = yielded.collect();
        Update {
            target,
            nest: Nest { extents: extents.clone(), region: builder.close(yielded) },
            combine,
            distinct,
        }
    };
    targets.iter().map(update).collect()
}

/// Whether one point of the update might read what another writes.
pub fn reads_other_writes(builder: &mut Builder, update: &Update) -> bool {
    let Nest { extents, region } = &update.nest;
    let written: Vec<Index> = region.results[..region.results.len() - 1]
        .iter()
        .map(|&index| builder.index_of(index))
        .collect();
    let (facts, written) = (builder.facts_mut(), written.as_slice());
    if extents.is_empty() {
        return false;
    }
    let mark = facts.mark();
    // The writing point gets counters of its own, numbered past every real value.
    let twin = |axis: usize| Value(u32::MAX - axis as u32);
    let mut elsewhere = written.to_vec();
    for (axis, (&counter, extent)) in region.params.iter().zip(extents).enumerate() {
        facts.assume_counter(counter, extent);
        facts.assume_counter(twin(axis), extent);
        elsewhere.iter_mut().for_each(|index| *index = index.with(counter, &twin(axis).into()));
    }
    let last_counter = region.params[region.params.len() - 1];
    let comparable = |index: &Index| !index.any_value(&mut |value| value > last_counter);
    let harmless = |facts: &Facts, read: &[Index]| {
        let apart = |((read, write), original): ((&Index, &Index), &Index)| {
            comparable(original)
                && facts.is_exact(read)
                && facts.is_exact(write)
                && (facts.is_at_most(&(read + 1), write) || facts.is_at_most(&(write + 1), read))
        };
        // Indices that tell all points apart, and are read as they are written, keep each point to itself.
        let pins = |&counter: &Value| {
            read.iter().zip(written).any(|(read, written)| {
                read == written
                    && !(written - counter).any_value(&mut |value| value >= region.params[0])
            })
        };
        (update.distinct && read == written)
            || region.params.iter().all(pins)
            || read.iter().zip(&elsewhere).zip(written).any(apart)
    };
    let safe = all_reads(facts, region, update.target, &harmless);
    facts.forget(mark);
    !safe
}

/// Whether `region` uses `tensor` only for reads of which `test` is true.
fn all_reads(
    facts: &mut Facts,
    region: &Region,
    tensor: Value,
    test: &dyn Fn(&Facts, &[Index]) -> bool,
) -> bool {
    !region.results.contains(&tensor)
        && region.body.iter().all(|inst| match &inst.op {
            Op::Read { tensor: read, indices } => *read != tensor || test(facts, indices),
            op => {
                let mut used_whole = false;
                op.for_each_operand(&mut |value| used_whole |= value == tensor);
                let mark = facts.mark();
                if let Some(nest) = op.nest() {
                    for (&counter, extent) in nest.region.params.iter().zip(&nest.extents) {
                        facts.assume_counter(counter, extent);
                    }
                }
                let safe =
                    op.regions().into_iter().all(|inner| all_reads(facts, inner, tensor, test));
                facts.forget(mark);
                safe && !used_whole
            }
        })
}
