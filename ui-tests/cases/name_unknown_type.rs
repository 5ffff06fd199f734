tensor_kernel::tensor_kernel! {
    fn f(x: f23[N]) {}
}

fn main() {}
