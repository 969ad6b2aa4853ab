"""The job of `onnx_batch --pooling=mean --normalize`, with Python's multiprocessing.

It loads the model once and then forks, so its workers share the weights too. It
streams the table, and its workers tokenize each window and sort it by length.
"""

import argparse
import ctypes
import multiprocessing
import os
from collections.abc import Iterator

os.environ.update(OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from tokenizers import Tokenizer

BATCHES_IN_WINDOW = 16


def embed(window: tuple[list[str], list[str]]) -> tuple[list[str], np.ndarray]:
    names, lines = window
    tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(lines)]
    order = np.argsort([-len(ids) for ids in tokens], kind="stable")
    result = np.empty((len(lines), session.get_outputs()[0].shape[-1]), np.float32)
    for start in range(0, len(order), flags.batch_size):
        rows = order[start : start + flags.batch_size]
        ids = np.zeros((len(rows), len(tokens[rows[0]])), np.int64)
        mask = np.zeros_like(ids)
        for i, row in enumerate(rows):
            ids[i, : len(tokens[row])] = tokens[row]
            mask[i, : len(tokens[row])] = 1
        feed = {
            "input_ids": ids,
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(ids),
        }
        sums = (mask[:, None].astype(np.float32) @ session.run(None, feed)[0])[:, 0]
        result[rows] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return names, result


def windows() -> Iterator[tuple[list[str], list[str]]]:
    size = flags.batch_size * BATCHES_IN_WINDOW
    for block in pyarrow.csv.open_csv(
        flags.inputs,
        parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
        convert_options=pyarrow.csv.ConvertOptions(column_types={"id": pa.string()}),
    ):
        for start in range(0, len(block), size):
            window = block.slice(start, size)
            yield window["id"].to_pylist(), window["text"].to_pylist()


parser = argparse.ArgumentParser(description=__doc__)
for name in ("model", "tokenizer", "inputs", "output"):
    parser.add_argument(f"--{name}", required=True)
parser.add_argument("--workers", type=int, required=True)
parser.add_argument("--batch_size", type=int, default=32)
flags = parser.parse_args()

tokenizer = Tokenizer.from_file(flags.tokenizer)
tokenizer.no_padding()
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.enable_mem_pattern = False
options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
session = onnxruntime.InferenceSession(flags.model, options)
ctypes.CDLL(None).malloc_trim(0)

features = session.get_outputs()[0].shape[-1]
schema = pa.schema({"id": pa.string(), "embedding": pa.list_(pa.float32(), features)})
with (
    multiprocessing.get_context("fork").Pool(flags.workers) as pool,
    pyarrow.parquet.ParquetWriter(flags.output, schema, use_dictionary=False) as writer,
):
    for names, vectors in pool.imap(embed, windows()):
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), features)
        writer.write_table(pa.table([names, column], schema=schema))
