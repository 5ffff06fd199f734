tensor_kernel::tensor_kernel! {
    fn f() -> f32 { sum(zeros([1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1])) }
}

fn main() {}
