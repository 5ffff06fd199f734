//! Every kind of array that ndarray has.

use tensor_kernel::ndarray::{Array, Array2, ArrayView2, Axis, ShapeBuilder, array, s};
use tensor_kernel::tensor_kernel;

tensor_kernel! {
    fn combine(a: i32[M, N], b: i32[M, N]) -> i32[M, N] { 2 * a + b }
    fn bump(x: &mut i32[M, N]) { x += 1; }
}

fn numbered(rows: usize, columns: usize) -> Array2<i32> {
    Array::from_iter((0..).take(rows * columns)).into_shape_with_order((rows, columns)).unwrap()
}

#[test]
fn views_of_any_layout_give_standard_results() {
    let (plain, tall, large) = (numbered(37, 41), numbered(41, 37), numbered(74, 123));
    let row = plain.row(3);
    let views: [ArrayView2<i32>; 5] = [
        plain.view(),
        tall.t(),
        plain.slice(s![..;-1, ..;-1]),
        large.slice(s![..;2, ..;-3]),
        row.broadcast((37, 41)).unwrap(),
    ];
    for a in &views {
        for b in &views {
            let result = combine(a, b);
            assert!(result.is_standard_layout());
            assert_eq!(result, 2 * a + b);
        }
    }
}

#[test]
fn outputs_of_any_layout_are_written_and_their_gaps_are_not() {
    let x = numbered(19, 23);
    let mut fortran = Array2::zeros((19, 23).f());
    combine::into(&x, &x, &mut fortran).unwrap();
    assert_eq!(fortran, 3 * &x);

    let (mut actual, mut expected) =
        (Array2::from_elem((38, 70), -1), Array2::from_elem((38, 70), -1));
    combine::into(&x, &x, &mut actual.slice_mut(s![..;-2, 1..;3])).unwrap();
    bump(&mut actual.slice_mut(s![..;-2, 1..;3]));
    expected.slice_mut(s![..;-2, 1..;3]).assign(&(3 * &x + 1));
    assert_eq!(actual, expected);
}

#[test]
fn empty_arrays_keep_their_shape() {
    for (rows, columns) in [(0, 0), (0, 5), (5, 0)] {
        let mut x = numbered(rows, columns);
        bump(&mut x);
        assert_eq!(combine(&x, &x), x);
    }
}

#[test]
fn writing_to_a_shared_array_leaves_its_other_owners_alone() {
    let original = array![1, 2].insert_axis(Axis(0)).into_shared();
    let mut copy = original.clone();
    bump(&mut copy);
    assert_eq!((original.sum(), copy.sum()), (3, 5));
}
