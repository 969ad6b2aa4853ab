"""Runs onnx_batch, writes its inputs and reads its outputs."""

import csv
import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
from tokenizers import Tokenizer

PROGRAM = Path(__file__).parents[2] / "bazel-bin/examples/onnx_batch"
START_METHODS = ["fork", "spawn", "forkserver"]
INPUT_FORMATS = ["parquet", "csv", "tsv", "jsonl", "arrow"]
OUTPUT_FORMATS = ["parquet", "jsonl", "npy"]
DEADLINE = 600


def command(**flags):
    return [PROGRAM, *(f"--{name}={value}" for name, value in flags.items())]


def run(status=0, **flags):
    """Gives all that the job printed."""
    result = subprocess.run(
        command(**flags),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=DEADLINE,
        check=False,
    )
    assert result.returncode == status, result.stdout
    return result.stdout


@contextmanager
def killed_after_a_result(**flags):
    """Gives the running job once it has recorded a result, and then kills it."""
    output = flags["output"]
    record = output.with_name(f".{output.name}.tine-batch")
    with subprocess.Popen(command(**flags), stdout=subprocess.DEVNULL) as job:
        try:
            deadline = time.monotonic() + DEADLINE
            while not any(log.stat().st_size for log in record.glob("*.log")):
                assert job.poll() is None and time.monotonic() < deadline
                time.sleep(0.005)
            yield job
        finally:
            job.kill()


def write(path, **columns):
    """Writes a table in the format that the path's extension names."""
    rows = list(zip(*columns.values(), strict=True))
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.table(columns), path)
    elif path.suffix == ".arrow":
        pyarrow.feather.write_feather(pa.table(columns), path)
    elif path.suffix == ".jsonl":
        lines = (json.dumps(dict(zip(columns, row, strict=True))) for row in rows)
        path.write_text("".join(line + "\n" for line in lines))
    else:
        with path.open("w", newline="") as file:
            delimiter = "\t" if path.suffix == ".tsv" else ","
            csv.writer(file, delimiter=delimiter).writerows([columns, *rows])
    return path


def read(path):
    """Loads an output as a user would. An .npy file gives the column `embedding`."""
    if path.suffix == ".npy":
        return pd.DataFrame({"embedding": list(np.load(path))})
    if path.suffix == ".jsonl":
        return pd.read_json(path, lines=True, dtype=False)
    return pd.read_parquet(path)


def assert_close(cells, expected, tolerance=1e-5):
    """Gives the largest difference."""
    worst = 0
    for cell, wanted in zip(cells, expected, strict=True):
        got = np.array(
            json.loads(json.dumps(cell, default=lambda a: a.tolist())), float
        )
        assert got.shape == np.shape(wanted)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance)
        worst = max(worst, np.abs(got - wanted).max())
    return worst


def session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def encode(tokenizer, lines, max_length=None):
    reference = Tokenizer.from_file(str(tokenizer))
    reference.no_padding()
    if max_length:
        reference.enable_truncation(max_length)
    return [encoding.ids for encoding in reference.encode_batch(lines)]


def each_alone(model, id_lists):
    """The model's first output for each row, with no batch and no padding."""
    loaded = session(model)
    results = []
    for ids in id_lists:
        row = np.array([ids])
        feed = {
            "input_ids": row,
            "attention_mask": row * 0 + 1,
            "token_type_ids": row * 0,
        }
        inputs = {port.name: feed[port.name] for port in loaded.get_inputs()}
        results.append(loaded.run(None, inputs)[0][0])
    return results


def unit(vectors):
    return [vector / np.linalg.norm(vector) for vector in vectors]


def means(outputs):
    return [tokens.mean(0) for tokens in outputs]
