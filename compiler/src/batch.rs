//! Compiles many kernels for many targets, through the cache and on every core.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use tensor_kernel_abi::Architecture;
use tensor_kernel_kir::{Kernel, Region};
use tensor_kernel_plan::Target;

use crate::cache::Key;
use crate::{Cache, Fault, Stage, Tuning, compile};

/// All the code that one kernel has in a program.
pub struct Variants {
    /// For each instruction set, from the oldest.
    pub cpu: Vec<Vec<u8>>,
    /// For a GPU, if that is asked for and can run it.
    pub gpu: Option<Vec<u8>>,
}

/// Gives, for each kernel, the code that a program for `architecture` holds.
pub fn compile_variants(
    kernels: &[&Kernel],
    architecture: Architecture,
    with_gpu: bool,
    tuning: &Tuning,
    cache: Option<&Cache>,
) -> Vec<Result<Variants, Fault>> {
    let is_for_gpu = |kernel: &&Kernel| with_gpu && kernel.why_cpu_only().is_none();
    let for_gpu: Vec<_> = kernels.iter().copied().filter(is_for_gpu).collect();
    let mut for_gpu =
        compile_all(&for_gpu, &[Target::gpu(architecture)], tuning, cache).into_iter();
    let for_cpu = compile_all(kernels, Target::variants(architecture), tuning, cache);
    let variants = kernels.iter().zip(for_cpu).map(|(kernel, cpu)| {
        let gpu = is_for_gpu(kernel).then(|| for_gpu.next()).flatten().transpose();
        Ok(Variants { cpu: cpu?, gpu: gpu?.and_then(|mut only| only.pop()) })
    });
    variants.collect()
}

/// Gives, for each kernel, its code for each target.
pub fn compile_all(
    kernels: &[&Kernel],
    targets: &[Target],
    tuning: &Tuning,
    cache: Option<&Cache>,
) -> Vec<Result<Vec<Vec<u8>>, Fault>> {
    let mut variants = Vec::new();
    for &kernel in kernels {
        let meaning = meaning(kernel);
        for &target in targets {
            let options = tuning.fit(kernel, target, cache).options();
            let key = Key::new((meaning, target, &options));
            let cached = cache.and_then(|cache| cache.load(key));
            let code = cached.map_or_else(OnceLock::new, |code| Ok(code).into());
            variants.push((kernel, target, options, key, code));
        }
    }

    // The widest targets take longest, so starting with them keeps the threads evenly busy.
    let mut missing: Vec<_> = variants.iter().filter(|(.., code)| code.get().is_none()).collect();
    missing.sort_by_key(|(_, target, ..)| std::cmp::Reverse(target.vector_bytes()));
    let next = AtomicUsize::new(0);
    let work = || {
        while let Some((kernel, target, options, key, code)) =
            missing.get(next.fetch_add(1, Ordering::Relaxed))
        {
            let code = code.get_or_init(|| compile(kernel, *target, options, Stage::Code));
            if let (Some(cache), Ok(code)) = (cache, code) {
                cache.offer(*key, code);
            }
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(missing.len());
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));

    let mut codes = variants.into_iter().filter_map(|(.., code)| code.into_inner());
    let mut next_kernel = || codes.by_ref().take(targets.len()).collect::<Vec<_>>();
    kernels.iter().map(|_| next_kernel().into_iter().collect()).collect()
}

/// A key for everything that decides a kernel's code, so that moving its source keeps the key.
fn meaning(kernel: &Kernel) -> Key {
    fn forget_lines(region: &mut Region) {
        for inst in &mut region.body {
            inst.line = 0;
            inst.op.regions_mut().into_iter().for_each(forget_lines);
        }
    }
    let Kernel { name: _, params, body, types, sites, externs: _, reshapes } = kernel;
    let mut body = body.clone();
    forget_lines(&mut body);
    let messages: Vec<_> = sites.iter().map(|site| (site.kind, &site.message)).collect();
    Key::new((params, body, types, reshapes, messages))
}
