"""The job's tokenizer gives the ids that the `tokenizers` package gives."""

import json
import random
import subprocess
import unicodedata
from pathlib import Path

import hub
import pytest
import texts
from tokenizers import (
    AddedToken,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

TOKENIZE = Path(__file__).parents[2] / "bazel-bin/tests/onnx/tokenize"
CODE_POINTS = [chr(c) for c in range(0x110000) if not 0xD800 <= c < 0xE000]
# The planes that have any character, but for private ones.
IN_USE = [
    c for c in CODE_POINTS if c < "\U00033500" or "\U000e0000" <= c < "\U000e0200"
]
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def run(path, lines):
    text = "".join(json.dumps(line) + "\n" for line in lines)
    return subprocess.run(
        [TOKENIZE, path],
        input=text,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def assert_same(path, lines):
    reference = Tokenizer.from_file(str(path))
    reference.no_padding()
    result = run(path, lines)
    assert result.returncode == 0, result.stderr
    ours = map(json.loads, result.stdout.splitlines())
    theirs = reference.encode_batch_fast(lines)
    different = [
        (ascii(line), got, [wanted.ids, wanted.type_ids])
        for line, got, wanted in zip(lines, ours, theirs, strict=True)
        if got != [wanted.ids, wanted.type_ids]
    ]
    assert different[:3] == []


def in_lines(pattern, characters):
    """Lines that put each character in `pattern`, too short to be truncated."""
    return [
        " ".join(pattern.format(c) for c in characters[i : i + 12])
        for i in range(0, len(characters), 12)
    ]


def random_lines(count, extra=()):
    generator = random.Random(2)
    marks = [c for c in IN_USE if unicodedata.category(c).startswith("M")]
    words = " ".join(texts.PHRASES).split()
    odd = [*" \t\n\r\0\x0b\x85\xa0\xad\u200b\u2028\u3000\ufeff\ufffd#_", "##", "x" * 99]
    pools = [words, words, [" "], [" "], marks, IN_USE[:0x3400], IN_USE, odd, SPECIAL]
    pools += [extra, extra] if extra else []
    return [
        "".join(
            generator.choice(generator.choice(pools))
            for _ in range(generator.randrange(40))
        )
        for _ in range(count)
    ]


def spelling_tokenizer(characters, **normalization):
    """Has a token for each character, so that the ids show the normalized text."""
    pieces = [*SPECIAL, *characters, *("##" + c for c in characters), "fox", "##ick"]
    vocab = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(**normalization)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(SPECIAL)
    return tokenizer


def small_tokenizer(**normalization):
    return spelling_tokenizer(IN_USE[:0x600], **normalization)


@pytest.fixture
def save(tmp_path):
    def saved(tokenizer):
        tokenizer.save(str(tmp_path / "tokenizer.json"), pretty=False)
        return tmp_path / "tokenizer.json"

    return saved


@pytest.mark.parametrize("lowercase", [True, False])
def test_every_character_in_use_is_normalized_and_split_alike(save, lowercase):
    path = save(spelling_tokenizer(IN_USE, lowercase=lowercase))
    # U+1D16D and U+1D165 are marks that stay, and that NFD puts in order.
    lines = in_lines("a\U0001d16d{}\U0001d165b", IN_USE)
    assert_same(path, lines + random_lines(1000))


def test_every_character_in_use_ends_a_single_word_alike(save):
    tokenizer = small_tokenizer()
    tokenizer.add_tokens([AddedToken("zq", single_word=True, normalized=False)])
    assert_same(save(tokenizer), in_lines("zq{}", IN_USE))


@pytest.mark.parametrize(
    "normalization",
    [
        {"clean_text": False},
        {"handle_chinese_chars": False},
        {"strip_accents": False},
        {"strip_accents": True, "lowercase": False},
    ],
)
def test_each_step_of_normalization_can_be_off(save, normalization):
    assert_same(save(small_tokenizer(**normalization)), random_lines(300))


def test_added_tokens(save):
    added = [
        AddedToken("New York"),
        AddedToken("New"),
        AddedToken("Café", single_word=True),
        AddedToken("<L>", lstrip=True, normalized=False),
        AddedToken("<R>", rstrip=True, normalized=False),
        AddedToken("<R>>", normalized=False),
        AddedToken(" pad"),
        AddedToken("end "),
        AddedToken("fox", single_word=True, normalized=False),
        AddedToken("東京"),
    ]
    tokenizer = small_tokenizer()
    tokenizer.add_tokens(added)
    extra = [*(token.content for token in added), "NEW YORK", "CAFE", "pad", "end"]
    assert_same(save(tokenizer), random_lines(2000, extra))


@pytest.mark.parametrize("direction", ["left", "right"])
@pytest.mark.parametrize(
    "processor",
    [
        None,
        processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2)),
        processors.RobertaProcessing(("[SEP]", 3), ("[CLS]", 2)),
        processors.TemplateProcessing(
            single="[CLS]:2 $A:1 two:0",
            special_tokens=[
                ("[CLS]", 2),
                {"id": "two", "ids": [3, 4], "tokens": ["a", "b"]},
            ],
        ),
    ],
)
def test_special_tokens_and_truncation(save, processor, direction):
    tokenizer = small_tokenizer()
    tokenizer.post_processor = processor
    tokenizer.enable_truncation(24, direction=direction)
    tokenizer.enable_padding(length=64)  # The job does its own padding.
    assert_same(save(tokenizer), random_lines(200))


def test_a_huge_text_is_refused_unless_it_is_truncated(save):
    result = run(save(small_tokenizer()), ["a " * 8190, "a " * 8191])
    fits, refused = map(json.loads, result.stdout.splitlines())
    assert len(fits[0]) == 8192
    assert "8193 tokens" in refused and "--max_length" in refused


@pytest.mark.parametrize(
    ("part", "value", "name"),
    [
        ("model", models.BPE(), "BPE"),
        ("model", models.Unigram(), "Unigram"),
        ("model", models.WordLevel(), "WordLevel"),
        ("normalizer", normalizers.NFKC(), "NFKC"),
        ("pre_tokenizer", pre_tokenizers.Whitespace(), "Whitespace"),
        ("post_processor", processors.ByteLevel(), "ByteLevel"),
    ],
)
def test_another_kind_is_refused_by_name(save, part, value, name):
    tokenizer = small_tokenizer()
    setattr(tokenizer, part, value)
    result = run(save(tokenizer), [])
    assert result.returncode == 1
    assert f"{part} is {name}" in result.stderr and "token ids" in result.stderr


@pytest.mark.parametrize("text", ["", "[PAD]\n[UNK]\n", "{}", "[" * 1_000_000], ids=len)
def test_another_file_is_refused(tmp_path, text):
    (tmp_path / "vocab.txt").write_text(text)
    result = run(tmp_path / "vocab.txt", [])
    assert result.returncode == 1 and "not a tokenizer.json" in result.stderr


@pytest.mark.hub
@pytest.mark.parametrize("name", hub.VOCABULARIES)
def test_real_vocabularies(name):
    lines = (
        in_lines("a{}b", CODE_POINTS) + random_lines(5000) + texts.sentences(500, 22)
    )
    assert_same(hub.tokenizer(name), lines)
