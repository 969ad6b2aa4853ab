"""The repositories @onnxruntime and @icu, which only //examples:onnx_batch needs."""

load(":optional_library.bzl", "OPTIONAL_LIBRARY_ATTRS", "find_prefix", "write_library")

def _onnxruntime_impl(ctx):
    prefix = find_prefix(
        ctx,
        title = "ONNX Runtime",
        variable = "TINE_ONNXRUNTIME",
        flag = "libonnxruntime",
        environment = "onnxruntime",
        needed = ["lib/libonnxruntime.so", "include"],
    )

    # Microsoft's archives, `cmake --install` and conda-forge each put the
    # headers in another of these folders.
    write_library(
        ctx,
        name = "onnxruntime",
        prefix = prefix,
        headers = [path.basename for path in prefix.get_child("include").readdir() if path.basename.startswith("onnxruntime")],
        includes = ["include", "include/onnxruntime", "include/onnxruntime/core/session"],
        libraries = ["libonnxruntime.so"],
    )

onnxruntime_repository = repository_rule(
    implementation = _onnxruntime_impl,
    doc = "The ONNX Runtime in the folder that TINE_ONNXRUNTIME names.",
    attrs = OPTIONAL_LIBRARY_ATTRS,
)

def _icu_impl(ctx):
    prefix = find_prefix(
        ctx,
        title = "ICU",
        variable = "TINE_ICU",
        flag = "libicu",
        environment = "icu",
        needed = ["lib/libicuuc.so", "include/unicode"],
    )
    write_library(ctx, name = "icu", prefix = prefix, headers = ["unicode"], libraries = ["libicuuc.so"])

icu_repository = repository_rule(
    implementation = _icu_impl,
    doc = "The ICU in the folder that TINE_ICU names.",
    attrs = OPTIONAL_LIBRARY_ATTRS,
)
