tensor_kernel::tensor_kernel! {
    fn f(x: &mut f32[N]) {
        #[parallel]
        for i in 0..N {
            if x[i] < 0 { break; }
            x[i] = 0;
        }
    }
}

fn main() {}
