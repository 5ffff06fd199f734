tensor_kernel::tensor_kernel! {
    fn swap(a: &mut f32, b: &mut f32) { (a, b) = (b, a); }
    fn f(x: &mut f32[N]) { swap(&mut x[0], &mut x[1]); }
}

fn main() {}
