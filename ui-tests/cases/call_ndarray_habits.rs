tensor_kernel::tensor_kernel! {
    fn a(x: f32[M, N]) -> f32[N] { x.sum_axis(Axis(0)) }
    fn b(x: f32[N]) -> f32[N] { x.mapv(|a| a * 2.0) }
    fn c(x: f32[M, N]) -> f32[M] { x.slice(s![.., 0]) }
}

fn main() {}
