//! Kernels that between them use every service of the runtime, and every part of a prebuilt file.

#![forbid(unsafe_code)]

#[cfg(test)]
mod tests;

tensor_kernel::tensor_kernel! {
    use "kernels/lookup.tk";

    pub struct Shift[N] { by: f32[N], sign: f32 }

    extern fn cube(x: f64) -> f64;
    extern fn half(x: f64) -> f64;

    /// Needs scratch memory and threads.
    pub fn centred<T: f32 | f64>(x: T[M, N]) -> (T[M, N], T) {
        let means = mean(x, axis = 0);
        (x - means, sum(means))
    }

    pub fn shift(x: &mut f32[N], shifts: [Shift[N]; L], count: &mut i64) {
        for l in 0..L {
            x += shifts[l].by * shifts[l].sign;
            count += 1;
        }
    }

    pub fn awkward(x: f64, h: f16) -> f64 {
        print("awkward of", x);
        half(x % 3) + cube(h as f64)
    }

    pub fn share(total: i32, parts: i32) -> i32 {
        assert(total >= 0, "nothing to share");
        total / parts
    }

    pub fn narrow_dot(a: i8[N], b: i8[N]) -> i32 {
        sum(a as i32 * b as i32)
    }
}

/// Where the `assert` above is.
pub const FILE: &str = file!();
pub const ASSERT_LINE: u32 = line!() - 11;

macro_rules! scaler {
    ($(#[$meta:meta])* $visibility:vis $name:ident: $element:ty = $factor:expr) => {
        tensor_kernel::tensor_kernel! {
            $(#[$meta])*
            $visibility fn $name(x: $element) -> $element { x * $factor }
        }
    };
}

scaler!(
    /// Multiplies by a sum, not by its first term.
    pub triple: i64 = 1 + 2
);
scaler!(pub negate: f32 = -1.0);

fn cube(x: f64) -> f64 {
    x * x * x
}

fn half(x: f64) -> f64 {
    x / 2.0
}
