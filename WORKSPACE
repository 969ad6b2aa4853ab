workspace(name = "tine")

# This file is for tools/bazel. Other projects call tine_deps() or use MODULE.bazel.
load("//tools:arrow.bzl", "arrow_repository")
load("//tools:libtorch.bzl", "libtorch_repository")
load("//tools:message_peers.bzl", "iceoryx_repository", "message_peers_repository")
load("//tools:onnx.bzl", "icu_repository", "onnxruntime_repository")
load("//tools/cuda:toolkit.bzl", "cuda_toolkit")
load("//tools/prebuilt:repositories.bzl", "prebuilt_repositories")

prebuilt_repositories()

cuda_toolkit(name = "tine_cuda")

libtorch_repository(
    name = "libtorch",
    install = True,
)

arrow_repository(
    name = "arrow",
    install = True,
)

onnxruntime_repository(
    name = "onnxruntime",
    install = True,
)

icu_repository(
    name = "icu",
    install = True,
)

message_peers_repository(name = "message_peers")

iceoryx_repository(name = "iceoryx")
