//! The random decisions behind a program. Smaller numbers, and fewer, give a simpler program, so a
//! failure is shrunk by editing them and generating again.

pub struct Choices {
    /// What is replayed before `random` is asked, or before zeros if there is none.
    given: std::vec::IntoIter<usize>,
    random: Option<fastrand::Rng>,
    pub made: Vec<usize>,
}

impl Choices {
    pub fn seeded(seed: u64) -> Choices {
        Choices { random: Some(fastrand::Rng::with_seed(seed)), ..Choices::replaying(Vec::new()) }
    }

    pub fn replaying(given: Vec<usize>) -> Choices {
        Choices { given: given.into_iter(), random: None, made: Vec::new() }
    }

    pub fn below(&mut self, count: usize) -> usize {
        let drawn = self.given.next().or_else(|| Some(self.random.as_mut()?.usize(..count)));
        let choice = drawn.unwrap_or(0) % count;
        self.made.push(choice);
        choice
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    pub fn pick_any<T>(&mut self, options: impl IntoIterator<Item = T>) -> Option<T> {
        let mut options: Vec<_> = options.into_iter().collect();
        (!options.is_empty()).then(|| options.swap_remove(self.below(options.len())))
    }
}

/// The simplest choices found that still fail. `fails` gives the choices that a failing run made.
pub fn shrink(
    mut best: Vec<usize>,
    mut fails: impl FnMut(Vec<usize>) -> Option<Vec<usize>>,
) -> Vec<usize> {
    const ATTEMPTS: usize = 600;
    let rank = |choices: &[usize]| (choices.len(), choices.to_vec());
    let mut attempts = 0;
    for width in [32_usize, 8, 4, 2, 1, 3, 1] {
        for start in (0..best.len()).step_by(width.div_ceil(2)).rev() {
            for zeros in [0, 1, width] {
                let end = best.len().min(start + width);
                let Some(before) = best.get(..start) else {
                    continue;
                };
                let candidate = [before, &vec![0; zeros], &best[end..]].concat();
                if attempts < ATTEMPTS && rank(&candidate) < rank(&best) {
                    attempts += 1;
                    if let Some(made) = fails(candidate).filter(|made| rank(made) < rank(&best)) {
                        best = made;
                    }
                }
            }
        }
    }
    best
}
