use ndarray::{Array1, Array2, Array3, Axis, concatenate, s, stack};

use crate::harness::{case, integers, whole};

#[test]
fn sizes_and_reshapes() {
    let x = whole((6, 5, 38), 1);
    case!("(dim(x, 0) + 0, dim(x, -1) + 0, size(x) + 0)", x).exact((6_i64, 38_i64, 1140_i64));
    let turned = x.t();
    case!("(flatten(x), reshape(x, [-1, 19]), reshape(transpose(x), [4, -1, 3]))", x).exact((
        x.flatten(),
        x.to_shape((60, 19)).unwrap(),
        turned.to_shape((4, 95, 3)).unwrap(),
    ));
}

#[test]
fn transposes_and_broadcasts() {
    let x = whole((3, 19, 37), 1);
    let permuted = |axes: [usize; 3]| x.view().permuted_axes(axes);
    case!("(transpose(x, [2, 0, 1]), swap_axes(x, 0, -2), t(x[1]))", x).exact((
        permuted([2, 0, 1]),
        permuted([1, 0, 2]),
        x.index_axis(Axis(0), 1).t(),
    ));
    let column = whole((19, 1), 2);
    case!("broadcast(column, [2, dim(column, 0), 37])", column)
        .exact(column.broadcast((2, 19, 37)).unwrap());
}

#[test]
fn joins() {
    let (a, b, c) = (whole((5, 37), 1), whole((5, 19), 2), whole((3, 37), 3));
    case!("(concat([a, c]), concat([a, b, a], axis = -1))", a, b, c)
        .exact((concatenate![Axis(0), a, c], concatenate![Axis(1), a, b, a]));
    case!("(stack([a, -a]), stack([a, -a, a], axis = 1), stack([a, -a], axis = -1))", a).exact((
        stack![Axis(0), a, -&a],
        stack![Axis(1), a, -&a, a],
        stack![Axis(2), a, -&a],
    ));
}

#[test]
fn triangles_and_diagonals() {
    let (x, v) = (whole((19, 37), 1), whole(21, 2));
    case!("(tril(x), triu(x), triu(x.t()))", x).exact((x.tril(0), x.triu(0), x.t().triu(0)));
    case!("(diag(x), diag(v))", x, v).exact((x.diag(), Array2::from_diag(&v)));
}

#[test]
fn flips_and_rolls() {
    let x = whole((19, 37), 1);
    case!("(flip(x, axis = 0), flip(x, axis = -1))", x)
        .exact((x.slice(s![..;-1, ..]), x.slice(s![.., ..;-1])));
    for shift in [0_i64, 5, -3, 80] {
        let rolled = |axis| {
            let length = x.len_of(Axis(axis)) as i64;
            let sources: Vec<_> =
                (0..length).map(|i| (i - shift).rem_euclid(length) as usize).collect();
            x.select(Axis(axis), &sources)
        };
        case!("(roll(x, shift, axis = 0), roll(x, shift, axis = 1))", x, shift)
            .exact((rolled(0), rolled(1)));
    }
}

#[test]
fn padding() {
    type Source = fn(i64, i64) -> i64;
    let modes: [(&str, Source); 4] = [
        ("value = 9", |at, _| at),
        ("mode = edge", |at, length| at.clamp(0, length - 1)),
        ("mode = wrap", i64::rem_euclid),
        ("mode = reflect", |mut at, length| {
            while !(0..length).contains(&at) {
                at = if at < 0 { -at } else { 2 * (length - 1) - at };
            }
            at
        }),
    ];
    let x = whole((3, 37), 1);
    for (setting, source) in modes {
        let expected = Array2::from_shape_fn((11, 44), |(i, j)| {
            let place = [source(i as i64 - 7, 3) as usize, source(j as i64 - 2, 37) as usize];
            *x.get(place).unwrap_or(&9.0)
        });
        case!(format!("pad(x, [[7, 1], [2, 5]], {setting})"), x).exact(expected);
    }
}

#[test]
fn gathers() {
    let (x, ids) = (whole((19, 37), 1), integers((3, 21), 0..19, 2));
    let rows = Array3::from_shape_fn((3, 21, 37), |(a, b, j)| x[[ids[[a, b]] as usize, j]]);
    let columns = Array3::from_shape_fn((19, 3, 21), |(i, a, b)| x[[i, ids[[a, b]] as usize]]);
    case!("(gather(x, ids), gather(x, ids, axis = 1))", x, ids).exact((rows, columns));
}

#[test]
fn creation() {
    let n = 37_i64;
    case!("(zeros([n, 2]), ones([3, n]), full([n], 2.5))", n).exact((
        Array2::<i32>::zeros((37, 2)),
        Array2::<f32>::ones((3, 37)),
        Array1::from_elem(37, 2.5),
    ));
    case!("(arange(n), eye(n), linspace(-1, 8, n))", n).exact((
        Array1::from_iter(0..n),
        Array2::<f64>::eye(37),
        Array1::linspace(-1.0_f32, 8.0, 37),
    ));
    let x = Array2::from_elem((3, 19), f32::NAN);
    case!("(zeros_like(x), ones_like(x))", x).exact((x.mapv(|_| 0.0_f32), x.mapv(|_| 1.0_f32)));
}
