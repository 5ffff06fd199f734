tensor_kernel::tensor_kernel! {
    fn f(x: &mut f32[N]) {
        #[parallel]
        for i in 1..N {
            let before = x[i - 1];
            x[i] = before;
        }
    }
}

fn main() {}
