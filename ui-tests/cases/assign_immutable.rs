tensor_kernel::tensor_kernel! {
    fn f(x: f32[N]) {
        let y = x;
        y[0] = 1;
        x[0] = 1;
        for i in 0..N { i += 1; }
    }
}

fn main() {}
