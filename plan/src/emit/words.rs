//! The narrow tiles of a product. One vector of columns has too few running results to keep the
//! processor busy, and may be mostly idle. So each column takes a word of adjacent terms, in as many
//! lanes, and there are only as many vectors as the columns then fill.

use std::rc::Rc;

use tensor_kernel_kir::{Index, Inst, Op, Value};

use super::reduce::Reduction;
use super::split::Pass;
use super::stage::Stage;
use super::wide::Wide;
use super::{Emitter, Span};
use crate::cost::FEWEST_TERMS_IN_WORDS;
use crate::loops::{Code, Compare, Pure, Type, Var};
use crate::schedule::{Product, Tile};

/// With so many, a word tile is quicker than a vector with idle lanes in a wider tile.
const MANY_TERMS: i64 = 128;

/// The terms of one reduction that are taken in words.
pub struct Words {
    sum: Value,
    /// Its counters, each with its first value.
    starts: Vec<(Value, Var)>,
    /// The values of the last counter that words take.
    terms: Span,
    are_many: Var,
}

/// The lanes of `a` and `b` in turn, as two vectors.
fn interleaved(code: &mut Code, a: Var, b: Var) -> [Var; 2] {
    let lanes = code.lanes(a);
    [0, lanes].map(|first| {
        let sources = (first..first + lanes).map(|lane| lane % 2 * lanes + lane / 2);
        code.pure(Pure::Shuffle(a, b, sources.collect()))
    })
}

impl Emitter<'_> {
    /// The words of each reduction of the block. There are none unless its loops run as one.
    pub fn words_in(
        &mut self,
        stage: &Stage,
        product: &Product,
        pass: Option<Pass>,
    ) -> Rc<[Words]> {
        let body = &stage.nest.region.body;
        // Words round differently, so which columns they take must not depend on the threads.
        let positions = if self.has_uneven_cuts { &[] } else { product.in_words.as_slice() };
        let words = positions.iter().filter_map(|&position| {
            let inst = &body[position];
            let nest = inst.op.nest().filter(|_| self.has_adjacent_terms(inst))?;
            let (counters, mut spans) = (&nest.region.params, self.spans_of(nest));
            if let Some(pass) = pass.filter(|pass| pass.split.counter() == counters[0]) {
                spans[0] = pass.turn.rows;
            }
            let spans = self.joined(nest, &spans, &[]);
            let (&row, outer) = spans.split_last()?;
            let (length, shuffle) = (self.length(row), &self.scheduler.shuffle);
            let [fewest, many] =
                [FEWEST_TERMS_IN_WORDS, MANY_TERMS].map(|own| shuffle.pick(own, &[1]));
            let mut pays = self.code.compare(Compare::Ge, length, fewest);
            for &span in outer {
                let length = self.length(span);
                let is_lone = self.code.compare(Compare::Eq, length, 1);
                pays = self.code.and(pays, is_lone);
            }
            let whole = self.code.and(length, -(product.word as i64));
            let count = self.code.select(pays, whole, 0);
            let words = Words {
                sum: inst.results[0],
                starts: counters.iter().zip(&spans).map(|(&own, span)| (own, span.start)).collect(),
                terms: Span { end: self.code.add(row.start, count), ..row },
                are_many: self.code.compare(Compare::Ge, count, many),
            };
            (self.code.as_int(count) != Some(0)).then_some(words)
        });
        words.collect()
    }

    /// Whether the reads that are not packed have memory in which their terms are adjacent.
    fn has_adjacent_terms(&self, reduction: &Inst) -> bool {
        let region = reduction.op.regions()[0];
        let term = region.params[region.params.len() - 1];
        region.body.iter().all(|inst| match &inst.op {
            Op::Read { tensor, indices } if !self.panels.contains_key(&inst.results[0]) => {
                let offset = self.buffers[tensor].at(indices).offset;
                offset.linear_in(term).is_some_and(|(stride, _)| stride == 1.into())
            }
            _ => true,
        })
    }

    /// How many lanes at the end of the columns are better left idle than given to a narrow tile.
    pub fn idle_lanes(&mut self, product: &Product, words: &[Words], lanes: usize) -> Var {
        let (most, least) = (lanes as i64 - 1, (lanes / product.word) as i64 - 1);
        match words.first() {
            Some(words) => self.code.select(words.are_many, least, most),
            None => self.code.int(most),
        }
    }

    /// Rearranges these columns of the panels: where a word's vectors held one term each, they hold a
    /// few columns each.
    pub fn pack_words(&mut self, product: &Product, words: &[Words], columns: Span) {
        let (version, word) = (self.version.clone(), product.word);
        let vector = version.vector.expect("a product has columns");
        let tile = Tile { copies: 1, ..version.tile(vector) };
        for words in words {
            let &(term, _) = words.starts.last().expect("a reduction has a loop");
            let has_term = |loops: &[(Value, Index)]| loops.iter().any(|own| own.0 == term);
            for pack in version.packs.iter().filter(|pack| has_term(&pack.loops)) {
                let rearrange = |emitter: &mut Self, first: Var| {
                    let load = |number| {
                        emitter.bind_term(words, first, number);
                        emitter.load_packed(pack.read).expect("it is packed")
                    };
                    let loaded: Vec<Wide> = (0..word).map(load).collect();
                    let mut vectors: Vec<Var> = loaded.iter().map(Wide::only).collect();
                    for _ in 0..word.ilog2() {
                        let pairs = vectors.iter().zip(&vectors[word / 2..]);
                        let code = &mut emitter.code;
                        vectors = pairs.flat_map(|(&a, &b)| interleaved(code, a, b)).collect();
                    }
                    for (number, (vector, like)) in vectors.into_iter().zip(loaded).enumerate() {
                        emitter.bind_term(words, first, number);
                        emitter.store_packed(pack.read, &Wide { parts: vec![vector], ..like });
                    }
                };
                self.step_through(columns, tile.size(), |emitter, at| {
                    emitter.in_tile(vector, tile, at, None, |emitter| {
                        emitter.step_through(words.terms, word as i64, rearrange)
                    })
                });
            }
        }
    }

    fn bind_term(&mut self, words: &Words, first: Var, number: usize) {
        let (&(term, _), outer) = words.starts.split_last().expect("a reduction has a loop");
        self.scalars.extend(outer.iter().map(|&(counter, start)| (counter, start.into())));
        self.scalars.insert(term, self.code.add(first, number as i64).into());
    }

    /// The state of the terms that this tile takes in words, which it takes out of `reduction`.
    pub fn fold_words(&mut self, reduction: &mut Reduction) -> Option<Vec<Wide>> {
        let (all, word) = (self.tile.words.clone(), self.version.product.as_ref()?.word);
        let words = all.iter().find(|words| words.sum == reduction.inst.results[0])?;
        let axis = self.vector_axis()?.clone();
        let are_present = self.are_occupied(&reduction.spans);
        let terms = Span {
            end: self.code.select(are_present, words.terms.end, words.terms.start),
            ..words.terms
        };
        let (empty, runs) = (reduction.empty.clone(), self.are_occupied(&[terms]));
        self.bind_term(words, terms.start, 0);
        let state = self.unless_skipped(runs, &empty, |emitter| {
            let used = axis.tail.as_ref().map(|tail| tail[0]);
            let mut states = emitter.fold_vectors(reduction, words, terms, used, word);
            while states.len() > 1 {
                let merge = |pair: &[Wide]| {
                    let [even, odd] = [0, 1].map(|first| {
                        let sources: Vec<usize> = (first..2 * axis.lanes).step_by(2).collect();
                        let take = |code: &mut Code, [a, b]: [Var; 2]| {
                            code.pure(Pure::Shuffle(a, b, sources.clone()))
                        };
                        [emitter.zip([&pair[0], &pair[1]], take)]
                    });
                    emitter.merge(reduction.fold, &even, &odd).remove(0)
                };
                states = states.chunks(2).map(merge).collect();
            }
            states
        });
        reduction.spans.last_mut()?.start = terms.end;
        Some(state)
    }

    /// A state for each vector of a word. Of the first `count`, only those that hold a column for which
    /// `used` holds take terms.
    fn fold_vectors(
        &mut self,
        reduction: &Reduction,
        words: &Words,
        terms: Span,
        used: Option<Var>,
        count: usize,
    ) -> Vec<Wide> {
        let word = self.version.product.as_ref().expect("it is a product").word;
        let (empty, region) = (&reduction.empty[0], &reduction.nest.region);
        let is_used = match used {
            Some(used) if count > 1 => {
                self.code.lane(used, ((count - 1) * self.code.lanes(used) / word) as i64)
            }
            _ => self.code.constant(true.into()),
        };
        self.either(is_used, |emitter, is_used| {
            if !is_used {
                return emitter.fold_vectors(reduction, words, terms, used, count - 1);
            }
            // The vectors of a word stand where the copies of a wide tile would.
            let (mut axes, bit) = (emitter.axes.clone(), emitter.vector_bit());
            let columns = axes.last_mut().expect("a product has columns");
            (columns.firsts, columns.tail) = (vec![columns.firsts[0]; count], None);
            let add_word = |emitter: &mut Self, first: Var, state: Vec<Wide>| {
                for inst in &region.body {
                    let load = |number| {
                        emitter.bind_term(words, first, number);
                        Some(emitter.load_packed(inst.results[0])?.parts[0])
                    };
                    let value = match (&inst.op, (0..count).map(load).collect()) {
                        (_, Some(parts)) => Wide { axes: bit, parts },
                        (Op::Read { tensor, indices }, _) => {
                            emitter.load_word(*tensor, indices, word)
                        }
                        (op, _) => emitter.arithmetic(op),
                    };
                    emitter.bind(&inst.results, vec![value]);
                }
                emitter.append(reduction.fold, &state, &emitter.scalars_of(&region.results))
            };
            let parts = empty.parts.iter().flat_map(|&part| vec![part; count]).collect();
            let (term, initial) =
                (region.params[region.params.len() - 1], Wide { parts, ..*empty });
            let fold = |emitter: &mut Self| {
                let state = emitter.carry_fetching(term, terms, word as i64, &[initial], add_word);
                emitter.innermost_copies(&state[0])
            };
            let mut states = emitter.with(|own| &mut own.axes, axes, fold);
            states.iter_mut().for_each(|state| state.axes |= bit);
            states.resize(word, empty.clone());
            states
        })
    }

    /// The word that starts at `indices`, repeated to fill the lanes.
    fn load_word(&mut self, tensor: Value, indices: &[Index], word: usize) -> Wide {
        let buffer = self.buffers[&tensor].at(indices);
        let (step, dtype) = (self.step_of_term(&buffer.offset), buffer.dtype);
        let (row, lanes) =
            (self.index(&(&buffer.offset - &step)), self.vector_axis().map(|own| own.lanes));
        let row = self.zip([&row], |code, [row]| code.offset(buffer.base, row, dtype.bytes()));
        let address = self.stepped(&row, &step, dtype);
        let repeats: Vec<usize> = (0..lanes.unwrap_or(word)).map(|lane| lane % word).collect();
        self.zip([&address], |code, [address]| {
            let loaded = code.load(address, Type::Data { dtype, lanes: word });
            code.pure(Pure::Shuffle(loaded, loaded, repeats.clone()))
        })
    }
}
