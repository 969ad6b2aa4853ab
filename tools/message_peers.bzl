"""The repositories @message_peers and @iceoryx, for the benchmark's peers.

Neither installs anything. Without its library, only building what depends on one
fails, so that a query over //... still works.
"""

load(":optional_library.bzl", "write_library")

_MISSING = """load("@rules_cc//cc:defs.bzl", "cc_library")

genrule(name = "missing", outs = ["missing.h"], cmd = "echo '{message}' >&2; exit 1")

cc_library(name = "{name}", hdrs = [":missing"], visibility = ["//visibility:public"])
"""

# The compiler's own C library is older than the one that iceoryx was linked to.
_ICEORYX = """load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "iceoryx",
    hdrs = glob(["include/**"]),
    includes = ["include"],
    linkopts = {libraries} + ["-pthread", "-Wl,--allow-shlib-undefined"],
    visibility = ["//visibility:public"],
)
"""

def _message_peers_impl(ctx):
    folder = ctx.getenv("TINE_MESSAGE_PEERS")
    if not folder:
        message = "Pass --repo_env=TINE_MESSAGE_PEERS= and the folder that tools/environment message_peers prints."
        ctx.file("BUILD.bazel", _MISSING.format(name = "message_peers", message = message))
        return
    write_library(
        ctx,
        name = "message_peers",
        prefix = ctx.path(folder),
        headers = ["boost", "zmq.h"],
        libraries = ["libzmq.so"],
    )

message_peers_repository = repository_rule(
    implementation = _message_peers_impl,
    doc = "Boost's headers and ZeroMQ, in the folder that TINE_MESSAGE_PEERS names.",
)

def _iceoryx_impl(ctx):
    # Installing iceoryx later makes Bazel look again.
    versions = ctx.path("/usr/include/iceoryx")
    ctx.watch(versions)

    # Its headers include this one, and the compiler does not look in /usr/include.
    acl = ctx.path("/usr/include/sys/acl.h")
    ctx.watch(acl)
    folders = []
    if versions.exists and acl.exists:
        folders = [path for path in ctx.path("/usr/lib").readdir() if path.is_dir and path.get_child("libiceoryx_posh.so").exists]
    if not folders:
        message = "Install the Debian packages iceoryx, libiceoryx-posh-dev and libacl1-dev."
        ctx.file("BUILD.bazel", _MISSING.format(name = "iceoryx", message = message))
        return
    for component in versions.readdir()[0].readdir():
        ctx.symlink(component, "include/" + component.basename)
    ctx.symlink(acl, "include/sys/acl.h")
    libraries = [str(folders[0].get_child("libiceoryx_{}.so".format(name))) for name in ["posh", "hoofs", "platform"]]
    ctx.file("BUILD.bazel", _ICEORYX.format(libraries = libraries))

iceoryx_repository = repository_rule(
    implementation = _iceoryx_impl,
    doc = "The iceoryx 2 that Debian's libiceoryx-posh-dev installs.",
)
