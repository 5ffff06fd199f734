tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32[N, _] { [i in 0..N] => x[..i] }
    fn g(x: f32[N]) -> f32[N, _] { [i in 0..N, j in 0..i] => x[j] }
}

fn main() {}
