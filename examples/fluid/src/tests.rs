use clap::Parser;
use tensor_kernel::ndarray::{Array2, Array3, indices};

use crate::{Channel, SPEED, paint};

const DIRECTIONS: [(isize, isize); 9] =
    [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)];

fn equilibrium(q: usize, density: f64, u: f64, v: f64) -> f64 {
    let (dx, dy) = DIRECTIONS[q];
    let weight = [4.0 / 9.0, 1.0 / 9.0, 1.0 / 36.0][dx.unsigned_abs() + dy.unsigned_abs()];
    let along = dx as f64 * u + dy as f64 * v;
    weight * density * (1.0 + 3.0 * along + 4.5 * along * along - 1.5 * (u * u + v * v))
}

fn plain_step(f: &Array3<f64>, solid: &Array2<bool>, viscosity: f64) -> Array3<f64> {
    let (mut next, (h, w)) = (f.clone(), solid.dim());
    for (y, x) in indices((h - 2, w - 2)).into_iter().map(|(y, x)| (y + 1, x + 1)) {
        let (mut arrived, mut u, mut v) = ([0.0; 9], 0.0, 0.0);
        for (q, (dx, dy)) in DIRECTIONS.into_iter().enumerate() {
            arrived[q] = f[[q, y.wrapping_add_signed(-dy), x.wrapping_add_signed(-dx)]];
            (u, v) = (u + dx as f64 * arrived[q], v + dy as f64 * arrived[q]);
        }
        let density: f64 = arrived.iter().sum();
        for (q, (dx, dy)) in DIRECTIONS.into_iter().enumerate() {
            let back = DIRECTIONS.iter().position(|&other| other == (-dx, -dy)).unwrap();
            let excess = arrived[q] - equilibrium(q, density, u / density, v / density);
            let collided = arrived[q] - excess / (3.0 * viscosity + 0.5);
            next[[q, y, x]] = if solid[[y, x]] { arrived[back] } else { collided };
        }
    }
    next
}

#[test]
fn the_flow_agrees_with_plain_loops() {
    let channel =
        Channel::parse_from(["", "--height=37", "--width=53", "--steps=21", "--reynolds=20"]);
    let solid = channel.solid(&(0..37)).unwrap();
    assert!(solid[[18, 11]] && !solid[[18, 14]]);
    let start =
        Array3::from_shape_fn((9, 37, 53), |(q, ..)| equilibrium(q, 1.0, SPEED.into(), 0.0));
    let expected = (0..21).fold(start, |f, _| plain_step(&f, &solid, channel.viscosity().into()));
    let errors = (channel.simulate().unwrap().mapv(f64::from) - expected).abs();
    assert!(errors.iter().all(|&error| error < 1e-5), "{errors}");
}

#[test]
fn a_shear_is_painted_red_or_blue() {
    for (slope, colour) in [(-0.01, [255, 0, 0]), (0.01, [0, 0, 255])] {
        let cell = |(q, y, _)| equilibrium(q, 1.0, slope * y as f64, 0.0) as f32;
        let (f, solid) = (Array3::from_shape_fn((9, 3, 3), cell), Array2::from_elem((3, 3), false));
        assert_eq!(paint(&f, &solid, 0.005).as_slice(), Some(&colour[..]));
    }
}
