tensor_kernel::tensor_kernel! {
    fn f(x: &mut f32[N]) { x[1..] = x; }
    fn g(x: f32[N]) { let mut total = 0.0; total += x; }
}

fn main() {}
