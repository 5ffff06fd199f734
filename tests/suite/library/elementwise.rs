//! The per-element functions that have exact answers. accuracy.rs has the rest.

use ndarray::{Array1, Axis, Zip, array, concatenate};

use crate::harness::{case, floats, integers};

macro_rules! float_functions {
    ($name:ident, $float:ty) => {
        #[test]
        fn $name() {
            let edges: Array1<$float> = array![
                0.0,
                -0.0,
                0.5,
                -0.5,
                1.5,
                2.5,
                -2.5,
                8388607.5,
                4503599627370495.5_f64 as $float,
                0.5 - <$float>::EPSILON / 4.0,
                <$float>::MAX,
                <$float>::MIN_POSITIVE / 4.0,
                <$float>::INFINITY,
                <$float>::NEG_INFINITY,
                <$float>::NAN
            ];
            let x = concatenate![Axis(0), edges, floats(52, 1).mapv(|v| v as $float * 9.0)];
            let y = floats(67, 2).mapv(|v| v as $float * 9.0);
            let pairs = |f: fn($float, $float) -> $float| {
                Zip::from(&x).and(&y).map_collect(|&x, &y| f(x, y))
            };
            let sign = x.mapv(|v| if v == 0.0 { v } else { v.signum() });
            case!("(add(x, y), sub(x, y), mul(x, y))", x, y).exact((&x + &y, &x - &y, &x * &y));
            case!("(div(x, y), x % y, neg(x))", x, y).exact((&x / &y, &x % &y, -&x));
            case!("(abs(x), sign(x), sqrt(x))", x).exact((x.abs(), sign, x.sqrt()));
            case!("(floor(x), ceil(x), round(x))", x).exact((x.floor(), x.ceil(), x.round()));
            case!("(trunc(x), fract(x), fma(x, y, -x * y))", x, y).exact((
                x.trunc(),
                x.fract(),
                pairs(|x, y| x.mul_add(y, -x * y)),
            ));
            case!("(minimum(x, y), maximum(y, x), clamp(x, -2, 3))", x, y).exact((
                pairs(|x, y| if x > y { y } else { x }),
                pairs(|x, y| if x < y { y } else { x }),
                x.mapv(|v| v.clamp(-2.0, 3.0)),
            ));
            case!("(is_nan(x), is_finite(x), select(x < y, x, 7))", x, y).exact((
                x.is_nan(),
                x.mapv(<$float>::is_finite),
                pairs(|x, y| if x < y { x } else { 7.0 }),
            ));
            let bits = y.mapv(<$float>::to_bits);
            case!("(to_bits(y), from_bits(bits), relu(y))", y, bits).exact((
                &bits,
                &y,
                y.mapv(|v| v.max(0.0)),
            ));
            let smooth = y.mapv(|v| ((v + 2.0) / 7.0).clamp(0.0, 1.0));
            let smooth = smooth.mapv(|t| 3.0 * t * t - 2.0 * t * t * t);
            case!("(lerp(2, y, 0.25), smoothstep(-2, 5, y))", y)
                .close((&y * 0.25 + 1.5, smooth), 8.0 * f64::from(<$float>::EPSILON));
        }
    };
}
float_functions!(of_f32, f32);
float_functions!(of_f64, f64);

macro_rules! integer_functions {
    ($($name:ident: $integer:ty),*) => {$(
        #[test]
        fn $name() {
            let draw = |seed| integers(131, i64::MIN..i64::MAX, seed).mapv(|n| n as $integer);
            let x = Zip::indexed(&draw(1)).map_collect(|i, n| n.wrapping_shr(i as u32));
            let y = Zip::indexed(&draw(2)).map_collect(|i, n| n.wrapping_shr(i as u32 / 3) | 1);
            let pairs = |f: fn($integer, $integer) -> $integer| {
                Zip::from(&x).and(&y).map_collect(|&x, &y| f(x, y))
            };
            let element = stringify!($integer);
            let body = format!(
                "stack([x + y, x - y, x * y, x / y, x % y, x << y, x >> y, !x ^ y, minimum(x, y),
                    maximum(x, y), count_ones(x) as {element}, leading_zeros(x) as {element}])"
            );
            let expected = ndarray::stack![
                Axis(0),
                pairs(<$integer>::wrapping_add),
                pairs(<$integer>::wrapping_sub),
                pairs(<$integer>::wrapping_mul),
                pairs(<$integer>::wrapping_div),
                pairs(<$integer>::wrapping_rem),
                pairs(|x, y| x.wrapping_shl(y as u32)),
                pairs(|x, y| x.wrapping_shr(y as u32)),
                pairs(|x, y| !x ^ y),
                pairs(Ord::min),
                pairs(Ord::max),
                x.mapv(|n| n.count_ones() as $integer),
                x.mapv(|n| n.leading_zeros() as $integer)
            ];
            case!(body, x, y).exact(expected);
            let (single, double) = (x.mapv(|n| n as f32), x.mapv(|n| n as f64));
            case!(format!("(x as f32, x as f64, (double * 3) as {element})"), x, double)
                .exact((single, &double, double.mapv(|v| (v * 3.0) as $integer)));
        }
    )*};
}
integer_functions!(
    of_i8: i8, of_i16: i16, of_i32: i32, of_i64: i64,
    of_u8: u8, of_u16: u16, of_u32: u32, of_u64: u64
);

macro_rules! half_conversions {
    ($name:ident, $half:ty) => {
        #[test]
        fn $name() {
            let x = Array1::from_iter((0..=u16::MAX).step_by(7).map(<$half>::from_bits));
            let wide = x.mapv(<$half>::to_f32);
            let squares = wide.mapv(|v| <$half>::from_f32(v * v));
            case!("(x as f32, x * x, (x * x) - x)", x).exact((&wide, &squares, &squares - &x));
        }
    };
}
half_conversions!(of_f16, half::f16);
half_conversions!(of_bf16, half::bf16);
