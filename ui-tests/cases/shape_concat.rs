tensor_kernel::tensor_kernel! {
    fn f(a: f32[N, 2], b: f32[N, 3]) -> f32[_, _] { concat([a, b]) }
}

fn main() {}
