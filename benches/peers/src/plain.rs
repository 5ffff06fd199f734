//! Plain ndarray: whole-array operations on one thread.

mod elementwise;
mod irregular;
mod pairwise;
mod products;
mod reductions;
mod stencils;

use self::{elementwise::*, irregular::*, pairwise::*, products::*, reductions::*, stencils::*};

bench_harness::export! {
    axpy, bias_gelu, black_scholes, image_to_chw, add_transposed, permute,
    softmax_rows, softmax_columns, layer_norm_rows, cross_entropy, column_variance,
    cumsum_rows, cumsum_columns,
    nearest, nbody, density, max_plus,
    heat, blur, harris,
    matmul_f32, matmul_f64, matrix_vector, vector_matrix, batched_4x4, chain, matmul_i8,
    dense, two_layers, attention, conv_3x3, conv_1x1, max_pool,
    mandelbrot, histogram, embedding, csr_vector, cholesky, monte_carlo,
}
