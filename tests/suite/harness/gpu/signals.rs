//! Checks the order of a block's bulk copies and the products that read them, which on a real GPU run
//! beside its threads. Each warp has a clock, and learns of the others' through signals and barriers.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

type Outcome = Result<(), String>;
/// The time of each warp, as far as it is known.
type Clock = Vec<u64>;

/// Every slab is a whole number of pieces of this many bytes.
const PIECE: u64 = 1024;
const UNFINISHED: u64 = u64::MAX;

#[derive(Default)]
struct Signal {
    arrivals: i64,
    /// What the current phase still waits for.
    missing_arrivals: i64,
    missing_bytes: i64,
    phase: u32,
    /// What those who have arrived knew: so far, and when the last phase ended.
    gathered: Clock,
    ended: Clock,
    /// How many phases each warp has seen end.
    seen: FxHashMap<usize, u32>,
}

/// The last copy to a piece of the room, and when each warp finished reading it.
struct Piece {
    signal: u64,
    phase: u32,
    reads: FxHashMap<usize, u64>,
}

#[derive(Default)]
pub struct Signals {
    clocks: Vec<Clock>,
    signals: FxHashMap<u64, Signal>,
    pieces: FxHashMap<u64, Piece>,
    /// What each warp's unfinished products read, oldest first.
    products: FxHashMap<usize, VecDeque<Vec<u64>>>,
}

fn learn(clock: &mut Clock, other: &Clock) {
    clock.resize(other.len().max(clock.len()), 0);
    clock.iter_mut().zip(other).for_each(|(own, &other)| *own = other.max(*own));
}

fn pieces(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / PIECE..bytes.end.div_ceil(PIECE)
}

impl Signals {
    pub fn new(warps: usize) -> Signals {
        Signals { clocks: vec![vec![0; warps]; warps], ..Signals::default() }
    }

    pub fn make(&mut self, place: u64, arrivals: i64) {
        self.signals
            .insert(place, Signal { arrivals, missing_arrivals: arrivals, ..Signal::default() });
    }

    fn signal(&mut self, place: u64) -> Result<&mut Signal, String> {
        self.signals.get_mut(&place).ok_or(format!("there is no signal at {place}"))
    }

    fn count(&mut self, place: u64, arrivals: i64, bytes: i64) -> Outcome {
        let signal = self.signal(place)?;
        signal.missing_arrivals -= arrivals;
        signal.missing_bytes += bytes;
        if signal.missing_arrivals < 0 || signal.missing_bytes < 0 {
            return Err(format!("the signal at {place} gets more than it waits for"));
        }
        if (signal.missing_arrivals, signal.missing_bytes) == (0, 0) {
            (signal.phase, signal.missing_arrivals) = (signal.phase + 1, signal.arrivals);
            signal.ended.clone_from(&signal.gathered);
        }
        Ok(())
    }

    pub fn arrive(&mut self, warp: usize, place: u64, bytes: i64) -> Outcome {
        let clock = self.clocks[warp].clone();
        learn(&mut self.signal(place)?.gathered, &clock);
        self.count(place, 1, bytes)
    }

    /// Warps go in step here, so a phase that has not ended never will.
    pub fn wait(&mut self, warp: usize, place: u64, phase: u32) -> Outcome {
        let signal = self.signal(place)?;
        if signal.phase != phase.wrapping_add(1) {
            return Err(format!(
                "warp {warp} awaits phase {phase} at {place}, during {}",
                signal.phase
            ));
        }
        signal.seen.insert(warp, signal.phase);
        let ended = signal.ended.clone();
        learn(&mut self.clocks[warp], &ended);
        Ok(())
    }

    pub fn barrier(&mut self) {
        let mut all = Clock::new();
        self.clocks.iter().for_each(|clock| learn(&mut all, clock));
        self.clocks.fill(all);
    }

    /// Checks that `warp` knows every product that read these bytes to be finished.
    pub fn overwrite(&self, warp: usize, bytes: &Range<u64>) -> Outcome {
        let mut reads = pieces(bytes)
            .filter_map(|piece| self.pieces.get(&piece))
            .flat_map(|piece| &piece.reads);
        match reads.find(|&(&reader, &time)| self.clocks[warp][reader] < time) {
            Some((reader, _)) => {
                Err(format!("warp {warp} writes {bytes:?}, which warp {reader} may be reading"))
            }
            None => Ok(()),
        }
    }

    pub fn copy(&mut self, warp: usize, bytes: Range<u64>, signal: u64) -> Outcome {
        self.overwrite(warp, &bytes)?;
        let phase = self.signal(signal)?.phase;
        self.pieces.extend(
            pieces(&bytes)
                .map(|piece| (piece, Piece { signal, phase, reads: FxHashMap::default() })),
        );
        self.count(signal, 0, bytes.start as i64 - bytes.end as i64)
    }

    /// Notes that `warp` has started on a product that reads these bytes.
    pub fn start_product(&mut self, warp: usize, bytes: &[u64]) -> Outcome {
        let mut read: Vec<u64> = bytes.iter().map(|byte| byte / PIECE).collect();
        read.sort();
        read.dedup();
        for number in &read {
            let piece = self
                .pieces
                .get_mut(number)
                .ok_or(format!("nothing was copied to piece {number}"))?;
            if self.signals[&piece.signal].seen.get(&warp).is_none_or(|&seen| seen <= piece.phase) {
                return Err(format!("warp {warp} reads piece {number} without waiting for it"));
            }
            piece.reads.insert(warp, UNFINISHED);
        }
        self.products.entry(warp).or_default().push_back(read);
        Ok(())
    }

    pub fn await_products(&mut self, warp: usize, left: usize) {
        self.clocks[warp][warp] += 1;
        let products = self.products.entry(warp).or_default();
        let finished: Vec<u64> =
            products.drain(..products.len().saturating_sub(left)).flatten().collect();
        for number in
            finished.iter().filter(|number| !products.iter().any(|later| later.contains(number)))
        {
            self.pieces
                .get_mut(number)
                .expect("it was read")
                .reads
                .insert(warp, self.clocks[warp][warp]);
        }
    }

    /// A block must outlast its copies and products.
    pub fn finish(&self) -> Outcome {
        let is_awaited = |piece: &Piece| {
            self.signals[&piece.signal].seen.values().any(|&seen| seen > piece.phase)
        };
        let is_done =
            self.pieces.values().all(is_awaited) && self.products.values().all(VecDeque::is_empty);
        if is_done {
            Ok(())
        } else {
            Err("the block ends before its copies or products".to_owned())
        }
    }
}

#[test]
fn a_stage_is_read_only_once_full_and_filled_only_once_free() {
    let (mut signals, [full, free], stage) = (Signals::new(2), [0, 1], 0..PIECE);
    [full, free].into_iter().for_each(|place| signals.make(place, 1));
    signals.arrive(0, full, PIECE as i64).unwrap();
    assert!(signals.wait(1, full, 0).is_err());
    signals.copy(0, stage.clone(), full).unwrap();
    assert!(signals.start_product(1, &[0]).is_err());
    signals.wait(1, full, 0).unwrap();
    signals.start_product(1, &[0]).unwrap();
    assert!(signals.finish().is_err());
    signals.await_products(1, 0);
    signals.arrive(1, free, 0).unwrap();
    assert!(signals.overwrite(0, &stage).is_err());
    signals.wait(0, free, 0).unwrap();
    assert_eq!(signals.overwrite(0, &stage), Ok(()));
}
