tensor_kernel::tensor_kernel! {
    struct Dense[K, N] { w: f32[K, N] }
    fn f(layer: Dense[N]) {}
    pub fn g(layer: Dense[K, N]) -> Dense[K, N] { layer }
    fn h(x: [f32; 3]) {}
}

fn main() {}
