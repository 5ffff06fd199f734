use tensor_kernel::ErrorKind;
use tensor_kernel::half::f16;
use tensor_kernel::ndarray::{Array1, Array2, Axis, array};

use super::*;

#[test]
fn results_are_right() {
    let x = Array2::from_shape_fn((1024, 300), |(i, j)| ((i * 7 + j) % 16) as f64);
    let means = x.mean_axis(Axis(0)).unwrap();
    assert_eq!(centred(&x), (&x - &means, means.sum()));
    assert_eq!(centred(&array![[1.0_f32, 3.0]].t()), (array![[-1.0], [1.0]], 2.0));

    let (by, mut x, mut count) = (array![1.0, 2.0], array![10.0, 20.0], 5);
    shift(&mut x, &[3.0, -1.0].map(|sign| Shift { by: by.view(), sign }), &mut count);
    assert_eq!((x, count), (array![12.0, 24.0], 7));

    assert_eq!(look_up(&by, &array![1, 0, 1]), array![4.0, 2.0, 4.0]);
    assert_eq!(awkward(7.0, f16::from_f32(2.0)), 8.5);
    assert_eq!(narrow_dot(&Array1::from_elem(999, -128), &Array1::from_elem(999, 3)), -384 * 999);
    assert_eq!((triple(5), negate(2.0), share(7, 2)), (15, -2.0, 3));
}

#[test]
fn errors_have_their_places_and_values() {
    let error = share::checked(-1, 2).unwrap_err();
    assert_eq!(
        (error.kind(), error.file(), error.line()),
        (ErrorKind::Assertion, FILE, ASSERT_LINE)
    );
    assert!(error.message().contains("nothing to share"), "{error}");
    let error = share::checked(1, 0).unwrap_err();
    assert_eq!((error.kind(), error.line()), (ErrorKind::Arithmetic, ASSERT_LINE + 1));

    let error = look_up::checked(&array![1.0], &array![0, 41]).unwrap_err();
    assert_eq!(
        (error.kind(), error.file(), error.line()),
        (ErrorKind::Index, "kernels/lookup.tk", 4)
    );
    assert!(error.message().contains("41"), "{error}");
    let error = look_up::into(&array![1.0], &array![0], &mut Array1::zeros(2)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
}

#[cfg(feature = "cuda")]
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn the_gpu_code_runs() -> Result<(), tensor_kernel::Error> {
    let gpu = tensor_kernel::cuda::Device::new(0)?;
    let x = Array2::from_shape_fn((1024, 300), |(i, j)| ((i * 7 + j) % 16) as f64);
    let (y, total) = centred::cuda(&gpu.upload(&x)?)?;
    assert_eq!((y.download()?, total), centred(&x));
    let y = look_up::cuda(&gpu.upload(&array![1.0])?, &gpu.upload(&array![41])?)?;
    assert_eq!(y.download().unwrap_err().kind(), ErrorKind::Index);
    Ok(())
}
