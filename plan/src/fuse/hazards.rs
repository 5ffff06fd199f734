//! Makes every update safe to do in place.

use rustc_hash::FxHashMap;
use tensor_kernel_kir::{Builder, Facts, Index, Nest, Op, Region, Update, Value};

/// The same update, with its right side computed first into a tensor of its own if a write could
/// otherwise reach a later read. That costs the region that is written, never the whole target.
pub fn read_before_writing(builder: &mut Builder, update: Update) -> Update {
    let Nest { extents, region } = &update.nest;
    let rank = region.results.len() - 1;
    let written: Vec<Index> = region.results[..rank]
        .iter()
        .map(|&index| builder.index_of(index))
        .collect();
    if extents.is_empty() || !reads_other_writes(builder.facts_mut(), &update, &written) {
        return update;
    }
    let counters = region.params.clone();
    let is_computed =
        |index: &Index| index.any_value(&mut |value| value > counters[counters.len() - 1]);
    let Update {
        nest: Nest {
            extents,
            mut region,
        },
        ..
    } = update;
    let mut keep = written.iter().map(is_computed).chain([true]);
    region.results.retain(|_| keep.next() == Some(true));
    let mut stored = builder.build(extents.clone(), region).into_iter();
    let point = builder.open_nest(&extents);
    let renamed: FxHashMap<Value, Index> = counters.iter().copied().zip(point.clone()).collect();
    let mut results = Vec::new();
    for index in written.iter().map(Some).chain([None]) {
        results.push(match index {
            Some(index) if !is_computed(index) => {
                builder.index(&index.substitute(&mut |value| renamed.get(&value).cloned()))
            }
            _ => builder.read(stored.next().expect("it was stored"), point.clone()),
        });
    }
    let region = builder.close(results);
    Update {
        nest: Nest { extents, region },
        ..update
    }
}

/// Whether one point of the update might read what another writes.
fn reads_other_writes(facts: &mut Facts, update: &Update, written: &[Index]) -> bool {
    let Nest { extents, region } = &update.nest;
    let mark = facts.mark();
    // The writing point gets counters of its own, numbered past every real value.
    let twin = |axis: usize| Value(u32::MAX - axis as u32);
    let mut elsewhere = written.to_vec();
    for (axis, (&counter, extent)) in region.params.iter().zip(extents).enumerate() {
        facts.assume_counter(counter, extent);
        facts.assume_counter(twin(axis), extent);
        elsewhere
            .iter_mut()
            .for_each(|index| *index = index.with(counter, &twin(axis).into()));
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
        (update.distinct && read == written) || read.iter().zip(&elsewhere).zip(written).any(apart)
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
            Op::Read {
                tensor: read,
                indices,
            } => *read != tensor || test(facts, indices),
            op => {
                let mut used_whole = false;
                op.for_each_operand(&mut |value| used_whole |= value == tensor);
                let mark = facts.mark();
                if let Some(nest) = op.nest() {
                    for (&counter, extent) in nest.region.params.iter().zip(&nest.extents) {
                        facts.assume_counter(counter, extent);
                    }
                }
                let safe = op
                    .regions()
                    .into_iter()
                    .all(|inner| all_reads(facts, inner, tensor, test));
                facts.forget(mark);
                safe && !used_whole
            }
        })
}
