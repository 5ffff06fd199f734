//! Loops whose carried tensors change places, as when two buffers are swapped: their names move, and
//! their elements stay.

use tensor_kernel_kir::Loop;

use super::buffers::Buffer;
use super::control::Fate;

use super::Emitter;
use crate::loops::{Compare, Var};
use crate::query::{self, cycle};

impl Emitter<'_> {
    /// For each carried tensor, the one from whose memory its next value comes, if they change places.
    fn rotation(&self, repeat: &Loop) -> Option<Vec<usize>> {
        let tensors = self.carried_tensors(repeat);
        let source = |(own, &(_, next)): (usize, &_)| {
            let origin = query::origin(&repeat.region, next);
            tensors.iter().position(|&(param, _)| Some(param) == origin).unwrap_or(own)
        };
        let sources: Vec<usize> = tensors.iter().enumerate().map(source).collect();
        let is_permutation = (0..sources.len()).all(|tensor| sources.contains(&tensor));
        // Lanes that leave a loop early would disagree on where their tensors lie.
        (is_permutation && !sources.is_sorted() && self.abreast.is_none()).then_some(sources)
    }

    /// Where each carried tensor lies during a step, and where it goes.
    pub fn places_in(
        &mut self,
        repeat: &Loop,
        step: Var,
        homes: &[Buffer],
    ) -> (Vec<Buffer>, Vec<Fate>) {
        let Some(sources) = self.rotation(repeat) else { return (homes.to_vec(), Vec::new()) };
        let places = self.places_after(step, &sources, homes);
        let fates = sources.iter().map(|&source| Fate::MovesTo(places[source].clone())).collect();
        (places, fates)
    }

    /// Brings the carried tensors back to their homes after `taken` steps.
    pub fn rotate_home(&mut self, repeat: &Loop, taken: Var, homes: &[Buffer]) {
        let Some(sources) = &self.rotation(repeat) else { return };
        let places = self.places_after(taken, sources, homes);
        for ring in (0..sources.len())
            .map(|first| cycle(sources, first))
            .filter(|ring| ring.len() > 1 && ring.iter().min() == ring.first())
        {
            self.bring_ring_home(repeat, &ring, taken, &places, homes);
        }
    }

    /// The same for the tensors of one ring, which lie in `places`. Spare buffers in it hold nothing.
    pub fn bring_ring_home(
        &mut self,
        repeat: &Loop,
        ring: &[usize],
        taken: Var,
        places: &[Buffer],
        homes: &[Buffer],
    ) {
        let (kernel, tensors) = (self.kernel, self.carried_tensors(repeat));
        let turns = self.code.rem(taken, ring.len() as i64);
        let is_displaced = self.code.compare(Compare::Ne, turns, 0);
        let ring: Vec<usize> =
            ring.iter().copied().filter(|&tensor| tensor < tensors.len()).collect();
        self.when(is_displaced, |emitter| {
            let shape = &kernel.ty(tensors[ring[0]].0).shape;
            let asides: Vec<Buffer> =
                ring.iter().map(|&tensor| emitter.allocate_for(tensors[tensor].0)).collect();
            ring.iter()
                .zip(&asides)
                .for_each(|(&tensor, aside)| emitter.copy(aside, &places[tensor], shape));
            for (&tensor, aside) in ring.iter().zip(asides) {
                emitter.copy(&homes[tensor], &aside, shape);
                emitter.release(aside);
            }
        });
    }

    /// Where each carried tensor lies after this many steps.
    pub fn places_after(&mut self, steps: Var, sources: &[usize], homes: &[Buffer]) -> Vec<Buffer> {
        let place = |tensor: usize| {
            let ring = cycle(sources, tensor);
            let turns = self.code.rem(steps, ring.len() as i64);
            ring.iter().enumerate().skip(1).fold(
                homes[tensor].borrowed(),
                |place, (turn, &home)| {
                    let is_now = self.code.compare(Compare::Eq, turns, turn as i64);
                    self.one_of(is_now, &homes[home], &place)
                },
            )
        };
        (0..sources.len()).map(place).collect()
    }
}
