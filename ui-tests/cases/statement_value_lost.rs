tensor_kernel::tensor_kernel! {
    fn f(x: f32, c: bool) -> f32 { if c { 1.0 } else { 2.0 } - x }
}

fn main() {}
