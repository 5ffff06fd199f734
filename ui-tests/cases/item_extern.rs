tensor_kernel::tensor_kernel! {
    extern fn total(x: f32[N]) -> f32;
    extern fn scalar(x: f32) -> f32;
    fn f(x: f32[N]) -> f32[N] { scalar(x) }
}

fn main() {}
