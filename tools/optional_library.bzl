"""What the repositories of heavy optional libraries share.

Each is fetched only when a target needs it. Its library comes from the folder
that a variable names, or else from an environment in tools/environments.
"""

_BUILD = """load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "{name}",
    hdrs = glob(["include/**/*.h", "include/**/*.hpp"], allow_empty = True),
    includes = {includes},
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
)
"""

OPTIONAL_LIBRARY_ATTRS = {
    "install": attr.bool(doc = "Without the variable, install the library's environment."),
}

def find_prefix(ctx, title, variable, flag, environment, needed):
    """Finds the folder that holds a library's include/ and lib/.

    Args:
      ctx: The context of a repository rule with OPTIONAL_LIBRARY_ATTRS.
      title: What messages call the library.
      variable: The environment variable in which a user names that folder.
      flag: The label_flag, in the root package, for a user's own cc_library.
      environment: The list in tools/environments to install otherwise.
      needed: Paths that the folder must hold.

    Returns:
      The folder, as a path.
    """
    folder = ctx.getenv(variable)
    if folder:
        if not folder.startswith("/"):
            fail("{} is '{}'. Give an absolute path.".format(variable, folder))
    elif ctx.attr.install:
        ctx.watch(Label("//tools:environments/{}.txt".format(environment)))
        ctx.report_progress("Installing {} from conda-forge".format(title))
        result = ctx.execute([Label("//tools:environment"), environment], timeout = 3600)
        if result.return_code != 0:
            fail("Cannot install {}:\n{}".format(title, result.stderr))
        folder = result.stdout.strip()
    else:
        fail(("This target needs {}. Name its folder with --repo_env={}=/path/to/folder, " +
              "or your own cc_library with --@tine//:{}=LABEL.").format(title, variable, flag))
    prefix = ctx.path(folder)
    for path in needed:
        if not prefix.get_child(path).exists:
            fail("{} has no {}. Name the folder that holds {}'s include/ and lib/.".format(prefix, path, title))
    return prefix

def write_library(ctx, name, prefix, headers, libraries, includes = ["include"], always_link = False):
    """Gives the repository one cc_library, for shared libraries in a prefix.

    Args:
      ctx: The repository rule's context.
      name: The target's name.
      prefix: The result of find_prefix.
      headers: What to offer of its include/, where it exists. The whole of that
        will not do, since a conda prefix has an Abseil there too.
      libraries: The files of its lib/ to link.
      includes: The folders in which the compiler looks for headers.
      always_link: Whether to load even a library that the program never calls.
    """
    for header in headers:
        path = prefix.get_child("include", header)
        if path.exists:
            ctx.symlink(path, "include/" + header)
    lib = prefix.get_child("lib")
    linkopts = (
        ["-Wl,-rpath,{}".format(lib), "-Wl,--allow-shlib-undefined"] +
        ["-Wl,--push-state,--no-as-needed" if always_link else "-Wl,--push-state,--as-needed"] +
        [str(lib.get_child(library)) for library in libraries] +
        ["-Wl,--pop-state"]
    )

    # Bazel splits linker options as a shell does.
    quoted = ["'{}'".format(option) for option in linkopts]
    ctx.file("BUILD.bazel", _BUILD.format(name = name, includes = includes, linkopts = quoted))
