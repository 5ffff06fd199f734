#![deny(unused)]

tensor_kernel::tensor_kernel! {
    pub fn f(x: &mut f32[N]) {
        let scale = 2.0;
        relu(x);
    }
}

fn main() {}
