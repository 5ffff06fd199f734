tensor_kernel::tensor_kernel! {
    struct Dense[N] { bias: f32[N] }
    fn f(layer: Dense[N]) -> f32[N] { layer.bais }
}

fn main() {}
