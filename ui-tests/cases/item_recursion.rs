tensor_kernel::tensor_kernel! {
    fn even(n) { odd(n - 1) }
    fn odd(n) { even(n - 1) }
    fn relu(x) { relu(x) }
    const A = A + 1;
    struct Tree { left: Tree }
}

fn main() {}
