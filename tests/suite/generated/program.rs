//! The state of the generator, and the signature and inputs of what it writes.

use tensor_kernel_kir::interpret::Tensor;
use tensor_kernel_kir::{DType, Scalar};

use super::choices::Choices;
use super::traps::{SCALARS, scalar_input};

/// One of the program's three sizes.
pub type Size = usize;

/// The magnitude of the inputs.
pub const SMALL: f64 = 8.0;

/// The bound of a value that may be large or have a fraction.
pub const WILD: f64 = f64::INFINITY;

pub struct Program {
    pub source: String,
    pub inputs: Vec<Tensor>,
    pub seed: u64,
    /// Whether it has an index that may be out of range.
    pub may_fail: bool,
}

#[derive(Clone)]
pub struct Variable {
    pub name: String,
    pub shape: Vec<Size>,
    /// Its finite elements are whole numbers up to this magnitude.
    pub bound: f64,
    pub mutable: bool,
}

pub struct Generator<'a> {
    pub choices: &'a mut Choices,
    pub dtype: DType,
    pub lengths: [usize; 3],
    /// A name or a literal for each size.
    pub sizes: [String; 3],
    pub params: Vec<Variable>,
    /// Parameters of other element types.
    narrow_params: Vec<(Variable, DType)>,
    pub locals: Vec<Variable>,
    /// Whether the code being written never runs.
    pub is_dead: bool,
    /// Whether it is in a `#[parallel]` loop, where an index may not wrap.
    pub is_parallel: bool,
    is_careless: bool,
    /// The loop and index variables in scope, each of which lies below a size.
    pub counters: Vec<(String, Size)>,
    /// How many more times the code being written may be repeated, so that it stays quick to interpret.
    allowance: usize,
    names: usize,
}

impl Program {
    pub fn generate(choices: &mut Choices) -> Program {
        use DType::*;
        let dtype = choices.pick(&[I32, F32, F32, F64, I64, U32]);
        let mut lengths = [(); 3].map(|()| {
            choices.pick(&[2, 3, 1, 0, 4, 5, 7, 8, 10, 13, 16, 17, 19, 31, 33, 48, 67, 131])
        });
        let mut allowance = 20_000;
        if choices.one_in(24) {
            (lengths[0], lengths[1], allowance) = (choices.pick(&[1031, 4099, 40_009]), 3, 125_000);
        }
        // What is empty or too short is a compile error at a literal size.
        let sizes = [0, 1, 2].map(|size| match lengths[size] > 2 && choices.one_in(4) {
            true => lengths[size].to_string(),
            false => ["A", "B", "C"][size].to_owned(),
        });
        Generator {
            is_careless: choices.one_in(6),
            choices,
            dtype,
            lengths,
            sizes,
            params: Vec::new(),
            narrow_params: Vec::new(),
            locals: Vec::new(),
            is_dead: false,
            is_parallel: false,
            counters: Vec::new(),
            allowance,
            names: 0,
        }
        .program()
    }
}

impl Generator<'_> {
    fn program(mut self) -> Program {
        let mut body = String::new();
        for _ in 0..self.choices.pick(&[0, 1, 1, 1, 1, 1, 2, 2]) {
            let idiom = if self.choices.one_in(3) { None } else { self.idiom() };
            body += &idiom.unwrap_or_else(|| self.statement(2));
        }
        let mut results = Vec::new();
        if !self.variables().any(|variable| variable.mutable) || self.choices.one_in(4) {
            let (shape, depth) = (self.shape(), if body.is_empty() { 3 } else { 1 });
            results.push((self.tensor(&shape, depth).text, shape));
        }
        let mutable = self.locals.iter().filter(|local| local.mutable);
        results.extend(mutable.map(|local| (local.name.clone(), local.shape.clone())));
        let (values, types): (Vec<_>, Vec<_>) =
            results.into_iter().map(|(text, shape)| (text, self.ty(&shape))).unzip();
        body += &format!("({})", values.join(", "));
        let seed = self.choices.below(1 << 16) as u64;
        let (params, inputs): (Vec<_>, Vec<_>) = self.inputs(seed, &body).into_iter().unzip();
        let source =
            format!("pub fn main({}) -> ({}) {{\n{body}\n}}", params.join(", "), types.join(", "));
        Program { source, inputs, seed, may_fail: self.is_careless }
    }

    /// The declaration and the value of each parameter of `body`.
    fn inputs(&mut self, seed: u64, body: &str) -> Vec<(String, Tensor)> {
        let mut random = fastrand::Rng::with_seed(seed);
        let has_specials = self.choices.one_in(4);
        // A chain of products may be taken in either order, and `INF * (2 - 1)` is not `INF * 2 - INF`.
        let endless = if body.matches(" @ ").count() > 1 { f64::NAN } else { WILD };
        let mut inputs = Vec::new();
        for (size, &length) in self.lengths.iter().enumerate() {
            // The keys are also what binds each size.
            let keys = Tensor::from_values(&[length], (0..length).map(|_| random.i64(0..999)));
            inputs.push((format!("keys{size}: i64[{}]", self.sizes[size]), keys));
        }
        for (name, ty, value) in SCALARS.into_iter().filter(|(name, ..)| body.contains(name)) {
            inputs.push((format!("{name}: {ty}"), scalar_input(ty, value)));
        }
        let ordinary = self.params.iter().map(|param| (param, self.dtype));
        for (param, dtype) in ordinary.chain(self.narrow_params.iter().map(|(p, ty)| (p, *ty))) {
            let shape: Vec<_> = param.shape.iter().map(|&size| self.lengths[size]).collect();
            let most = if param.mutable { SMALL } else { param.bound } as i128;
            let elements = (0..shape.iter().product()).map(|_| match random.usize(..200) {
                rare @ 0..4 if has_specials && dtype.is_float() => {
                    Scalar::from_float(dtype, [f64::NAN, endless, -endless, -0.0][rare])
                }
                _ => Scalar::from_int(dtype, random.i128(-most..=most)),
            });
            let lent = if param.mutable { "&mut " } else { "" };
            let sizes = if shape.is_empty() { String::new() } else { self.list(&param.shape) };
            let value = Tensor::from_scalars(dtype, &shape, elements);
            inputs.push((format!("{}: {lent}{dtype}{sizes}", param.name), value));
        }
        inputs
    }

    pub fn ty(&self, shape: &[Size]) -> String {
        match shape {
            [] => self.dtype.to_string(),
            _ => format!("{}{}", self.dtype, self.list(shape)),
        }
    }

    pub fn list(&self, shape: &[Size]) -> String {
        format!(
            "[{}]",
            shape.iter().map(|&size| self.sizes[size].as_str()).collect::<Vec<_>>().join(", ")
        )
    }

    /// The head of index notation.
    pub fn ranges(&self, names: &[String], shape: &[Size]) -> String {
        let ranges = names
            .iter()
            .zip(shape)
            .map(|(name, &size)| format!("{name} in 0..{}", self.sizes[size]));
        ranges.collect::<Vec<_>>().join(", ")
    }

    pub fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn elements(&self, shape: &[Size]) -> usize {
        shape.iter().map(|&size| self.lengths[size].max(1)).product()
    }

    pub fn affords(&self, shape: &[Size]) -> bool {
        shape.len() <= 3 && self.elements(shape) <= self.allowance
    }

    /// A size by which `shape` can be extended.
    pub fn extra_size(&mut self, shape: &[Size]) -> Option<Size> {
        let sizes: Vec<_> =
            (0..3).filter(|&size| self.affords(&[shape, &[size]].concat())).collect();
        self.choices.pick_any(sizes)
    }

    pub fn shape(&mut self) -> Vec<Size> {
        let mut shape = Vec::new();
        for _ in 0..self.choices.pick(&[1, 2, 0, 2, 1, 3]) {
            shape.extend(self.extra_size(&shape));
        }
        shape
    }

    /// Writes code that runs for each point of `shape`, and gives it a counter for each axis.
    pub fn repeated<T>(
        &mut self,
        shape: &[Size],
        write: impl FnOnce(&mut Self, &[String]) -> T,
    ) -> T {
        let names: Vec<_> = shape.iter().map(|_| self.name("i")).collect();
        let (counters, locals, allowance) =
            (self.counters.len(), self.locals.len(), self.allowance);
        self.counters.extend(names.iter().cloned().zip(shape.iter().copied()));
        self.allowance = (allowance / self.elements(shape)).max(1);
        let written = write(self, &names);
        self.counters.truncate(counters);
        self.locals.truncate(locals);
        self.allowance = allowance;
        written
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.locals.iter().rev().chain(&self.params)
    }

    pub fn new_param(&mut self, shape: &[Size], mutable: bool) -> Variable {
        let bound = if mutable { WILD } else { SMALL };
        let param = Variable { name: self.name("p"), shape: shape.to_vec(), bound, mutable };
        self.params.push(param.clone());
        param
    }

    /// The name of a new parameter of another element type.
    pub fn narrow_param(&mut self, shape: &[Size], dtype: DType, magnitude: i128) -> String {
        let (name, shape) = (self.name("p"), shape.to_vec());
        let param = Variable { name: name.clone(), shape, bound: magnitude as f64, mutable: false };
        self.narrow_params.push((param, dtype));
        name
    }

    /// `for` loops over the whole of `shape`.
    pub fn loops_around(&self, body: String, names: &[String], shape: &[Size]) -> String {
        names.iter().zip(shape).rev().fold(body, |body, (i, &size)| {
            format!("for {i} in 0..{} {{\n{body}}}\n", self.sizes[size])
        })
    }

    /// An index for an axis of this size, unless none can be made.
    pub fn index(&mut self, size: Size) -> Option<String> {
        let index = self.index_within(size)?;
        let Some((counter, _)) = self.counters.last().cloned().filter(|_| index != "-1") else {
            return Some(index);
        };
        Some(match self.choices.below(16) {
            1..=8 if self.is_dead => format!("{index} + far"),
            9..=13 if self.is_careless => {
                format!("{index} {}", self.choices.pick(&["+ two", "+ 1 - two", "+ far"]))
            }
            15 if !self.is_parallel => self.wrapped(&index, &counter),
            _ => index,
        })
    }

    fn index_within(&mut self, size: Size) -> Option<String> {
        let (length, name) = (self.lengths[size], self.sizes[size].clone());
        let own = self.counters.iter().rev().filter(|counter| counter.1 == size);
        let own = self.choices.pick_any(own.map(|counter| counter.0.clone()));
        let any = self.choices.pick_any(self.counters.iter().cloned());
        Some(match (self.choices.below(10), own, any) {
            (0..=3, Some(i), _) => i,
            (4, Some(i), _) => format!("{name} - 1 - {i}"),
            (5, Some(i), _) => format!("minimum({i} + 1, {name} - 1)"),
            (6, Some(i), _) => self.choices.pick(&[
                format!("maximum({i} - 1, 0)"),
                format!("{i} / 2"),
                format!("({i} >> 2 << 1)"),
                format!("({i} & 3)"),
            ]),
            _ if length == 0 => return None,
            (7, _, Some((i, _))) => format!("(3 * {i} + 1) % {name}"),
            (8, _, Some((i, other))) => format!("keys{other}[{i}] % {name}"),
            _ => self.choices.pick(&["0", "-1"]).to_owned(),
        })
    }
}
