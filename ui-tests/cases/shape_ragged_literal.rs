tensor_kernel::tensor_kernel! {
    const M = [[1, 2], [3]];
}

fn main() {}
