tensor_kernel::tensor_kernel! {
    fn f(starts: f32[R + 1], x: f32[R]) -> f32[R] { starts - x }
}

fn main() {}
