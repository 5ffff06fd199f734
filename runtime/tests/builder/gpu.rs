//! Kernels that are compiled for a GPU at run time.

use tensor_kernel::ErrorKind;
use tensor_kernel::builder::Program;
use tensor_kernel::cuda::{CudaArray, Device};
use tensor_kernel::jit::Kernel;
use tensor_kernel::ndarray::{Array, Ix1, Ix2, array};

fn for_gpu(name: &str) -> Result<Kernel, String> {
    let source = "
        fn scale(x: f32[M, N], by: f32, sums: &mut f32[M]) -> (f32[M, N], f32) {
            sums += sum(x, axis = 1);
            (x * by, max(x))
        }
        fn count(n: usize) -> i64[n] { arange(n) }
        fn talk(x: f32) { print(x); }";
    let checked = Program::new().source(source).check().unwrap();
    Kernel::compile_for_cuda(&checked, name).map_err(|error| error.to_string())
}

#[test]
fn compiling_needs_no_card_and_host_arrays_are_refused() {
    assert!(for_gpu("talk").unwrap_err().contains("runs only on the CPU"));
    let arguments = (&array![[1.0_f32]], 2.0_f32, &mut array![0.0_f32]);
    let error = for_gpu("scale").unwrap().call::<()>(arguments).unwrap_err();
    assert!(error.message().starts_with("it takes (f32[_, _] on a GPU, f32, &mut"), "{error}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn kernels_run_on_a_card() {
    let (gpu, scale) = (Device::new(0).unwrap(), for_gpu("scale").unwrap());
    let x = Array::from_shape_fn((300, 77), |(i, j)| (i * j % 13) as f32);
    let (on_gpu, mut sums) = (gpu.upload(&x).unwrap(), gpu.zeros::<f32, _>(300).unwrap());
    let (mut y, mut largest): (CudaArray<f32, Ix2>, f32) =
        scale.call((&on_gpu, 2.0_f32, &mut sums)).unwrap();
    assert_eq!((y.download().unwrap(), largest), (&x * 2.0, 12.0));
    scale.call_into((&on_gpu, 3.0_f32, &mut sums), (&mut y, &mut largest)).unwrap();
    assert_eq!(y.download().unwrap(), &x * 3.0);
    assert_eq!(
        sums.download().unwrap(),
        x.rows().into_iter().map(|row| 2.0 * row.sum()).collect::<Array<_, _>>()
    );

    let counted: CudaArray<i64, Ix1> = for_gpu("count").unwrap().call(3_usize).unwrap();
    assert_eq!(counted.download().unwrap(), array![0, 1, 2]);

    let elsewhere = Device::new(0).unwrap().upload(&x).unwrap();
    let error = scale.call_into((&elsewhere, 3.0_f32, &mut sums), (&mut y, &mut largest));
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Device);
    let on_cpu = crate::compile("pub fn main(x: f32[M, N]) -> f32 { sum(x) }");
    assert_eq!(on_cpu.call::<f32>(&on_gpu).unwrap_err().kind(), ErrorKind::Shape);
}
