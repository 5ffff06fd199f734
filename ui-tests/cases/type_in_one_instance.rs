tensor_kernel::tensor_kernel! {
    fn f<T: f32 | i32>(x: T) -> T { sqrt(x) }
}

fn main() {}
