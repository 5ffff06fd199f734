//! Runs the members of a group a tile at a time.

use tensor_kernel_kir::{Index, Value};

use super::buffers::Buffer;
use super::lifetimes::Lifetimes;
use super::split::Split;
use super::tile_sizes::shares_rows;
use super::{Emitter, Span};
use crate::cost;
use crate::group::{self, Group, Member, Need};
use crate::loops::Compare;
use crate::query;
use crate::schedule::{Kind, Runner, Version};

/// Of the members that read rows from outside the group, the one that does the most for each element.
fn busiest_reader(members: &[Member]) -> Option<usize> {
    let is_outside =
        |tensor: Value| !members.iter().any(|member| member.inst.results.contains(&tensor));
    let reads_rows = |member: &Member| {
        query::reads(&member.nest.region, |tensor, at| is_outside(tensor) && member.moves_with(at))
    };
    // What folds rows finds them in cache, and so has time to fetch more.
    if let Some(folder) = members.iter().position(|own| own.folded().is_some() && reads_rows(own)) {
        return Some(folder);
    }
    let readers = (0..members.len()).filter(|&number| reads_rows(&members[number]));
    let busiest = readers.max_by_key(|&number| cost::code_size(&members[number].nest.region));
    // A stencil fetches its own rows, and so does a product.
    busiest.filter(|&number| !shares_rows(&members[number]) && !members[number].is_product())
}

/// The members, if each computes just the rows of the tile.
fn runners<'k>(group: &Group<'k>) -> Option<Vec<Runner<'k>>> {
    let runner = |(number, member): (usize, &Member<'k>)| {
        let follows = |members: &Vec<Member>| {
            members[number].has_rows_of_tile().then_some(members[number].axis)
        };
        let axes = group.dimensions.iter().map(follows).collect::<Option<_>>()?;
        Some(Runner { inst: member.inst, nest: member.nest, axes })
    };
    group.dimensions[0].iter().enumerate().map(runner).collect()
}

impl Emitter<'_> {
    pub fn group(&mut self, group: &Group, lifetimes: &mut Lifetimes) {
        let members = &group.dimensions[group.dimensions.len() - 1];
        if members.len() > 1 {
            self.report.group(members);
        }
        for member in members {
            if member.escapes {
                let is_shared = |tensor: Value| {
                    let mut is_used = false;
                    let others = members.iter().filter(|other| !std::ptr::eq(*other, member));
                    others.for_each(|other| {
                        other.inst.op.for_each_use(&mut |value| is_used |= value == tensor)
                    });
                    is_used || members.iter().any(|other| other.inst.results.contains(&tensor))
                };
                self.place_results(member.inst, &is_shared, lifetimes);
            }
        }
        self.unless_by_columns(group, |emitter| emitter.group_tiles(group));
    }

    fn group_tiles(&mut self, group: &Group) {
        let members = &group.dimensions[group.dimensions.len() - 1];
        let mut work = self.work_over(&[], 0.0);
        for member in members {
            let (spans, each) = (
                self.wholes(&member.nest.extents),
                self.work_of(&member.nest.region, member.nest.region.params[0]),
            );
            let (own, lanes) = (self.work_over(&spans, each), self.target.lanes(4) as f64);
            let own = self.code.mul(own, 1.0 / lanes);
            work = self.code.add(work, own);
        }
        let extents: Vec<Span> =
            group.dimensions.iter().map(|members| self.whole(members[0].extent())).collect();
        let band = group::band(self.kernel, &self.scheduler.index_definitions, members);
        let cuts = self.cut_into_tiles(group, &extents, band.is_some());
        let tiles =
            cuts.chunks(2).fold(self.code.int(1), |tiles, cut| self.code.mul(tiles, cut[1]));
        if group.folds() {
            return self.folding_tiles(group, extents[0], [cuts[0], tiles], work);
        }
        let band = band.map(|band| {
            self.report.band();
            let is_cut = self.code.compare(Compare::Gt, cuts[cuts.len() - 1], 1);
            (self.band_holds(&band, is_cut), band)
        });
        // With too few tiles to go round, threads share each member of each tile instead.
        let threads = self.threads_for(work);
        let enough = self.code.mul(threads, 2);
        let (several, plenty) = (
            self.code.compare(Compare::Gt, threads, 1),
            self.code.compare(Compare::Ge, tiles, enough),
        );
        let shared = self.code.and(several, plenty);
        let runners = runners(group).filter(|runners| runners.len() > 1);
        let abreast =
            runners.and_then(|runners| Some((self.scheduler.nests_abreast(&runners)?, runners)));
        let suits = abreast.as_ref().map_or(self.code.constant(false.into()), |(plan, runners)| {
            self.report.enter(members[0].inst);
            self.report.abreast(plan);
            let work = self.work_per_lane(runners);
            self.suits(plan, work, &[])
        });
        let kept: Vec<Value> = members
            .iter()
            .filter(|member| member.escapes)
            .flat_map(|member| member.inst.results.clone())
            .collect();
        self.share(tiles, shared, &mut |emitter, tile| {
            let tile = emitter.block_number(tile, &extents, &cuts);
            let spans = emitter.spans_in(group, &tile);
            emitter.with_converted(group, &spans, |emitter| {
                emitter.either(suits, |emitter, suits| {
                    match &abreast {
                        Some((plan, runners)) if suits => {
                            emitter.nests_abreast(plan, runners, &kept, &tile)
                        }
                        _ => {
                            let narrowed = band.iter().flat_map(|(holds, band)| {
                                let (row, rows) = (members[0].counter(), tile[tile.len() - 1]);
                                let columns = emitter.columns_in(band, *holds, row, rows);
                                band.counters.iter().map(move |&counter| (counter, columns))
                            });
                            let narrowed = narrowed.collect();
                            emitter.narrowed_to(narrowed, |emitter| {
                                emitter.group_tile(group, &tile, &[])
                            })
                        }
                    }
                    Vec::new()
                });
            });
        });
    }

    /// Runs `body` with these loops held to these spans.
    pub fn narrowed_to(&mut self, spans: Vec<(Value, Span)>, body: impl FnOnce(&mut Self)) {
        let mut narrowed = self.narrowed.clone();
        narrowed.extend(spans);
        self.with(|own| &mut own.narrowed, narrowed, body)
    }

    /// What each member computes for a tile, which has a span of each dimension.
    pub fn spans_in(&mut self, group: &Group, tile: &[Span]) -> Vec<Vec<Span>> {
        let mut spans: Vec<Vec<Span>> =
            group.dimensions[0].iter().map(|member| self.spans_of(member.nest)).collect();
        for (members, &own) in group.dimensions.iter().zip(tile) {
            for (number, member) in members.iter().enumerate() {
                let needed =
                    |needs: &Vec<Need>| self.rows_needed(needs, member.extent(), members, &spans);
                let rows = member.needs.as_ref().map_or(own, needed);
                match spans[number].get_mut(member.axis) {
                    Some(span) => *span = rows,
                    None => spans[number].push(rows),
                }
            }
        }
        spans
    }

    /// `splits` has those of the members that fold rows, in order.
    pub fn group_tile(&mut self, group: &Group, tile: &[Span], splits: &[Split]) {
        let (members, spans) = (&group.dimensions[0], self.spans_in(group, tile));
        let mut splits = splits.iter().rev();
        if let [lone] = members.as_slice() {
            self.report.enter(lone.inst);
            return self.whole_nest(lone.inst, &spans[0]);
        }
        // The member that computes the most fetches the next tile's inputs meanwhile.
        let (rows, length) = (&group.dimensions[tile.len() - 1], self.length(tile[tile.len() - 1]));
        let (distance, busiest) = (self.name(length), busiest_reader(rows));
        let has_product = rows.iter().any(Member::is_product);
        // The tensors of the tile that are still to be read, each with the member that made it.
        let mut live: Vec<(Value, usize)> = Vec::new();
        for (number, member) in members.iter().enumerate().rev() {
            let mut still_read = Vec::new();
            members[..number]
                .iter()
                .for_each(|later| later.inst.op.for_each_use(&mut |value| still_read.push(value)));
            // The tiles of products are large, and fit the cache better if each step overwrites the last.
            let mut spent = query::read_only_at_point(member.inst);
            spent.retain(|source| has_product && !still_read.contains(source));
            for &result in member.inst.results.iter().filter(|_| !member.escapes) {
                let fits = |&(source, maker): &(Value, usize)| {
                    spent.contains(&source)
                        && self.kernel.ty(source) == self.kernel.ty(result)
                        && spans[maker] == spans[number]
                };
                let buffer = match live.iter().position(fits) {
                    Some(source) => self.buffers[&live.remove(source).0].clone(),
                    None => self.allocate_rows(member, result, &spans[number], has_product),
                };
                self.buffers.insert(result, buffer);
                live.push((result, number));
            }
            self.report.enter(member.inst);
            let ahead =
                (Some(number) == busiest).then(|| (rows[number].counter(), distance.clone()));
            self.looking_ahead(ahead, |emitter| {
                let stage =
                    emitter.stage_of(member.inst, &spans[number][..member.nest.extents.len()]);
                match member.folded() {
                    Some(_) => emitter.run_pass(&stage, &emitter.versions(&stage), splits.next()),
                    None => emitter.stage(&stage),
                }
            });
            for (dead, _) in live.extract_if(.., |(tensor, _)| !still_read.contains(tensor)) {
                self.release(self.buffers[&dead].clone());
            }
        }
    }

    /// Memory for the part of a member's `result` that lies in `spans`, which later members may overwrite.
    fn allocate_rows(
        &mut self,
        member: &Member,
        result: Value,
        spans: &[Span],
        is_reused: bool,
    ) -> Buffer {
        let ty = self.kernel.ty(result);
        let mut stored = [spans, &self.wholes(&ty.shape[spans.len()..])].concat();
        let joins_rows = member.is_product() && {
            let versions = self.scheduler.versions(member.nest, Kind::Build, 0);
            let is_joined = |vector: Value, version: &Version| version.joins.contains_key(&vector);
            versions.iter().any(|own| own.vector.is_some_and(|vector| is_joined(vector, own)))
        };
        if !joins_rows && self.layouts.get(&result).is_none_or(|layout| layout.dense_axes <= 1) {
            // A masked store would hold up the loads of a row that shares its last vector.
            let line = cost::line_of(ty.dtype);
            stored = self.with_rows_padded_above(
                if is_reused { line / 2 } else { 2 * line },
                line,
                stored,
            );
        }
        self.allocate_spans(ty.dtype, &stored)
    }

    /// The rows that readers take of an axis of this extent, given the spans that they compute.
    pub fn rows_needed(
        &mut self,
        needs: &[Need],
        extent: &Index,
        members: &[Member],
        spans: &[Vec<Span>],
    ) -> Span {
        let extent = self.uniform(extent);
        let (mut start, mut end) = (extent, self.code.int(0));
        for need in needs {
            let reader = &members[need.reader];
            let rows = spans[need.reader][reader.axis];
            let (first, last) = (self.name(rows.start), self.name(rows.end) - 1);
            let least = self.uniform(&need.least.with(reader.counter(), &first));
            let beyond = self.uniform(&(need.greatest.with(reader.counter(), &last) + 1));
            (start, end) = (self.code.min(start, least), self.code.max(end, beyond));
        }
        let start = self.code.clamp(start, 0, extent);
        let end = self.code.min(end, extent);
        Span { start, end: self.code.max(end, start) }
    }
}
