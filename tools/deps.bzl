"""tine's dependencies, for a project that uses WORKSPACE."""

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load("//tools:arrow.bzl", "arrow_repository")
load("//tools:libtorch.bzl", "libtorch_repository")
load("//tools:onnx.bzl", "icu_repository", "onnxruntime_repository")
load("//tools/blis:installed.bzl", "installed_blis")
load("//tools/cuda:toolkit.bzl", "cuda_toolkit")

def _build_file(name, **attributes):
    arguments = ", ".join(["{} = {}".format(key, value) for key, value in attributes.items()])
    return 'load("@rules_cc//cc:defs.bzl", "cc_library")\ncc_library(name = "{}", visibility = ["//visibility:public"], {})'.format(name, arguments)

def tine_deps():
    """Declares each repository that tine needs and that is not declared yet.

    Bazel fetches only those that a build uses. Each address and checksum is the
    one that the Bazel Central Registry gives for that version.
    """
    maybe(cuda_toolkit, name = "tine_cuda")
    maybe(installed_blis, name = "blis")
    maybe(libtorch_repository, name = "libtorch")
    maybe(arrow_repository, name = "arrow")
    maybe(onnxruntime_repository, name = "onnxruntime")
    maybe(icu_repository, name = "icu")
    maybe(
        http_archive,
        name = "abseil-cpp",
        integrity = "sha256-+RSPsA7JiiOWvfh1yZp45qcK+mYrEHhi2SsoXYV6gyA=",
        strip_prefix = "abseil-cpp-20250814.2",
        url = "https://github.com/abseil/abseil-cpp/releases/download/20250814.2/abseil-cpp-20250814.2.tar.gz",
    )
    maybe(
        http_archive,
        name = "bazel_skylib",
        integrity = "sha256-bnjw5X3iaAH29WT6fEpI3Is2hz5BYlepK7sJN+6shEY=",
        url = "https://github.com/bazelbuild/bazel-skylib/releases/download/1.8.2/bazel-skylib-1.8.2.tar.gz",
    )
    maybe(
        http_archive,
        name = "capnp-cpp",
        integrity = "sha256-0UqRSbecBV/unVqneN7+jozuDSoR8HKYZc0w3MNF7vI=",
        strip_prefix = "capnproto-1.4.0/c++",
        url = "https://github.com/capnproto/capnproto/archive/refs/tags/v1.4.0.tar.gz",
    )
    maybe(
        http_archive,
        name = "dlpack",
        build_file_content = _build_file("dlpack", hdrs = ["include/dlpack/dlpack.h"], includes = ["include"]),
        integrity = "sha256-89Vn+IX2wUIYOvyRpYhzsx0OCzb6ouRcIyuYx0WWQE8=",
        strip_prefix = "dlpack-1.3",
        url = "https://github.com/dmlc/dlpack/archive/refs/tags/v1.3.tar.gz",
    )
    maybe(
        http_archive,
        name = "googletest",
        integrity = "sha256-Zfq3AdmCnTjLd8FKzcQx0hCL/b+JeeQOuK5Wft8Qsnw=",
        strip_prefix = "googletest-1.17.0",
        url = "https://github.com/google/googletest/releases/download/v1.17.0/googletest-1.17.0.tar.gz",
    )
    maybe(
        http_archive,
        name = "highway",
        integrity = "sha256-NvZyq0jds8hVXp6J4W/kAM19FsbrRVoaPQwUamOrq9w=",
        strip_prefix = "highway-1.4.0",
        url = "https://github.com/google/highway/releases/download/1.4.0/highway-1.4.0.tar.gz",
    )
    maybe(
        http_archive,
        name = "nlohmann_json",
        integrity = "sha256-uMsO8t1/V/GJM5l8mTS7H6liWU9wHNWo08LIBUFVk3I=",
        url = "https://github.com/nlohmann/json/releases/download/v3.12.0/include.zip",
    )
    maybe(
        http_archive,
        name = "platforms",
        integrity = "sha256-M4TrHDB2JwT7445EAgThFBVAhsj8iowuPihEECjAGag=",
        url = "https://github.com/bazelbuild/platforms/releases/download/1.0.0/platforms-1.0.0.tar.gz",
    )

    # Later versions need more lines in your WORKSPACE.
    maybe(
        http_archive,
        name = "rules_cc",
        integrity = "sha256-uLkYqF+RRMAfbP4PReTyg4x0E5Yaj/I7wMbN+LsHo7Y=",
        strip_prefix = "rules_cc-0.1.5",
        url = "https://github.com/bazelbuild/rules_cc/releases/download/0.1.5/rules_cc-0.1.5.tar.gz",
    )
    maybe(
        http_archive,
        name = "rules_license",
        integrity = "sha256-JtQCH2iY4juC75UweDid1JrCtWGKxWSt5O+HzO0Uezg=",
        url = "https://github.com/bazelbuild/rules_license/releases/download/1.0.0/rules_license-1.0.0.tar.gz",
    )
    maybe(
        http_archive,
        name = "xxhash",
        build_file_content = _build_file("xxhash", srcs = ["xxhash.c"], hdrs = ["xxhash.h"], includes = ["."]),
        integrity = "sha256-quYI3+ghPf0F2QmldxjvgvMHIsOSNEWD0/OQUMfymoA=",
        strip_prefix = "xxHash-0.8.3",
        url = "https://github.com/Cyan4973/xxHash/archive/refs/tags/v0.8.3.tar.gz",
    )
    maybe(
        http_archive,
        name = "zlib",
        build_file_content = _build_file("zlib", srcs = 'glob(["*.c"])', hdrs = 'glob(["*.h"])', includes = ["."], local_defines = ["HAVE_UNISTD_H"]),
        integrity = "sha256-mpOyt9/ax3zrpaVYpYDnRmfdb+3kWFuR7vtg8Dty3yM=",
        strip_prefix = "zlib-1.3.1",
        url = "https://github.com/madler/zlib/releases/download/v1.3.1/zlib-1.3.1.tar.gz",
    )
