tensor_kernel::tensor_kernel! {
    fn f(x: i32[N]) -> i32[N] { x * 0.5 }
}

fn main() {}
