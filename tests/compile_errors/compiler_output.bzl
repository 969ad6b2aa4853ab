"""What the compiler says about a file that must not compile."""

load("@rules_cc//cc/common:cc_common.bzl", "cc_common")
load("@rules_cc//cc/common:cc_info.bzl", "CcInfo")

_TOOLCHAIN = "@bazel_tools//tools/cpp:toolchain_type"

def _compiler_output_impl(ctx):
    toolchain = ctx.toolchains[_TOOLCHAIN].cc
    headers = cc_common.merge_compilation_contexts(
        compilation_contexts = [dep[CcInfo].compilation_context for dep in ctx.attr.deps],
    )
    arguments = ctx.actions.args()
    output = ctx.actions.declare_file(ctx.label.name + ".txt")
    arguments.add_all([output, toolchain.compiler_executable, "-std=c++20", "-fsyntax-only", ctx.file.src])
    for folders in [headers.includes, headers.quote_includes, headers.system_includes]:
        arguments.add_all(folders, format_each = "-I%s")
    ctx.actions.run_shell(
        inputs = depset([ctx.file.src], transitive = [headers.headers, toolchain.all_files]),
        outputs = [output],
        arguments = [arguments],
        command = '"${@:2}" >"$1" 2>&1 || true',
        mnemonic = "CompilerOutput",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([output]), runfiles = ctx.runfiles([output]))]

compiler_output = rule(
    doc = "Checks the syntax of `src`, and keeps the diagnostics as NAME.txt.",
    implementation = _compiler_output_impl,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "src": attr.label(allow_single_file = True, mandatory = True),
    },
    toolchains = [_TOOLCHAIN],
)
