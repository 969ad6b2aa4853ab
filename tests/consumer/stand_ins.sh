# shellcheck shell=bash
# Writes repositories that stand for those that Bazel would download. Each has
# only what this project may use, so a new dependency fails the build.

# stand_in FOLDER MODULE
stand_in() {
  mkdir -p "$1"
  echo "module(name = \"$2\")" >"$1/MODULE.bazel"
  [[ $2 == rules_cc ]] || echo 'bazel_dep(name = "rules_cc")' >>"$1/MODULE.bazel"
  touch "$1/WORKSPACE" "$1/BUILD.bazel"
}

# add_library PACKAGE_FOLDER NAME ATTRIBUTES
add_library() {
  mkdir -p "$1"
  [[ -s $1/BUILD.bazel ]] || echo 'load("@rules_cc//cc:defs.bzl", "cc_library")' >"$1/BUILD.bazel"
  echo "cc_library(name = \"$2\", visibility = [\"//visibility:public\"], $3)" >>"$1/BUILD.bazel"
}

# add_rules FILE RULE...: a .bzl file that forwards to Bazel's own rules.
add_rules() {
  mkdir -p "${1%/*}"
  touch "${1%/*}/BUILD.bazel"
  for rule in "${@:2}"; do
    printf 'def %s(**kwargs):\n    native.%s(**kwargs)\n' "$rule" "$rule"
  done >"$1"
}

# link_with PREFIX LIBRARY...: prints the attribute that links shared libraries.
link_with() {
  echo "linkopts = [\"-L$1/lib\", \"-Wl,-rpath,$1/lib\", \"-Wl,--as-needed\", $(printf '"-l:%s", ' "${@:2}")]"
}

# write_installed FOLDER PREFIX NAME ATTRIBUTES HEADER_FOLDER...
write_installed() {
  local headers
  mkdir -p "$1/include"
  for headers in "${@:5}"; do ln -s "$2/include/$headers" "$1/include/"; done
  add_library "$1" "$3" "hdrs = glob([\"include/**\"]), includes = [\"include\"], $4"
}

# write_abseil FOLDER PREFIX TINE: has each label that the checkout TINE names.
write_abseil() {
  local label package
  stand_in "$1" abseil-cpp
  write_installed "$1" "$2" all "$(cd "$2/lib" && link_with "$2" libabsl_*.so)" absl
  git -C "$3" grep -ho 'absl/[a-z_/]*\(:[a-z_0-9]*\)\?"' -- '*BUILD.bazel' | tr -d '"' |
    sed -E 's,^.*/([a-z_]*)$,&:\1,' | sort -u | while IFS=: read -r package label; do
    add_library "$1/$package" "$label" 'deps = ["//:all"]'
  done
}

# write_capnp FOLDER PREFIX
write_capnp() {
  local package=$1/src/capnp
  mkdir -p "$package/include"
  ln -s "$2"/include/{capnp,kj} "$package/include/"
  ln -s "$2"/lib/lib{capnp,kj}.a "$2/bin/capnpc-c++" "$package/"
  ln -s "$2/bin/capnp" "$package/capnp_tool"
  add_library "$package" capnp 'srcs = ["libcapnp.a", "libkj.a"], hdrs = glob(["include/**"]), includes = ["include"]'
  add_library "$1/src/kj" kj 'deps = ["//src/capnp"]'
  echo 'exports_files(["capnp_tool", "capnpc-c++"])' >>"$package/BUILD.bazel"
}

# write_platforms FOLDER BAZEL_INSTALL_FOLDER
write_platforms() {
  cp -R --no-preserve=mode "$2/platforms" "$1"
  cat >"$1/MODULE.bazel" <<'LINES'
module(name = "platforms")
use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")
LINES
}

# write_dependencies FOLDER PREFIX TINE: one for each module of TINE and of Bazel
# itself, but for Abseil.
write_dependencies() {
  local name
  for name in apple_support bazel_skylib buildozer protobuf rules_java rules_license rules_proto rules_python zlib \
    $(sed -n '/abseil-cpp\|dev_dependency/d; s/^bazel_dep(name = "\([^"]*\)".*/\1/p' "$3/MODULE.bazel"); do
    stand_in "$1/$name" "$name"
  done
  write_capnp "$1/capnp-cpp" "$2"
  write_installed "$1/googletest" "$2" gtest "$(link_with "$2" libgmock.so libgtest.so)" gmock gtest
  write_installed "$1/nlohmann_json" "$2" json "" nlohmann
  add_rules "$1/rules_cc/cc/defs.bzl" cc_binary cc_import cc_library cc_test cc_toolchain cc_toolchain_suite
  add_rules "$1/rules_python/python/defs.bzl" py_binary py_library py_test
  printf 'def bzl_library(name, **kwargs):\n    native.filegroup(name = name)\n' >"$1/bazel_skylib/bzl_library.bzl"
}
