tensor_kernel::tensor_kernel! {
    fn a(x: f32[N]) -> f32[N] { np.exp(x) }
    fn b(x: f32[N]) -> f64[N] { x.astype(f64) }
    fn c(x: f32[N]) -> f32[N, 1] { x[.., None] }
    fn d(x: f32[M, N]) -> f32[N, M] { x.reshape(N, M) }
    fn e(x: f32[N]) -> f32[1] { x.sum(axis = 0, keepdims = True) }
    fn f(x: bool[N]) -> bool[N] { ~x }
    fn g(x: f32[N]) -> f32[_] { x[::2] }
    fn h(x: f32[M, N]) -> f32[M] { einsum("ij->i", x) }
}

fn main() {}
