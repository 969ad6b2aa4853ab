"""A fuzz target, as a short test and as a program for tests/fuzz/run."""

load("//tools:rules.bzl", "tine_binary", "tine_library", "tine_test")

def tine_fuzz_test(name, srcs, deps, data = [], mutations = 20000, tags = [], visibility = None):
    """Declares the test `name`, and `name`_guided for tests/fuzz/run.

    Args:
      name: The test's name.
      srcs: Files that define the two functions of fuzz_target.h.
      deps: The code under test.
      data: Files that the target reads, by their path from the root.
      mutations: How many inputs the test tries after the seeds.
      tags: Those of the test, such as "manual".
      visibility: That of the test.
    """
    tine_library(
        name = name + "_target",
        testonly = True,
        srcs = srcs,
        data = data,
        deps = deps + [Label(":fuzz_target")],
        alwayslink = True,
        tags = tags,
    )
    tine_test(
        name = name,
        args = [str(mutations)],
        tags = tags,
        visibility = visibility,
        deps = [name + "_target", Label(":seeded_main")],
    )

    # It links only with the libFuzzer that tests/fuzz/run adds.
    tine_binary(
        name = name + "_guided",
        testonly = True,
        tags = ["manual"],
        deps = [name + "_target", Label(":libfuzzer_glue")],
    )
