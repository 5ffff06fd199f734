tensor_kernel::tensor_kernel! {
    fn f(x: f32[M, N]) -> f32[_, _] { pad(x, [1, 1]) }
    fn g(x: f32[N]) -> f32[_] { pad(x, [[1, 1]], mode = "edge") }
}

fn main() {}
