//! What to write in place of the names that NumPy, PyTorch, ndarray and Rust have taught.

/// What `np.exp(x)` and its like start with.
pub const MODULES: [&str; 5] = ["np", "numpy", "jnp", "torch", "math"];

/// Advice on a function that does not exist here.
pub fn instead_of_function(name: &str) -> Option<String> {
    let ours = match name {
        "where" => "select",
        "clip" => "clamp",
        "ln" => "log",
        "len" | "shape" | "len_of" | "nrows" | "ncols" => "dim",
        "power" | "powf" | "powi" => "pow",
        "mul_add" => "fma",
        "concatenate" | "cat" | "hstack" | "vstack" => "concat",
        "permute" | "permuted_axes" => "transpose",
        "take" => "gather",
        "ravel" => "flatten",
        "broadcast_to" => "broadcast",
        "to_shape" => "reshape",
        "from_elem" => "full",
        "arcsin" | "arccos" | "arctan" | "arctan2" => {
            return Some(format!("here it is called `a{}`", &name[3..]));
        }
        "sum_axis" | "mean_axis" | "var_axis" | "std_axis" => {
            return Some(format!("write `{}(x, axis = 0)`", name.trim_end_matches("_axis")));
        }
        _ => return other_construct(name).map(Into::into),
    };
    Some(format!("here it is called `{ours}`"))
}

fn other_construct(function: &str) -> Option<&'static str> {
    Some(match function {
        "range" => "a range is written `0..n`",
        "clone" | "copy" | "to_owned" => "tensors are values, so `let y = x;` is already a copy",
        "astype" => "a cast is written `x as f32`",
        "not" | "logical_not" => "here it is written `!`",
        "square" | "pow2" => "write `x ** 2`",
        "diff" => "write `x[1..] - x[..-1]`",
        "map" | "mapv" | "mapv_into" => "operators and functions already work per element",
        "expand_dims" | "unsqueeze" | "insert_axis" => "index with `NewAxis`: `x[.., NewAxis]`",
        "squeeze" | "index_axis" => "index that axis: `x[.., 0]`",
        "einsum" | "tensordot" => "use index notation: `[i, j] => sum[k](a[i, k] * b[k, j])`",
        "meshgrid" => "use index notation: `[i, j] => xs[i] + ys[j]`",
        "tile" | "repeat" => "broadcast, or use index notation: `[i in 0..2 * N] => x[i % N]`",
        "bincount" => "add into zeros: `counts[keys] += 1`",
        "nonzero" | "argwhere" => "work on every element, and choose with `select(mask, a, b)`",
        _ => return None,
    })
}

/// Advice on a variable or constant that does not exist here.
pub fn instead_of_value(name: &str) -> Option<&'static str> {
    match name {
        "None" => Some("an axis of size 1 is `NewAxis`"),
        "True" => Some("here it is written `true`"),
        "False" => Some("here it is written `false`"),
        "i" | "j" | "k" => Some(
            "an index variable is declared, as in `let y[i] = ..`, `sum[i](..)` or `for i in 0..N`",
        ),
        _ => MODULES.contains(&name).then_some("leave it out: the library's names need no prefix"),
    }
}

/// Advice on giving a library function more arguments than it takes.
pub fn instead_of_more_arguments(function: &str) -> Option<&'static str> {
    match function {
        "reshape" | "broadcast" | "zeros" | "ones" => Some("a shape is one list: `[M, N]`"),
        "transpose" => Some("the order of the axes is one list: `[1, 0]`"),
        "arange" => Some("a range from elsewhere than 0 is `[i in a..b] => i`"),
        _ => None,
    }
}
