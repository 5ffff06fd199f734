tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) -> f32[_] { [i] => x[i + 1] }
}

fn main() {}
