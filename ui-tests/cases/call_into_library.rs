tensor_kernel::tensor_kernel! {
    fn f(x: f32[B, D], gain: f32[B]) -> f32[B, D] { rms_norm(x, gain) }
    fn g(x: f32[N, N]) -> f32 { det(x) }
    fn h(x: f32[1, 1, 4, 4], w: f32[1, 1, 3, 3]) -> f32[1, 1, _, _] { conv2d(x, w, dilation = 2, stride = 2) }
}

fn main() {}
