tensor_kernel::tensor_kernel! {
    fn f(n: i32) -> i32 { n ** -1 }
}

fn main() {}
