tensor_kernel::tensor_kernel! {
    fn f(weights: f32[N]) -> f32[N] { wieghts * 2 }
}

fn main() {}
