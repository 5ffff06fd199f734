"""Installs and builds the contestants, and sets the environment that they start in."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

BENCHES = Path(__file__).resolve().parent.parent
TARGET = BENCHES / "target"
TRIPLE = "x86_64-unknown-linux-gnu"
RELEASE = TARGET / TRIPLE / "release"
DEBUG = TARGET / "debug"
CORES = sorted(os.sched_getaffinity(0))

THREAD_COUNTS = ("RAYON", "OMP", "MKL", "OPENBLAS", "NUMBA")
CACHES = {
    "NUMBA_CACHE_DIR": "numba",
    "JAX_COMPILATION_CACHE_DIR": "jax",
    "TORCHINDUCTOR_CACHE_DIR": "torch",
}
HELD_TO_AVX2 = {
    "TENSOR_KERNEL_ISA": "v3",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def packages(peers: list[str]) -> list[str]:
    """What the chosen peers need from PyPI."""
    return sorted({peer.split(".")[0] for peer in peers} & {"numba", "jax", "torch"} | {"numpy"})


def install(peers: list[str]) -> None:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt"]
    subprocess.run([*pip, *packages(peers)], cwd=BENCHES, check=True)


def build(avx2: bool) -> None:
    """Builds the Rust contestants for speed, and again as a user's debug build would."""
    cargo = ["../scripts/with-mlir", "cargo", "build", "--target-dir", str(TARGET)]
    # Naming the target keeps the flags off the macro, which is then built once for both modes.
    release = (
        ["--release", "--target", TRIPLE],
        f"-C target-cpu={'x86-64-v3' if avx2 else 'native'}",
    )
    for options, flags in release, (["--features", "builds"], ""):
        environment = os.environ | {"RUSTFLAGS": flags, "PYO3_NO_PYTHON": "1"}
        subprocess.run([*cargo, *options], cwd=BENCHES, env=environment, check=True)


def prepare_environment(avx2: bool, cold: bool) -> None:
    caches = TARGET / "caches" / ("avx2" if avx2 else "native")
    if cold and caches.exists():
        shutil.rmtree(caches)
    # Some machines set these for reproducibility, which slows NumPy.
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(name, None)
    os.environ.update({name: str(caches / folder) for name, folder in CACHES.items()})
    os.environ.update(JAX_PLATFORMS="cpu", TORCHINDUCTOR_COMPILE_THREADS="1")
    if avx2:
        os.environ.update(HELD_TO_AVX2)


def use_threads(count: int) -> None:
    """Holds processes that start from now on to so many cores. XLA obeys only the affinity."""
    os.sched_setaffinity(0, CORES[:count])
    os.environ.update({f"{library}_NUM_THREADS": str(count) for library in THREAD_COUNTS})
