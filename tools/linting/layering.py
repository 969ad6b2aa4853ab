"""Checks that a target depends directly on each library whose header it includes.

Bazel's layering_check does this under Clang, but tools/bazel builds with GCC.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from tree import ROOT, output_of

_INCLUDE = re.compile(r'^#include ["<]([^">]+)[">]', re.MULTILINE)
# In most of Abseil's folders, each header has a target of its own name.
_ABSEIL_EXCEPTIONS = {
    "base/attributes": "core_headers",
    "base/macros": "core_headers",
    "base/optimization": "core_headers",
    "base/thread_annotations": "core_headers",
    "strings/cord": "cord",
    "strings/str_format": "str_format",
    "strings/string_view": "string_view",
    "strings/": "strings",
    "synchronization/": "synchronization",
    "time/": "time",
}
_OTHER_LIBRARIES = {
    "ATen/": "//:libtorch",
    "arrow/": "//:libarrow",
    "blis/": "@blis//:blis",
    "c10/": "//:libtorch",
    "capnp/": "@capnp-cpp//src/capnp:capnp",
    "dlpack/": "@dlpack//:dlpack",
    "gmock/": "@googletest//:gtest",
    "gtest/": "@googletest//:gtest",
    "hwy/contrib/math/": "@highway//:math",
    "hwy/": "@highway//:hwy",
    "jpeglib.h": "@libjpeg_turbo//:jpeg",
    "kj/": "@capnp-cpp//src/kj:kj",
    "nlohmann/": "@nlohmann_json//:json",
    "onnxruntime_": "//:libonnxruntime",
    "parquet/": "//:libarrow",
    "png.h": "@libpng//:libpng",
    "torch/": "//:libtorch",
    "unicode/": "//:libicu",
    "xxhash.h": "@xxhash//:xxhash",
    "zlib.h": "@zlib//:zlib",
}


@dataclass
class Target:
    label: str
    is_checked: bool
    sources: list[str]
    headers: list[str]
    deps: list[str]


def _path(label: str) -> str:
    return label.removeprefix("//").replace(":", "/").lstrip("/")


def read_targets() -> list[Target]:
    """The tree's C++ targets, with aliases among their deps resolved."""
    lines = output_of(
        ROOT / "tools/bazel",
        "query",
        "--output=streamed_jsonproto",
        'kind("cc_library|cc_binary|cc_test|alias", //...)',
    )
    rules = {
        rule["name"]: {
            attribute["name"]: attribute.get("stringListValue")
            or [attribute.get("stringValue")] * ("stringValue" in attribute)
            for attribute in rule["attribute"]
        }
        for rule in (json.loads(line)["rule"] for line in lines.splitlines())
    }
    return [
        Target(
            label=label,
            is_checked="layering_check" in rule["features"],
            sources=list(map(_path, rule["srcs"])),
            headers=list(map(_path, rule.get("hdrs", []))),
            deps=[
                rules.get(dep, {}).get("actual", [dep])[0]
                for dep in rule["deps"] + rule.get("implementation_deps", [])
            ],
        )
        for label, rule in rules.items()
        if "actual" not in rule
    ]


def _by_prefix(table: dict[str, str], name: str) -> str | None:
    return next((table[key] for key in table if name.startswith(key)), None)


def providers(header: str, targets: list[Target]) -> list[str]:
    """The targets that offer a header; none for one of the system's."""
    if header.startswith("absl/"):
        name = PurePosixPath(header.removeprefix("absl/")).with_suffix("")
        target = _by_prefix(_ABSEIL_EXCEPTIONS, str(name)) or name.name
        return [f"@abseil-cpp//absl/{name.parent}:{target}"]
    if header.startswith("tine/"):
        path = header.removeprefix("tine/")
        return [target.label for target in targets if path in target.headers]
    return list(filter(None, [_by_prefix(_OTHER_LIBRARIES, header)]))


def includes(target: Target) -> Iterator[tuple[str, str]]:
    """Each of a target's files, with each header of another that it includes."""
    own = target.sources + target.headers
    for file in own:
        # A generated file is not in the tree.
        if (ROOT / file).exists():
            for header in _INCLUDE.findall((ROOT / file).read_text()):
                if header.removeprefix("tine/") not in own:
                    yield file, header


def check(files: list[str]) -> bool:
    targets = read_targets()
    faults = [
        f"{file}: includes {header}, so {target.label} must depend on {wanted[0]}"
        for target in targets
        if target.is_checked
        for file, header in includes(target)
        if file in files
        and (wanted := providers(header, targets))
        and not set(wanted) & set(target.deps)
    ]
    for fault in faults:
        print(fault)
    return not faults
