"""The files from Hugging Face that the tests use. Run it to download them."""

import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

MINILM = "Xenova/all-MiniLM-L6-v2"
# An uncased vocabulary, a cased one and the multilingual one.
VOCABULARIES = [
    MINILM,
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
]


def model() -> Path:
    return Path(hf_hub_download(MINILM, "onnx/model.onnx"))


def tokenizer(name: str = MINILM) -> Path:
    return Path(hf_hub_download(name, "tokenizer.json"))


if __name__ == "__main__":
    try:
        model()
        for vocabulary in VOCABULARIES:
            tokenizer(vocabulary)
    except OSError as error:
        print(f"SKIPPED: cannot download the models from Hugging Face: {error}")
        sys.exit(77)
