"""The repository @libtorch, which is fetched only when a target needs it."""

load(":optional_library.bzl", "OPTIONAL_LIBRARY_ATTRS", "find_prefix", "write_library")

def _libtorch_impl(ctx):
    prefix = find_prefix(
        ctx,
        title = "libtorch",
        variable = "TINE_LIBTORCH",
        flag = "libtorch",
        environment = "torch",
        needed = ["lib/libtorch_cpu.so", "include/ATen"],
    )
    libraries = ["libtorch_cpu.so", "libc10.so"]

    # Nothing calls into this one: it registers its kernels as it loads.
    if prefix.get_child("lib/libtorch_cuda.so").exists:
        libraries.append("libtorch_cuda.so")
    write_library(
        ctx,
        name = "libtorch",
        prefix = prefix,
        headers = ["ATen", "c10", "caffe2", "fmt", "torch"],
        libraries = libraries,
        includes = ["include", "include/torch/csrc/api/include"],
        always_link = True,
    )

libtorch_repository = repository_rule(
    implementation = _libtorch_impl,
    doc = "The libtorch in the folder that TINE_LIBTORCH names.",
    attrs = OPTIONAL_LIBRARY_ATTRS,
)
