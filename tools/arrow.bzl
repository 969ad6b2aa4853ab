"""The repository @arrow, which is fetched only when a target needs it."""

load(":optional_library.bzl", "OPTIONAL_LIBRARY_ATTRS", "find_prefix", "write_library")

def _arrow_impl(ctx):
    prefix = find_prefix(
        ctx,
        title = "Apache Arrow",
        variable = "TINE_ARROW",
        flag = "libarrow",
        environment = "arrow",
        needed = ["lib/libarrow.so", "lib/libparquet.so", "include/arrow", "include/parquet"],
    )
    write_library(
        ctx,
        name = "arrow",
        prefix = prefix,
        headers = ["arrow", "parquet"],
        libraries = ["libparquet.so", "libarrow.so"],
    )

arrow_repository = repository_rule(
    implementation = _arrow_impl,
    doc = "The Apache Arrow, with Parquet, in the folder that TINE_ARROW names.",
    attrs = OPTIONAL_LIBRARY_ATTRS,
)
