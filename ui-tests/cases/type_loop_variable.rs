tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32[N] { [i] => x[i] * i }
}

fn main() {}
