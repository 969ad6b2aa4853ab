"""How onnx_batch feeds, batches and shares models of many forms."""

import json
import time
from pathlib import Path

import job
import memory
import models
import numpy as np
import pyarrow as pa
import pytest
import texts

LINES = texts.sentences(150, most_phrases=4)
PICTURES = np.random.default_rng(4).random((11, 3, 8, 8), np.float32)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def text_flags():
    return {
        "tokenizer": models.tokenizer(Path("tokenizer.json")),
        "inputs": job.write(Path("in.parquet"), text=LINES),
    }


@pytest.fixture
def id_lists(text_flags):
    return job.encode(text_flags["tokenizer"], LINES)


def results(status=0, **flags):
    """Gives the job's table, with what it printed in `attrs`."""
    said = job.run(status, model="m.onnx", output="out.parquet", **flags)
    table = job.read(Path("out.parquet"))
    table.attrs["said"] = said
    return table


def refusal(**flags):
    return job.run(1, **{"model": "m.onnx", "output": "out.parquet", **flags})


def logits_of(pictures):
    loaded = job.session(models.classifier("any.onnx", "batch, 3, height, width"))
    return [loaded.run(None, {"pixels": picture[None]})[0][0] for picture in pictures]


def test_outputs_become_columns_without_their_padding(text_flags, id_lists):
    expected = job.each_alone(models.encoder("m.onnx"), id_lists)
    table = results(**text_flags)
    job.assert_close(table["hidden"], expected)
    job.assert_close(table["pooled"], [tokens[0] for tokens in expected])
    assert "Padding changes" not in table.attrs["said"]


@pytest.mark.parametrize(
    ("options", "notice"),
    [
        ({"context": models.PLAIN_MEAN, "mask": False}, ""),
        ({"context": models.PLAIN_MEAN}, "Padding changes"),
        ({"context": models.MEAN_OVER_THE_BATCH}, "runs alone"),
    ],
    ids=["no mask", "ignores its mask", "mixes rows"],
)
def test_no_batch_changes_a_result(text_flags, id_lists, options, notice):
    expected = job.each_alone(models.encoder("m.onnx", **options), id_lists)
    table = results(**text_flags, workers=1)
    job.assert_close(table["hidden"], expected)
    assert notice in table.attrs["said"]


def test_an_output_with_two_axes_of_tokens_is_not_padded(text_flags, id_lists):
    graph = """
        pairs (int64[b, n] input_ids, int64[b, n] attention_mask) => (float[b, n, n] scores) {
            tokens = Gather(words, input_ids)
            turned = Transpose<perm = [0, 2, 1]>(tokens)
            scores = MatMul(tokens, turned)
        }"""
    expected = job.each_alone(models.save("m.onnx", graph, words=(1000, 4)), id_lists)
    job.assert_close(results(**text_flags)["scores"], expected)


@pytest.mark.parametrize("shape", ["1, length", "4, length", "batch, 96", "3, 96"])
def test_fixed_sizes(text_flags, id_lists, shape):
    expected = job.means(job.each_alone(models.encoder("any.onnx"), id_lists))
    models.encoder("m.onnx", shape=shape)
    job.assert_close(results(**text_flags, pooling="mean")["embedding"], expected)


@pytest.mark.parametrize(
    "flags",
    [{"pooling": "cls"}, {"model_outputs": "pooled"}],
    ids=["cls", "no pooling"],
)
def test_the_first_token_normalized(text_flags, id_lists, flags):
    outputs = job.each_alone(models.encoder("m.onnx"), id_lists)
    table = results(**text_flags, **flags, normalize=True)
    job.assert_close(table["embedding"], job.unit(tokens[0] for tokens in outputs))


@pytest.mark.parametrize("source", job.INPUT_FORMATS)
def test_token_ids_need_no_tokenizer(id_lists, source):
    expected = job.means(job.each_alone(models.encoder("m.onnx"), id_lists))
    inputs = job.write(Path(f"ids.{source}"), input_ids=id_lists, note=LINES)
    job.assert_close(results(inputs=inputs, pooling="mean")["embedding"], expected)


def test_token_ids_in_an_npy_file():
    ids = np.arange(40).reshape(8, 5)
    np.save("ids.npy", ids)
    expected = job.means(job.each_alone(models.encoder("m.onnx"), ids))
    job.assert_close(results(inputs="ids.npy", pooling="mean")["embedding"], expected)


def test_the_tables_own_mask_counts(id_lists):
    expected = job.means(job.each_alone(models.encoder("m.onnx"), id_lists))
    inputs = job.write(
        Path("ids.parquet"),
        tokens=[[*ids, 7, 7] for ids in id_lists],
        attention_mask=[[1] * len(ids) + [0, 0] for ids in id_lists],
    )
    table = results(inputs=inputs, pooling="mean", feed="input_ids=tokens")
    job.assert_close(table["embedding"], expected)


def test_a_mask_counts_in_any_case(id_lists):
    expected = job.means(job.each_alone(models.encoder("m.onnx"), id_lists))
    inputs = job.write(
        Path("ids.csv"),
        Input_IDs=[[*ids, 7] for ids in id_lists],
        Attention_Mask=[[1] * len(ids) + [0] for ids in id_lists],
    )
    job.assert_close(results(inputs=inputs, pooling="mean")["embedding"], expected)


def test_a_mask_of_another_name_is_used_or_refused():
    def model(mask):
        graph = f"""
            lookup (int64[b, n] input_ids, int64[b, n] {mask}) => (float[b, n, 4] y)
            {{ y = Gather(words, input_ids) }}"""
        return models.save("m.onnx", graph, words=(10, 4))

    columns = {
        "input_ids": [[1, 2, 9]],
        "input_mask": [[1, 1, 0]],
        "my_mask": [[1] * 3],
    }
    flags = {"inputs": job.write(Path("in.parquet"), **columns), "pooling": "mean"}
    model("my_mask")
    assert "--feed=my_mask=attention_mask" in refusal(**flags)
    feed = {"input_ids": np.array([[1, 2]]), "input_mask": np.array([[1, 1]])}
    tokens = job.session(model("input_mask")).run(None, feed)[0]
    job.assert_close(results(**flags)["embedding"], job.means(tokens))


def test_equal_rows_do_not_show_that_batching_is_safe():
    id_lists = [[3, 3]] * 40 + [[i, i + 1] for i in range(8)]
    model = models.encoder("m.onnx", context=models.MEAN_OVER_THE_BATCH)
    inputs = job.write(Path("ids.parquet"), input_ids=id_lists)
    table = results(inputs=inputs, workers=1, batch_size=4)
    job.assert_close(table["hidden"], job.each_alone(model, id_lists))


def test_an_id_column_may_not_hide_an_output():
    models.classifier("m.onnx")
    inputs = job.write(Path("in.parquet"), pixels=[PICTURES[0].tolist()], label=[3])
    assert "also the name of a result" in refusal(inputs=inputs, id_column="label")


def test_a_bad_text_fails_alone_and_max_length_mends_a_long_one(text_flags):
    lines = ["fox", None, "", "fox " * 200, "quick fox"]
    model, tokenizer = models.encoder("m.onnx"), text_flags["tokenizer"]
    flags = {"tokenizer": tokenizer, "pooling": "mean"}
    table = results(2, inputs=job.write(Path("bad.parquet"), text=lines), **flags)
    assert "null" in table["error"][1]
    assert "202 tokens" in table["error"][3] and "--max_length" in table["error"][3]
    expected = job.means(job.each_alone(model, job.encode(tokenizer, lines[::2])))
    job.assert_close(table["embedding"][::2], expected)

    inputs = job.write(Path("long.parquet"), text=lines[3:])
    job.run(model=model, inputs=inputs, output="cut.npy", max_length=96, **flags)
    expected = job.means(job.each_alone(model, job.encode(tokenizer, lines[3:], 96)))
    job.assert_close(np.load("cut.npy"), expected)


def nested(dtype, *sizes):
    for size in reversed(sizes):
        dtype = pa.list_(dtype, size)
    return dtype


PICTURE_COLUMNS = {
    "lists.parquet": PICTURES.tolist(),
    "fixed.parquet": pa.array(PICTURES.tolist(), nested(pa.float32(), 3, 8, 8)),
    "flat.arrow": pa.array(
        PICTURES.reshape(11, -1).tolist(), pa.large_list(pa.float32())
    ),
    "tensor.arrow": pa.FixedShapeTensorArray.from_numpy_ndarray(PICTURES),
    "batch_of_one.jsonl": PICTURES[:, None].tolist(),
    "json.csv": [json.dumps(picture.tolist()) for picture in PICTURES],
    "numpy.csv": [str(picture) for picture in PICTURES],
}


@pytest.mark.parametrize("name", PICTURE_COLUMNS)
def test_an_image_model_takes_tensor_columns(name):
    models.classifier("m.onnx")
    table = results(inputs=job.write(Path(name), pixels=PICTURE_COLUMNS[name]))
    job.assert_close(table["logits"], logits_of(PICTURES))
    assert list(table["label"]) == list(np.argmax(logits_of(PICTURES), 1))


@pytest.mark.parametrize("method", job.START_METHODS)
@pytest.mark.parametrize("batch", ["batch", "4"])
def test_images_from_npy_to_npy(batch, method):
    np.save("in.npy", PICTURES)
    model = models.classifier("m.onnx", f"{batch}, 3, 8, 8")
    job.run(
        model=model,
        inputs="in.npy",
        output="out.npy",
        model_outputs="logits",
        start_method=method,
    )
    job.assert_close(np.load("out.npy"), logits_of(PICTURES))


def test_images_of_unequal_size_are_not_padded():
    pictures = [
        picture[:, : 5 + i % 3, : 6 + i % 2] for i, picture in enumerate(PICTURES)
    ]
    models.classifier("m.onnx", "batch, 3, height, width")
    inputs = job.write(
        Path("in.parquet"), pixels=[picture.tolist() for picture in pictures]
    )
    job.assert_close(results(inputs=inputs)["logits"], logits_of(pictures))


@pytest.mark.parametrize(
    ("dtype", "cell"),
    [
        ("bool", [True, False]),
        ("int8", [-128, 127]),
        ("uint64", [0, 2**63 - 1]),
        ("float16", [0.5, -2.0]),
        ("double", [0.1, 1e300]),
    ],
)
@pytest.mark.parametrize("source", ["parquet", "jsonl"])
def test_element_types(dtype, cell, source):
    graph = f"same ({dtype}[b, n] x) => ({dtype}[b, n] y) {{ y = Identity(x) }}"
    models.save("m.onnx", graph)
    cells = [cell, [], cell[:1]]
    table = results(inputs=job.write(Path(f"in.{source}"), x=cells))
    assert [list(y) for y in table["y"]] == cells


def test_a_bad_cell_fails_alone_and_says_why():
    models.save(
        "m.onnx", "same (int8[b, 2, 1] x) => (int8[b, 2, 1] y) { y = Identity(x) }"
    )
    causes = {
        "[[1], [2, 3]]": "unequal length",
        "[[1, 2]]": "int8[?, 2, 1]",
        "[[1], [2], [3]]": "int8[3, 1]",
        "[[1.5], [2]]": "1.5",
        "[[300], [2]]": "300",
        "[[1],, [2]]": "neither a number nor a list",
        "[[1], [2]": "neither a number nor a list",
        "[" * 100_000: "more than 16 deep",
    }
    table = results(2, inputs=job.write(Path("in.jsonl"), x=["[[1], [2]]", *causes]))
    job.assert_close(table["y"][:1], [[[1], [2]]])
    for error, cause in zip(table["error"][1:], causes.values(), strict=True):
        assert cause in error and "column x" in error


@pytest.mark.parametrize("changed", ["weights.bin", "tokenizer.json", "pooling"])
def test_whatever_the_results_depend_on_is_recorded(text_flags, id_lists, changed):
    expected = job.means(
        job.each_alone(models.encoder("m.onnx", external=True), id_lists)
    )
    job.assert_close(results(**text_flags, pooling="mean")["embedding"], expected)
    if changed == "pooling":
        assert "pooling" in refusal(**text_flags, pooling="cls")
        return
    contents = Path(changed).read_bytes()
    edits = {"weights.bin": bytes(4) + contents[4:], "tokenizer.json": contents + b"\n"}
    Path(changed).write_bytes(edits[changed])
    assert "model" in refusal(**text_flags, pooling="mean")


def test_a_model_of_links_as_in_the_hubs_cache(text_flags, id_lists):
    Path("blobs").mkdir()
    expected = job.each_alone(models.encoder("blobs/m.onnx", external=True), id_lists)
    for number, name in enumerate(["m.onnx", "weights.bin"]):
        Path(name).symlink_to(Path("blobs", name).rename(f"blobs/{number}").absolute())
    job.assert_close(results(**text_flags)["hidden"], expected)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"model": "absent.onnx"}, ["--model", "absent.onnx"]),
        ({"model": "tokenizer.json"}, ["--model must be an ONNX file"]),
        ({"tokenizer": "absent.json"}, ["absent.json"]),
        ({"text_column": "body"}, ["body", "text"]),
        ({"tokenizer": ""}, ["--tokenizer", "input_ids", "text"]),
        ({"pooling": "max"}, ["mean or cls"]),
        ({"normalize": True}, ["--pooling"]),
        ({"pooling": "mean", "model_outputs": "pooled"}, ["pooled float32[?, 24]"]),
        ({"model_outputs": "logits"}, ["logits", "hidden float32[?, ?, 24]"]),
        ({"feed": "ids=text"}, ["--feed", "input_ids int64[?, ?]"]),
        ({"max_length": 2}, ["no room"]),
        ({"window": 0}, ["--window"]),
    ],
)
def test_a_mistake_is_named(text_flags, flags, words):
    models.encoder("m.onnx")
    said = refusal(**{**text_flags, **flags})
    assert all(word in said for word in words), said
    assert not Path("out.parquet").exists()


@pytest.mark.parametrize(
    "graph",
    [
        "g (string[b] x) => (string[b] y) { y = Identity(x) }",
        "g (float[b] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }",
        "g (float[b] x) => (seq(float[b]) y) { y = SequenceConstruct(x) }",
    ],
)
def test_a_model_that_has_no_rows_of_numbers_is_refused(graph):
    models.save("m.onnx", graph)
    assert "numbers" in refusal(inputs=job.write(Path("in.csv"), x=[1]))


@pytest.fixture(scope="module")
def heavy_flags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("heavy")
    np.save(folder / "in.npy", np.ones((200_000, 8), np.float32))
    return {
        "model": models.heavy(folder / "m.onnx"),
        "inputs": folder / "in.npy",
        "batch_size": 4,
    }


def cpu_ticks(stat):
    return int(stat.read_text().rpartition(")")[2].split()[11])


def wait_for_busy_threads(pid, count):
    """Until that many threads in the job's workers have each run the model a while."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        workers = memory.family(pid)[2:]  # After the job and its forkserver.
        stats = [
            path
            for each in workers
            for path in Path(f"/proc/{each}/task").glob("*/stat")
        ]
        if sum(cpu_ticks(stat) >= 5 for stat in stats) == count:
            return
        time.sleep(0.02)
    pytest.fail(f"The job never had {count} busy threads")


@pytest.mark.parametrize("method", job.START_METHODS)
def test_the_workers_share_one_copy_of_the_weights(heavy_flags, monkeypatch, method):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    sizes = []
    for workers in (1, 4):
        flags = {
            "output": Path(f"{workers}.npy"),
            "workers": workers,
            "start_method": method,
        }
        with job.killed_after_a_result(**heavy_flags, **flags) as running:
            wait_for_busy_threads(running.pid, workers)
            sizes.append(memory.pss_mib(running.pid))
    # A second copy of the weights, prepacked or not, would break either bound.
    assert 64 < sizes[0] < 160 and sizes[1] - sizes[0] < 64


def test_a_worker_runs_the_model_on_its_own_threads(heavy_flags, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with job.killed_after_a_result(
        **heavy_flags, output=Path("o.npy"), workers=1
    ) as running:
        wait_for_busy_threads(running.pid, 3)
    pictures = np.tile(
        PICTURES, (1, 1, 8, 8)
    )  # Large enough to be divided among threads.
    np.save("in.npy", pictures)
    models.classifier("m.onnx", "batch, 3, 64, 64")
    job.assert_close(results(inputs="in.npy", workers=2)["logits"], logits_of(pictures))
