tensor_kernel::tensor_kernel! {
    fn f(x: f32[M, N], a: i64[K], b: i64[K]) -> f32[K] { x[a, b] }
}

fn main() {}
