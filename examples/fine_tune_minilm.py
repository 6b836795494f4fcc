"""Fine-tunes MiniLM's last layer, so that its embeddings group reviews by mood and not by subject.

.venv/bin/python examples/fine_tune_minilm.py -o tuned.onnx
.venv/bin/ingot serve tuned.onnx

The reviews are model-written and model-labelled, and too few to be a benchmark.
"""

import argparse

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ingot

SOURCE = "Xenova/all-MiniLM-L6-v2"
LAST_LAYER = "/encoder/layer.5/"
UPDATES = 30

# Each pair is praise and a complaint.
TRAINING = [
    ("The soup was rich and delicious.", "The soup was cold and tasteless."),
    ("Our room was spotless and quiet.", "Our room was filthy and noisy."),
    ("The battery lasts for days.", "The battery dies within an hour."),
    ("The courier was early and polite.", "The courier was late and rude."),
    ("This novel is gripping to the end.", "This novel is dull from the start."),
    ("The boots are comfortable and sturdy.", "The boots are painful and flimsy."),
    ("The update made the app a joy to use.", "The update made the app a pain to use."),
    ("Support solved my problem at once.", "Support ignored my problem for weeks."),
    ("The concert was wonderful.", "The concert was dreadful."),
    ("I love how this chair feels.", "I hate how this chair feels."),
    ("The mechanic did an excellent job.", "The mechanic did a terrible job."),
    ("The lessons are clear and helpful.", "The lessons are confusing and useless."),
]
HELD_OUT = [
    ("The coffee here is superb.", "The coffee here is awful."),
    ("The flight was smooth and pleasant.", "The flight was cramped and miserable."),
    ("This printer works perfectly.", "This printer jams constantly."),
    ("The dentist was gentle and kind.", "The dentist was rough and careless."),
    ("The film is brilliant and funny.", "The film is boring and silly."),
    ("The garden looks beautiful now.", "The garden looks ruined now."),
]


def with_loss(encoder: onnx.ModelProto) -> onnx.ModelProto:
    """Adds `embedding`, and a `loss` on how far the embeddings' cosines are from `wanted`."""
    # Models merge only if their opsets and IR versions are the same.
    b = ingot.Builder(opset=encoder.opset_import[0].version)
    states = b.input("states", np.float32, ["batch_size", "sequence_length", 384])
    mask = b.input("pooling_mask", np.float32, ["batch_size", "sequence_length", 1])
    total = b.op("ReduceSum", b.op("Mul", states, mask), axes=[1], keepdims=0)
    embedding = b.op("Div", total, b.op("ReduceL2", total, axes=[1]), name="embedding")
    cosines = b.op("Gemm", embedding, embedding, transB=1, name="cosines")
    b.mse_loss(cosines, b.input("wanted", np.float32, ["batch_size", "batch_size"]), name="loss")
    b.output(embedding)
    head = onnx.load_from_string(b.model())
    encoder.ir_version = head.ir_version = max(encoder.ir_version, head.ir_version)
    return onnx.compose.merge_models(encoder, head, io_map=[("last_hidden_state", "states")])


def weights_of(model: onnx.ModelProto, layer: str) -> set[str]:
    """The exporter gave the matrices names that say nothing, so this goes by their nodes'."""
    read = {name for node in model.graph.node if node.name.startswith(layer) for name in node.input}
    return read & {initializer.name for initializer in model.graph.initializer}


def encode(tokenizer_file: str, pairs: list[tuple[str, str]]) -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(tokenizer_file).compile()
    texts = [text for pair in pairs for text in pair]
    rows = [tokenizer.encode(text, padding=None, truncation=None).ids for text in texts]
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate(rows)
    moods = np.arange(len(texts)) % 2
    return {
        "input_ids": ids,
        "attention_mask": mask.astype(np.int64),
        "token_type_ids": np.zeros_like(ids),
        "pooling_mask": mask[:, :, None].astype(np.float32),
        "wanted": (moods[:, None] == moods).astype(np.float32),
    }


def run(
    session: ingot.TrainingSession, inputs: dict[str, np.ndarray], program: str
) -> dict[str, np.ndarray]:
    anchors = {"loss": np.zeros((), np.float32), "cosines": np.zeros_like(inputs["wanted"])}
    session.run(ingot.StepIO(inputs, anchors), program=program)
    return anchors


def evaluate(session: ingot.TrainingSession, inputs: dict[str, np.ndarray]) -> str:
    anchors = run(session, inputs, "forward")
    np.fill_diagonal(anchors["cosines"], -1)
    nearest = anchors["cosines"].argmax(axis=1)
    alike = inputs["wanted"][np.arange(len(nearest)), nearest].mean()
    return f"loss {anchors['loss']:.3f}; the nearest review has the same mood for {alike:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes MiniLM's last layer.")
    parser.add_argument("--model", help=f"model.onnx; by default downloaded from {SOURCE}")
    parser.add_argument("--tokenizer", help="tokenizer.json; likewise")
    parser.add_argument("-o", "--output", default="minilm-tuned.onnx")
    arguments = parser.parse_args()
    encoder = onnx.load(arguments.model or hf_hub_download(SOURCE, "onnx/model.onnx"))
    tokenizer_file = arguments.tokenizer or hf_hub_download(SOURCE, "tokenizer.json")
    training, held_out = encode(tokenizer_file, TRAINING), encode(tokenizer_file, HELD_OUT)

    session = ingot.TrainingSession(
        with_loss(encoder),
        ingot.DataFlow(1, ["loss", "cosines"]),
        loss="loss",
        optimizer=ingot.AdamW(3e-4),
        max_grad_norm=1.0,
        trainable=weights_of(encoder, LAST_LAYER),
    )
    print(f"Held out, before: {evaluate(session, held_out)}")
    for _ in range(UPDATES):
        loss = run(session, training, "train")["loss"]
        if session.steps % 5 == 0:
            print(f"Update {session.steps}: loss {loss:.3f}")
    print(f"Held out, after: {evaluate(session, held_out)}")

    # With this output, the file takes and returns just what the original does.
    session.save_model(arguments.output, outputs=["last_hidden_state"])
    print(f"Saved {arguments.output}.")


if __name__ == "__main__":
    main()
