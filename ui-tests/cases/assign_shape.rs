tensor_kernel::tensor_kernel! {
    fn f(x: &mut f32[N]) { x[1..] = x; }
}

fn main() {}
