use tensor_kernel::ndarray::{Array2, Axis, array};
use tensor_kernel::{ErrorKind, Float};

use crate::{fit, step};

fn plain_step(points: &Array2<f64>, centres: &Array2<f64>) -> Array2<f64> {
    let mut members = vec![Vec::new(); centres.nrows()];
    for (n, point) in points.rows().into_iter().enumerate() {
        let distances = (centres - &point).pow2().sum_axis(Axis(1)).into_iter().enumerate();
        members[distances.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0].push(n);
    }
    let mut moved = centres.clone();
    for (mut centre, members) in moved.rows_mut().into_iter().zip(members) {
        if let Some(mean) = points.select(Axis(0), &members).mean_axis(Axis(0)) {
            centre.assign(&mean);
        }
    }
    moved
}

fn check_step<T: Float + From<i16> + Into<f64>>(tolerance: f64) {
    fastrand::seed(1);
    for (n, k, d) in [(1000, 7, 3), (200, 20, 37), (5, 9, 1)] {
        // Whole numbers have exact distances, so both sides break ties alike.
        let random = |rows| Array2::from_shape_simple_fn((rows, d), || fastrand::i16(0..256));
        let (points, start) = (random(n), random(k));
        let mut centres: Array2<T> = start.mapv(Into::into);
        step(&points.mapv(Into::into), &mut centres);
        let expected = plain_step(&points.mapv(f64::from), &start.mapv(f64::from));
        let errors = (centres.mapv(Into::<f64>::into) - expected).abs();
        assert!(errors.iter().all(|&error| error < tolerance), "{errors}");
    }
}

#[test]
fn a_step_agrees_with_plain_loops() {
    check_step::<f32>(2e-5);
    check_step::<f64>(1e-12);
}

#[test]
fn distant_clusters_are_found() {
    let points = array![[0.0], [2.0], [1000.0], [1004.0], [-3000.0]];
    for seed in 0..10 {
        let mut centres = fit(&points, 3, 10, seed).unwrap().into_raw_vec_and_offset().0;
        centres.sort_by(f64::total_cmp);
        assert_eq!(centres, [-3000.0, 1.0, 1002.0]);
    }
}

#[test]
fn it_needs_a_point_but_not_one_for_each_centre() {
    assert_eq!(fit(&array![[5.0_f32]], 2, 10, 0).unwrap(), array![[5.0], [5.0]]);
    let error = fit(&Array2::<f32>::zeros((0, 3)), 2, 10, 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Assertion);
}
