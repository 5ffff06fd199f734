//! Calls compiled code on guarded views.

use std::sync::LazyLock;

use rayon::{ThreadPool, ThreadPoolBuilder};
use tensor_kernel_jit::{Argument, Code, Fault, Jit, Options, Target, targets};
use tensor_kernel_kir::Kernel;
use tensor_kernel_kir::interpret::Tensor;
use tensor_kernel_plan::lower;

use super::allocator::check_scratch;
use super::expected::{Expected, Outcome, Tolerance};
use super::guarded::{Guarded, Layout};

static POOLS: LazyLock<[ThreadPool; 2]> = LazyLock::new(|| {
    [1, 3].map(|threads| ThreadPoolBuilder::new().num_threads(threads).build().unwrap())
});

/// The layout of the first tensor of a call, and how far along [`Layout::ALL`] each next one lies.
const ARRANGEMENTS: [(usize, usize); 8] =
    [(0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (5, 0), (0, 2), (3, 3)];

/// How to compile a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Way {
    pub target: Target,
    /// See [`Options::shuffle`].
    pub shuffle: Option<u64>,
    /// Whether to leave out LLVM's optimisations, and most arrangements of the tensors.
    pub is_hasty: bool,
}

/// Compiles the loops that are planned for NEON into code for this processor, which can then run
/// the whole suite on them at full speed.
fn as_for_neon(kernel: &Kernel, _: Target, options: &Options) -> Result<Jit, Fault> {
    let (program, target) = (lower(kernel, Target::Neon, options), targets()[targets().len() - 1]);
    let code = Code::map(&tensor_kernel_compiler::compile_loops(program, target)?, target)?;
    // SAFETY: this is the kernel's code.
    Ok(unsafe { Jit::with_code(kernel, code) })
}

/// A kernel, compiled in one way.
pub struct Compiled {
    pub name: String,
    pub jit: Jit,
    way: Way,
    mutable: Vec<bool>,
}

impl Compiled {
    pub fn new(kernel: &Kernel, way: Way) -> Compiled {
        let (name, target) = (format!("{way:?}"), way.target);
        let compile = if way.is_hasty { Jit::compile_hastily } else { Jit::compile };
        let compile =
            if std::env::var_os("TEST_NEON_PLANS").is_some() { as_for_neon } else { compile };
        let jit = compile(kernel, target, &Options { shuffle: way.shuffle, ..Options::default() })
            .unwrap_or_else(|fault| panic!("{name}: {fault}\n{kernel}"));
        Compiled {
            name,
            jit,
            way,
            mutable: kernel.params.iter().map(|param| param.mutable).collect(),
        }
    }

    /// Gets new results on one thread and on several, then results in dirty views of each layout.
    pub fn check(&self, inputs: &[Tensor], expected: &Expected) -> Result<(), String> {
        let standard = |_| Layout::Standard;
        let [alone, shared] =
            [0, 1].map(|pool| POOLS[pool].install(|| self.call(inputs, None, standard)));
        check_scratch()?;
        expected.judge(&alone)?;
        expected.judge(&shared).map_err(|problem| format!("on several threads: {problem}"))?;
        let Ok(outputs) = alone else { return Ok(()) };
        let lent = self.mutable.iter().filter(|&&mutable| mutable).count();
        let results = outputs[..outputs.len() - lent].to_vec();
        let same_bits = Expected::Values(outputs, Tolerance::Exact).judge(&shared);
        same_bits.map_err(|problem| format!("the number of threads matters: {problem}"))?;
        // Large tensors are slow to lay out, so the instruction sets share the arrangements.
        let is_large = inputs.iter().any(|input| input.scalars().len() > 20_000);
        let (skipped, every) = match self.way {
            Way { is_hasty: true, .. } => {
                (inputs.iter().map(|x| x.bytes().len()).sum::<usize>() / 4 % 4, 4)
            }
            Way { target, .. } if is_large => (target as usize, targets().len()),
            _ => (0, 1),
        };
        ARRANGEMENTS.into_iter().skip(skipped).step_by(every).try_for_each(|(first, step)| {
            let layout = |number| Layout::ALL[(first + number * step) % Layout::ALL.len()];
            let outcome = POOLS[1].install(|| self.call(inputs, Some(&results), layout));
            check_scratch()?;
            expected
                .judge(&outcome)
                .map_err(|problem| format!("on {:?}, {:?}, ..: {problem}", layout(0), layout(1)))
        })
    }

    /// With `results`, writes into views of their shapes.
    fn call(
        &self,
        inputs: &[Tensor],
        results: Option<&[Tensor]>,
        layout: impl Fn(usize) -> Layout,
    ) -> Outcome {
        let numbered = inputs.iter().zip(&self.mutable).enumerate();
        let mut held: Vec<_> = numbered
            .map(|(k, (input, &mutable))| Guarded::holding(input, layout(k), mutable))
            .collect();
        let numbered = results.into_iter().flatten().zip(inputs.len()..);
        let mut blanks: Vec<_> = numbered
            .map(|(result, k)| Guarded::blank(result.dtype(), result.shape(), layout(k)))
            .collect();
        let arguments: Vec<_> = held.iter_mut().map(|input| Argument::View(input.view())).collect();
        let views: Vec<_> = blanks.iter_mut().map(Guarded::view).collect();
        // SAFETY: each view is a separate, aligned allocation of the type that the kernel takes, and
        // none that is written has a zero stride.
        let outcome = unsafe {
            match results {
                Some(_) => self.jit.call_into(&arguments, &views, &()).map(|()| Vec::new()),
                None => self.jit.call(&arguments, &()),
            }
        };
        let mut outputs = outcome.map_err(|error| error.message().to_owned())?;
        let lent = held
            .into_iter()
            .zip(&self.mutable)
            .filter_map(|(view, mutable)| mutable.then_some(view));
        for view in blanks.into_iter().chain(lent) {
            outputs.push(view.into_tensor().ok_or("a write between the items of a view")?);
        }
        Ok(outputs)
    }
}
