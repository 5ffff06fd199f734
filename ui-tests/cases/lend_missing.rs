tensor_kernel::tensor_kernel! {
    fn clear(x: &mut f32[N]) { x = 0; }
    fn f() {
        let mut x = ones([3]);
        clear(x);
        let _ = sum(&mut x);
    }
}

fn main() {}
