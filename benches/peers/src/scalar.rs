//! Formulas for one element, which the peers share.

use rand::Rng;
use rand_distr::StandardNormal;

pub const LAYER_NORM_EPSILON: f32 = 1e-5;
pub const SOFTENING: f32 = 0.01;

#[inline]
pub fn gelu(x: f32) -> f32 {
    0.5 * x * (1.0 + libm::erff(x * std::f32::consts::FRAC_1_SQRT_2))
}

#[inline]
pub fn normal_cdf(x: f64) -> f64 {
    0.5 + 0.5 * libm::erf(x * std::f64::consts::FRAC_1_SQRT_2)
}

#[inline]
pub fn corner_response(xx: f32, yy: f32, xy: f32) -> f32 {
    xx * yy - xy * xy - 0.04 * (xx + yy) * (xx + yy)
}

#[inline]
pub fn random_payoff(random: &mut impl Rng) -> f32 {
    let z: f32 = random.sample(StandardNormal);
    (100.0 * (0.03 + 0.2 * z).exp() - 100.0).max(0.0)
}
