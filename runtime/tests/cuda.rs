//! The `cuda` feature, as a user meets it. Tests that need a GPU are ignored, and fail without one.

use tensor_kernel::cuda::{CudaArray, Device};
use tensor_kernel::half::bf16;
use tensor_kernel::ndarray::{Array, Array1, Array2, Ix1, array, s};
use tensor_kernel::{Error, ErrorKind, tensor_kernel};

fn double(x: f64) -> f64 {
    2.0 * x
}

tensor_kernel! {
    struct Layer[D] { w: f32[D, D], b: f32[D], gain: f32 }
    struct Network[D, L] { first: Layer[D], rest: [Layer[D]; L] }
    extern fn double(x: f64) -> f64;

    fn apply(layer, x) { relu(x @ layer.w + layer.b) * layer.gain }

    pub fn forward(network: Network[D, L], x: f32[D]) -> f32[D] {
        let mut y = apply(network.first, x);
        for l in 0..L {
            y = apply(network.rest[l], y);
        }
        y
    }

    pub fn scale<T: f32 | bf16>(x: T[M, N], by: T) -> T[M, N] { x * by }

    pub fn look_up(table: i64[V], ids: i64[N]) -> i64[N] { table[ids] }

    pub fn project(table: f32[V, D], ids: i64[N], w: f32[D, E]) -> (f32[N, D], f32[N, E]) {
        let rows = table[ids];
        (rows, rows @ w)
    }

    pub fn add(x: i64[N], y: i64[N]) -> i64[N] { x + y }

    pub fn bump(x: &mut i64[N], calls: &mut i64) -> (i64, bool[N]) {
        x += 1;
        calls += 1;
        (sum(x), x > 2)
    }

    pub fn count_to(n: usize) -> i64[n] { arange(n) }

    pub fn last_of_rows(rows: usize) -> u8[1] {
        let mut table: u8[rows, 1000] = zeros([rows, 1000]);
        for i in 0..3 {
            table[rows - 1 - i, 999] = (7 + i) as u8;
        }
        table[rows - 1, 999..]
    }

    pub fn doubled(x: f64) -> f64 { double(x) }
}

#[test]
fn a_missing_gpu_is_an_error_and_the_cpu_still_works() {
    let error = Device::new(usize::MAX).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Device);
    assert!(
        ["NVIDIA driver", "no GPU"].iter().any(|part| error.to_string().contains(part)),
        "{error}"
    );
    assert_eq!(add(&array![1, 2], &array![3, 4]), array![4, 6]);
}

#[test]
fn a_kernel_with_an_extern_is_for_the_cpu_only() {
    let error = doubled::cuda(1.0).unwrap_err();
    assert_eq!((error.kernel(), error.kind()), ("doubled", ErrorKind::Device));
    assert!(error.message().contains("only on the CPU"), "{error}");
    assert_eq!(doubled(1.0), 2.0);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn arrays_of_any_layout_and_each_type() -> Result<(), Error> {
    let (gpu, x) = (Device::new(0)?, Array2::from_shape_fn((5, 7), |(i, j)| (7 * i + j) as f32));
    for view in [x.view(), x.t(), x.slice(s![..;-1, 1..;2]), x.slice(s![..0, ..])] {
        let on_gpu = gpu.upload(&view)?;
        assert_eq!(scale::cuda(&on_gpu, 2.0)?.download()?, &view * 2.0);
        let mut out = gpu.zeros(view.dim())?;
        scale::cuda_into(&on_gpu, 3.0, &mut out)?;
        assert_eq!(out.download()?, &view * 3.0);
    }
    let (narrow, by) = (x.mapv(bf16::from_f32), bf16::from_f32(0.3));
    assert_eq!(scale::cuda(&gpu.upload(&narrow)?, by)?.download()?, scale(&narrow, by));
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn structs_and_lists() -> Result<(), Error> {
    let (w, b, x) = (array![[1.0, -2.0], [3.0, 4.0]], array![0.5, 1.0], array![1.0, 2.0]);
    let layer = |gain| Layer { w: w.view(), b: b.view(), gain };
    let network = Network { first: layer(1.0), rest: &[layer(2.0), layer(0.5)] };
    let gpu = Device::new(0)?;
    let y = forward::cuda(&gpu.upload(&network)?, &gpu.upload(&x)?)?;
    assert_eq!(y.download()?, forward(&network, &x));
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn scalars_come_back_and_a_kernel_needs_no_array() -> Result<(), Error> {
    let gpu = Device::new(0)?;
    let (mut x, mut calls) = (count_to::cuda(4)?, 10);
    let (total, are_large) = bump::cuda(&mut x, &mut calls)?;
    assert_eq!((total, calls, are_large.download()?), (10, 11, array![false, false, true, true]));
    assert_eq!(add::cuda(&x, &gpu.upload(&array![1, 1, 1, 1])?)?.download()?, array![2, 3, 4, 5]);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn every_error_leaves_the_device_usable() -> Result<(), Error> {
    let gpu = Device::new(0)?;
    let (table, good) = (gpu.upload(&array![10, 20, 30])?, gpu.upload(&array![2, 0])?);
    let kind = |result: Result<CudaArray<i64, Ix1>, Error>| result.unwrap_err().kind();
    assert_eq!(kind(add::cuda(&table, &good)), ErrorKind::Shape);
    assert_eq!(kind(count_to::cuda(1 << 40)), ErrorKind::Allocation);
    assert_eq!(kind(gpu.zeros(1 << 40)), ErrorKind::Allocation);
    assert_eq!(kind(gpu.zeros(usize::MAX)), ErrorKind::Allocation);
    assert_eq!(last_of_rows::cuda(1 << 40).unwrap_err().kind(), ErrorKind::Allocation);
    assert_eq!(
        look_up::cuda_into(&table, &good, &mut gpu.zeros(3)?).unwrap_err().kind(),
        ErrorKind::Shape
    );
    assert_eq!(kind(add::cuda(&good, &Device::new(0)?.upload(&array![1, 2])?)), ErrorKind::Device);

    let spoiled = look_up::cuda(&table, &gpu.upload(&array![1, 77])?)?;
    let later = look_up::cuda(&table, &good)?;
    let error = spoiled.download().unwrap_err();
    assert_eq!((error.kernel(), error.kind()), ("look_up", ErrorKind::Index));
    assert_eq!(error, look_up::checked(&array![10, 20, 30], &array![1, 77]).unwrap_err());
    gpu.synchronize()?;
    assert_eq!(later.download()?, array![30, 10]);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn arrays_may_be_dropped_while_in_use_on_any_thread() -> Result<(), Error> {
    let (gpu, ones) = (Device::new(0)?, Array1::<i64>::ones(1 << 20));
    let sum_of_ones = |gpu: Device| {
        let step = gpu.upload(&ones)?;
        let total = (1..50).try_fold(gpu.upload(&ones)?, |total, _| add::cuda(&total, &step))?;
        drop((gpu, step));
        total.download()
    };
    std::thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(|| sum_of_ones(gpu.clone())));
        threads.into_iter().try_for_each(|thread| {
            assert_eq!(thread.join().unwrap()?, Array::from_elem(ones.len(), 50));
            Ok(())
        })
    })
}

#[test]
#[ignore = "needs an NVIDIA GPU with 6 GB"]
fn offsets_past_32_bits() -> Result<(), Error> {
    let _gpu = Device::new(0)?;
    assert_eq!(last_of_rows::cuda(5_000_000)?.download()?, array![7]);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_call_that_times_its_product_leaves_a_bad_index_for_the_next_wait() -> Result<(), Error> {
    let (gpu, w) =
        (Device::new(0)?, Array2::from_shape_fn((200, 200), |(i, j)| ((i + 3 * j) % 7) as f32));
    let (on_gpu, ids) = (gpu.upload(&w)?, Array1::from_iter(0..200));
    project::cuda(&on_gpu, &gpu.upload(&(&ids + 1))?, &on_gpu)?;
    assert_eq!(gpu.synchronize().unwrap_err().kind(), ErrorKind::Index);
    for _ in 0..2 {
        let (_, product) = project::cuda(&on_gpu, &gpu.upload(&ids)?, &on_gpu)?;
        assert_eq!(product.download()?, w.dot(&w));
    }
    Ok(())
}
