"""Small ONNX models with seeded weights, and a tokenizer for them.

As a program, it writes encoder.onnx and tokenizer.json in the current folder.
"""

import numpy as np
import onnx
import onnx.parser
import texts
from tokenizers import BertWordPieceTokenizer

FEATURES = 24
POSITIONS = 96
# How an encoder's tokens see one another.
MASKED_MEAN = """
    kept = Cast<to = 1>(attention_mask)
    weights = Unsqueeze(kept, two)
    weighted = Mul(tokens, weights)
    total = ReduceSum(weighted, one)
    count = ReduceSum(weights, one)
    context = Div(total, count)
"""
PLAIN_MEAN = "context = ReduceMean(tokens, one)"
MEAN_OVER_THE_BATCH = "context = ReduceMean(tokens, zero)"


def save(path, graph, external=False, **shapes):
    """`shapes` names the weights."""
    model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>' + graph)
    generator = np.random.default_rng(3)
    for name, shape in shapes.items():
        weight = generator.standard_normal(shape, np.float32) / 4
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, path, save_as_external_data=external, location="weights.bin")
    return path


def encoder(path, context=MASKED_MEAN, shape="batch, length", mask=True, **options):
    """Like BERT, it has a limit on length, and each token depends on all the others."""
    names = ["input_ids", "token_type_ids", *(["attention_mask"] if mask else [])]
    graph = f"""
        encoder ({", ".join(f"int64[{shape}] {name}" for name in names)})
            => (float[{shape}, {FEATURES}] hidden, float[{shape.split(",")[0]}, {FEATURES}] pooled)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64 first = {{0}}>
        {{
            size = Shape<start = 1>(input_ids)
            places = Slice(positions, zero, size)
            word = Gather(words, input_ids)
            kind = Gather(kinds, token_type_ids)
            sum = Sum(word, kind, places)
            mixed = MatMul(sum, mixer)
            tokens = Tanh(mixed)
            {context}
            hidden = Add(tokens, context)
            pooled = Gather<axis = 1>(hidden, first)
        }}"""
    return save(
        path,
        graph,
        words=(1000, FEATURES),
        kinds=(2, FEATURES),
        positions=(POSITIONS, FEATURES),
        mixer=(FEATURES, FEATURES),
        **options,
    )


def classifier(path, shape="batch, 3, 8, 8"):
    batch = shape.split(",")[0]
    graph = f"""
        classifier (float[{shape}] pixels) => (float[{batch}, 5] logits, int64[{batch}] label)
        {{
            edges = Conv(pixels, filters)
            active = Relu(edges)
            pooled = GlobalAveragePool(active)
            flat = Flatten(pooled)
            logits = MatMul(flat, head)
            label = ArgMax<axis = 1, keepdims = 0>(logits)
        }}"""
    return save(path, graph, filters=(16, 3, 3, 3), head=(16, 5))


def heavy(path):
    """64 MiB of weights that ONNX Runtime prepacks."""
    graph = """
        heavy (float[batch, 8] x) => (float[batch, 8] y)
        { a = MatMul(x, up)  b = Tanh(a)  c = MatMul(b, wide)  d = Tanh(c)  y = MatMul(d, down) }"""
    return save(path, graph, up=(8, 4096), wide=(4096, 4096), down=(4096, 8))


def tokenizer(path):
    """It has the words of texts.PHRASES and the digits, and does not truncate."""
    splitter = BertWordPieceTokenizer()
    text = splitter.normalizer.normalize_str(" ".join(texts.PHRASES))
    words = {word for word, _ in splitter.pre_tokenizer.pre_tokenize_str(text)}
    digits = {prefix + digit for prefix in ("", "##") for digit in "0123456789"}
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *sorted(words | digits)]
    BertWordPieceTokenizer({piece: i for i, piece in enumerate(pieces)}).save(str(path))
    return path


if __name__ == "__main__":
    encoder("encoder.onnx")
    tokenizer("tokenizer.json")
