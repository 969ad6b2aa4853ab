"""The C++ rules, with the settings that all of tine's targets share."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

# A newer compiler's new warning must not break a project that depends on tine.
_WARNINGS = ["-Wall", "-Wextra"] + select({
    Label("//tools:warnings_are_errors"): ["-Werror"],
    "//conditions:default": [],
})

def _features():
    # Under Clang, a file may then include only the headers of its direct deps.
    # Tests may include any header that they link.
    return [] if native.package_name().split("/")[0] == "tests" else ["layering_check"]

def tine_library(name, copts = [], **kwargs):
    """A library whose headers are included as tine/<package>/<header>."""
    cc_library(
        name = name,
        copts = ["-std=c++20"] + _WARNINGS + copts,
        features = _features(),
        include_prefix = "tine/" + native.package_name() if native.package_name() else "tine",
        linkstatic = True,
        **kwargs
    )

def tine_binary(name, copts = [], features = [], **kwargs):
    """A program."""
    cc_binary(name = name, copts = ["-std=c++20"] + _WARNINGS + copts, features = _features() + features, **kwargs)

def tine_test(name, copts = [], size = "medium", **kwargs):
    """A test. Its deps name its main: //:gtest_main if it launches anything."""
    cc_test(name = name, copts = ["-std=c++20"] + copts, size = size, **kwargs)

def capnp_library(name, src, **kwargs):
    """The C++ code of a Cap'n Proto schema that imports no other file.

    Args:
      name: The library's name.
      src: The schema, a file in this package.
      **kwargs: Passed to the library.
    """
    tool = Label("@capnp-cpp//src/capnp:capnp_tool")
    plugin = Label("@capnp-cpp//src/capnp:capnpc-c++")
    native.genrule(
        name = name + "_code",
        srcs = [src],
        outs = [src + ".h", src + ".c++"],
        cmd = "$(location {}) compile --no-standard-import --src-prefix=$$(dirname $<) -o$(location {}):$(RULEDIR) $<".format(tool, plugin),
        tools = [tool, plugin],
    )
    tine_library(
        name = name,
        srcs = [src + ".c++"],
        hdrs = [src + ".h"],
        deps = [Label("@capnp-cpp//src/capnp")],
        **kwargs
    )
