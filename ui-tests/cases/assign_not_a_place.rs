tensor_kernel::tensor_kernel! {
    fn f(x: &mut f32[N]) { abs(x) = 1; }
}

fn main() {}
