"""Sentences go from each input format to each output format, and match Python.

TINE_ONNX_SENTENCES sets how many the real model gets.
"""

import os
import re
from typing import NamedTuple

import hub
import job
import models
import pytest
import texts


class Case(NamedTuple):
    flags: dict
    ids: list
    lines: list
    expected: list

    def write(self, path):
        return job.write(path, id=self.ids, sentence=self.lines)

    def check(self, output):
        table = job.read(output)
        worst = job.assert_close(table["embedding"], self.expected, 1e-4)
        print(f"{len(table)} rows in {output.name} differ by at most {worst:.1e}")
        assert output.suffix == ".npy" or list(table["id"]) == self.ids


def make_case(model, tokenizer, count):
    lines = texts.sentences(count)
    outputs = job.each_alone(model, job.encode(tokenizer, lines))
    flags = {
        "model": model,
        "tokenizer": tokenizer,
        "text_column": "sentence",
        "id_column": "id",
        "pooling": "mean",
        "normalize": True,
    }
    return Case(
        flags, [f"{i:04}" for i in range(count)], lines, job.unit(job.means(outputs))
    )


@pytest.fixture(
    scope="module", params=["generated", pytest.param("real", marks=pytest.mark.hub)]
)
def case(request, tmp_path_factory):
    if request.param == "real":
        count = int(os.environ.get("TINE_ONNX_SENTENCES", "60"))
        return make_case(hub.model(), hub.tokenizer(), count)
    folder = tmp_path_factory.mktemp("model")
    model = models.encoder(folder / "model.onnx")
    return make_case(model, models.tokenizer(folder / "tokenizer.json"), 2000)


@pytest.mark.parametrize("target", job.OUTPUT_FORMATS)
@pytest.mark.parametrize("source", job.INPUT_FORMATS)
def test_each_format(case, tmp_path, source, target):
    output = tmp_path / f"out.{target}"
    said = job.run(
        **case.flags, inputs=case.write(tmp_path / f"in.{source}"), output=output
    )
    case.check(output)
    assert "Padding changes" not in said and "runs alone" not in said


@pytest.mark.parametrize(
    ("method", "target"), list(zip(job.START_METHODS, job.OUTPUT_FORMATS, strict=True))
)
def test_a_killed_job_resumes(case, tmp_path, monkeypatch, method, target):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    output = tmp_path / f"out.{target}"
    flags = {**case.flags, "inputs": case.write(tmp_path / "in.csv"), "output": output}
    with job.killed_after_a_result(**flags, start_method=method, workers=1, window=1):
        pass
    assert not output.exists() and not list((tmp_path / "tmp").iterdir())
    said = job.run(**flags, start_method=method)
    assert 0 < int(re.search(r"(\d+) (were )?already done", said)[1]) < len(case.lines)
    case.check(output)
