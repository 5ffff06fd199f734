//! The index algebra and its prover, against plain arithmetic on every point of a small box.

use fastrand::Rng;
use tensor_kernel_kir::{Condition, Facts, Index, IndexOp, Value};

const SIZE: Value = Value(0);
const ROW: Value = Value(1);
const COLUMN: Value = Value(2);

/// An index, and the same function computed directly.
type Sample = (Index, Box<dyn Fn([i64; 3]) -> i64>);

/// `0 <= row < size` and `0 <= column <= row`.
fn triangle() -> (Facts, Vec<[i64; 3]>) {
    let mut facts = Facts::default();
    facts.assume(&Condition::Size(SIZE.into()));
    facts.assume_counter(ROW, &SIZE.into());
    facts.assume_counter(COLUMN, &(Index::from(ROW) + 1));
    let rows = (1..7).flat_map(|size| (0..size).map(move |row| (size, row)));
    (facts, rows.flat_map(|(size, row)| (0..=row).map(move |column| [size, row, column])).collect())
}

fn sample(random: &mut Rng, facts: &Facts, depth: u32) -> Sample {
    if depth == 0 {
        let (which, constant) = (random.usize(0..4), random.i64(-3..5));
        return match which {
            3 => (constant.into(), Box::new(move |_| constant)),
            _ => (Value(which as u32).into(), Box::new(move |point| point[which])),
        };
    }
    let [(a, left), (b, right)] = [(); 2].map(|()| {
        let depth = random.u32(0..depth);
        sample(random, facts, depth)
    });
    let may_divide = facts.is_non_negative(&a) && facts.is_at_most(&1.into(), &b);
    let (index, direct): (Index, fn(i64, i64) -> i64) = match random.u32(0..8) {
        0 => (a * b, |a, b| a * b),
        1 => (facts.operation(IndexOp::Min, a, b), i64::min),
        2 => (facts.operation(IndexOp::Max, a, b), i64::max),
        3 | 4 if may_divide => (facts.operation(IndexOp::Div, a, b), |a, b| a / b),
        5 if may_divide => (facts.operation(IndexOp::Rem, a, b), |a, b| a % b),
        6 => (a - b, |a, b| a - b),
        _ => (a + b, |a, b| a + b),
    };
    (index, Box::new(move |point| direct(left(point), right(point))))
}

#[test]
fn simplifying_keeps_values_and_proofs_are_true() {
    let ((facts, points), mut random) = (triangle(), Rng::with_seed(1));
    let mut proofs = 0;
    for _ in 0..3000 {
        let (index, direct) = sample(&mut random, &facts, 4);
        let (rewritten, is_proved) =
            (facts.rewrite(&index, &mut Index::from), facts.is_non_negative(&index));
        proofs += usize::from(is_proved);
        for &point in &points {
            let values =
                [&index, &rewritten].map(|index| index.evaluate(&|value| point[value.0 as usize]));
            assert_eq!(values, [direct(point); 2], "{index} at {point:?}");
            assert!(!is_proved || values[0] >= 0, "{index} is negative at {point:?}");
        }
    }
    assert!(proofs > 1000, "only {proofs} proofs were found");
}

#[test]
fn flattening_and_unflattening_cancel() {
    let (facts, _) = triangle();
    let (size, flat) = (Index::from(SIZE), Index::from(ROW) * SIZE + COLUMN);
    assert_eq!(facts.operation(IndexOp::Div, flat.clone(), size.clone()), ROW.into());
    assert_eq!(facts.operation(IndexOp::Rem, flat.clone(), size.clone()), COLUMN.into());
    assert!(facts.proves(&Condition::InRange { index: flat, length: &size * &size }));

    let [quotient, remainder] =
        [IndexOp::Div, IndexOp::Rem].map(|op| Index::operation(op, ROW.into(), size.clone()));
    assert_eq!(
        Facts::default().rewrite(&(quotient * size + remainder), &mut Index::from),
        ROW.into()
    );
}

#[test]
fn an_index_that_may_wrap_is_not_exact() {
    let (facts, _) = triangle();
    assert!(facts.is_exact(&(Index::from(ROW) * 1000 - SIZE)));
    assert!(!facts.is_exact(&(Index::from(ROW) * (1_i64 << 40))));
    assert!(!facts.is_exact(&(Index::from(Value(9)) + 1)));
}
