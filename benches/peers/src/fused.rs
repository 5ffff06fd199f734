//! Loops fused by hand, over slices, written for the auto-vectoriser and threaded with rayon.
//! Large float products are left to faer.

mod elementwise;
mod irregular;
pub(crate) mod loops;
mod pairwise;
pub(crate) mod reductions;
mod stencils;

use self::{elementwise::*, irregular::*, pairwise::*, reductions::*, stencils::*};

bench_harness::export! {
    axpy, bias_gelu, black_scholes, image_to_chw, add_transposed, permute,
    softmax_rows, softmax_columns, layer_norm_rows, cross_entropy, column_variance,
    cumsum_rows, cumsum_columns,
    nearest, nbody, density, max_plus,
    heat, blur, harris,
    matrix_vector, vector_matrix, batched_4x4, chain, matmul_i8, max_pool,
    mandelbrot, histogram, embedding, csr_vector, monte_carlo,
}
