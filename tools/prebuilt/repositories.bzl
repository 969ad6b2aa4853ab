"""Repositories that stand for the libraries in tools/environments/build.txt.

That environment's compiler finds their headers and libraries by itself, so a
target here is only a name and some linker flags.
"""

_ABSEIL_TARGETS = {
    "algorithm": ["container"],
    "base": ["config", "core_headers", "no_destructor"],
    "cleanup": ["cleanup"],
    "container": ["btree", "flat_hash_map", "flat_hash_set", "inlined_vector", "node_hash_map", "node_hash_set"],
    "debugging": ["failure_signal_handler", "symbolize"],
    "flags": ["commandlineflag", "flag", "marshalling", "parse", "reflection", "usage", "usage_config"],
    "functional": ["any_invocable", "function_ref"],
    "hash": ["hash"],
    "log": ["check", "log"],
    "memory": ["memory"],
    "numeric": ["int128"],
    "status": ["status", "statusor"],
    "strings": ["cord", "str_format", "string_view", "strings"],
    "synchronization": ["synchronization"],
    "time": ["time"],
    "types": ["span"],
}

_BUILD_HEADER = """load("@rules_cc//cc:defs.bzl", "cc_library")

package(default_visibility = ["//visibility:public"])
"""

def _library(name, linkopts = [], deps = []):
    return 'cc_library(name = "{}", linkopts = {}, deps = {})\n'.format(name, linkopts, deps)

def _write_packages(ctx, packages):
    for package, targets in packages.items():
        ctx.file(ctx.path(package or ".").get_child("BUILD.bazel"), _BUILD_HEADER + targets)

def _prefix(ctx):
    compiler = ctx.getenv("CC", "")
    prefix = ctx.path(compiler or "/bin/gcc").dirname.dirname
    if not prefix.get_child("tine.bazelrc").exists:
        fail("tine's own WORKSPACE is for tools/bazel. Use that, or enable Bzlmod.")
    return prefix

def _generated_impl(ctx):
    _write_packages(ctx, ctx.attr.packages)
    for path, text in ctx.attr.files.items():
        ctx.file(path, text)
    for path, target in ctx.attr.links.items():
        ctx.symlink(_prefix(ctx).get_child(target), path)

_generated = repository_rule(
    implementation = _generated_impl,
    attrs = {
        "files": attr.string_dict(),
        "links": attr.string_dict(),
        "packages": attr.string_dict(),
    },
)

def _abseil_impl(ctx):
    # Every label offers all the libraries, and --as-needed keeps those in use.
    libraries = sorted([
        "-l" + path.basename[len("lib"):-len(".so")]
        for path in _prefix(ctx).get_child("lib").readdir()
        if path.basename.startswith("libabsl_") and path.basename.endswith(".so")
    ])
    packages = {"": _library("libraries", ["-Wl,--as-needed"] + libraries + ["-pthread"])}
    for package, names in _ABSEIL_TARGETS.items():
        packages["absl/" + package] = "".join([_library(name, deps = ["//:libraries"]) for name in names])
    _write_packages(ctx, packages)

_abseil = repository_rule(implementation = _abseil_impl)

def _native_rules(*rules):
    return "".join(["def {0}(**kwargs):\n    native.{0}(**kwargs)\n".format(rule) for rule in rules])

def _stand_ins():
    """Declares the rule sets and tools that Bazel would otherwise download."""
    _generated(
        name = "rules_cc",
        packages = {"": "", "cc": "", "cc/common": ""},
        files = {
            "cc/common/cc_common.bzl": 'load(":native.bzl", "common")\ncc_common = common\n',
            "cc/common/cc_info.bzl": 'load(":native.bzl", "info")\nCcInfo = info\n',
            "cc/common/native.bzl": "common = cc_common\ninfo = CcInfo\n",
            "cc/defs.bzl": _native_rules("cc_binary", "cc_import", "cc_library", "cc_test", "cc_toolchain", "cc_toolchain_suite"),
        },
    )
    _generated(
        name = "bazel_skylib",
        packages = {"": ""},
        files = {"bzl_library.bzl": "def bzl_library(name, **kwargs):\n    native.filegroup(name = name)\n"},
    )
    _generated(
        name = "rules_python",
        packages = {"": "", "python": ""},
        files = {"python/defs.bzl": _native_rules("py_binary", "py_library", "py_test")},
    )
    _generated(
        name = "rules_shell",
        packages = {"": "", "shell": ""},
        files = {"shell/sh_binary.bzl": _native_rules("sh_binary")},
    )

    # Every test depends on these, so `query` loads them. Only `coverage` runs them.
    _generated(
        name = "remote_coverage_tools",
        packages = {"": 'filegroup(name = "coverage_report_generator")\nfilegroup(name = "lcov_merger")\n'},
    )

def prebuilt_repositories():
    """Declares every dependency under the name that it has in MODULE.bazel."""
    _stand_ins()
    _abseil(name = "abseil-cpp")
    _generated(
        name = "capnp-cpp",
        packages = {
            "src/capnp": _library("capnp", ["-l:libcapnp.a"], ["//src/kj"]) + 'exports_files(["capnp_tool", "capnpc-c++"])\n',
            "src/kj": _library("kj", ["-l:libkj.a"]),
        },
        links = {"src/capnp/capnp_tool": "bin/capnp", "src/capnp/capnpc-c++": "bin/capnpc-c++"},
    )
    _generated(
        name = "googletest",
        packages = {"": _library("gtest", ["-lgmock", "-lgtest"]) + _library("gtest_main", ["-lgmock_main"], [":gtest"])},
    )
    _generated(name = "google_benchmark", packages = {"": _library("benchmark", ["-lbenchmark"])})
    _generated(name = "highway", packages = {"": _library("hwy", ["-lhwy"]) + _library("math", deps = [":hwy"])})
    _generated(name = "blis", packages = {"": _library("blis", ["-l:libblis.a", "-lm", "-pthread"])})
    _generated(name = "nlohmann_json", packages = {"": _library("json")})
    _generated(name = "xxhash", packages = {"": _library("xxhash", ["-l:libxxhash.a"])})
    _generated(name = "zlib", packages = {"": _library("zlib", ["-l:libz.a"])})
    _generated(name = "dlpack", packages = {"": _library("dlpack")})
    _generated(name = "libjpeg_turbo", packages = {"": _library("jpeg", ["-ljpeg"])})
    _generated(name = "libpng", packages = {"": _library("libpng", ["-lpng"])})
