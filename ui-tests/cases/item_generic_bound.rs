tensor_kernel::tensor_kernel! {
    fn f<T: Float>(x: T) {}
}

fn main() {}
