"""Compiles every kernel with no GPU: python -m tests.compile_kernels all 90 gfx942.

The first word is `all` for every variant in the workload, or `one` for each kernel's first. For
sm_90, the others then still pass Triton's front end, which refuses much that its interpreter runs.
"""

import re
import sys

import torch
import triton
from kernels import get_kernel
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from . import workload

VECTORISED = {
    *("_take_elements", "_take_tiles", "_put", "_put_in_place", "_gather_staged", "_gather_rows"),
    *(
        "_route",
        "_dispatch",
        "_combine",
        "_dots",
        "_swiglu",
        "_swiglu_gradient",
        "_reduce_runs",
        "_aggregate",
        "_dot",
    ),
    *("_find_maxima", "_choose_in_lines", "_slice_keys"),
}

PRODUCTS = {"_product", "_outer"}

# The KiB of shared memory that one program may use.
SHARED = {"75": 64, "80": 163, "89": 99, "90": 227, "100": 227, "120": 99, "gfx942": 64}


def through_front_end(source, backend, options):
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    extras = backend.get_codegen_implementation(options), backend.get_module_map()
    source.make_ir(backend.target, options, *extras, context)


def compiling_instead_of_launching(bitsieve, target, compiled, every_variant):
    """Collect the compiled forms of each kernel in `compiled`."""
    backend, seen = make_backend(target), set()

    def compile_only(launch, tensors, proceed):
        kernel = launch.kernel
        function = kernel.function
        bind = create_function_from_signature(function.signature, function.params, backend)
        bound = bind(*launch.arguments, **launch.options)
        options, *variant = function._pack_args(backend, launch.options, *bound)
        source = ASTSource(function, *variant)
        if every_variant or kernel not in compiled:
            binary = triton.compile(source, target, options.__dict__)
            compiled.setdefault(kernel, []).append(binary)
        elif target.arch == 90 and source.hash() not in seen:
            through_front_end(source, backend, options)
        seen.add(source.hash())

    workload.pretend_the_cpu_is_a_gpu(bitsieve, count=16)
    return bitsieve._runtime.launch.watching(compile_only)


def check(bitsieve, arch, every_variant):
    is_nvidia, compiled, devices = arch.isdigit(), {}, bitsieve._runtime.devices
    target = GPUTarget("cuda", int(arch), 32) if is_nvidia else GPUTarget("hip", arch, 64)
    caches = devices.caches(torch.empty(0))._replace(shared=SHARED[arch] << 10)
    devices._caches_of = lambda _: caches
    devices._capability_of = lambda _: divmod(int(arch), 10) if is_nvidia else (9, 4)
    torch.version.hip = None if is_nvidia else "7.0"  # which has no three-pass TF32
    bitsieve._runtime.cache.clear()
    with compiling_instead_of_launching(bitsieve, target, compiled, every_variant):
        workload.run(bitsieve)

    for kernel, binaries in compiled.items():
        name, needed = kernel.name, max(binary.metadata.shared for binary in binaries)
        assert needed <= caches.shared, f"{name} needs {needed} bytes of shared memory on {arch}"
        assert not any(binary.metadata.enable_fp_fusion for binary in binaries), f"{name} fuses"
        # A misplaced compiler hint costs these a factor of three, with every result still right.
        if is_nvidia and name in VECTORISED:
            assert re.search(r"ld\.global\S*\.v4", binaries[0].asm["ptx"]), f"{name} is scalar"
        if is_nvidia and name in PRODUCTS and int(arch) >= 80:
            assert re.search(r"cp\.async\.cg.*0x10", binaries[0].asm["ptx"]), "no pipeline"
            for binary in binaries:
                assert "mma" in binary.asm["ptx"], f"{name} uses no tensor cores on {arch}"
                assert binary.metadata.tmem_size <= 512, f"{name} overflows tensor memory"
    print(f"compiled {len(compiled)} kernels for {arch}")


if __name__ == "__main__":
    extent, *arches = sys.argv[1:]
    for arch in arches:
        check(get_kernel("bitsieve/bitsieve", version=1), arch, every_variant=extent == "all")
