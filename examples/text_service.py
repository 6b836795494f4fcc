"""Strings in, embeddings out: a Python tokenizer in front of the compiled MiniLM.

.venv/bin/python examples/text_service.py
curl 127.0.0.1:8000/v2/models/embed/generate -d '{"text": "Where can I renew a passport?"}'
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ingot

SOURCE = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


class Embedder:
    def __init__(self, server: ingot.Server, tokenizer_file: str) -> None:
        self.server = server
        self.tokenizer = Tokenizer.from_file(tokenizer_file).compile()

    def tokenize(self, text: bytes) -> list[int]:
        ids = self.tokenizer.encode(
            text.decode(errors="replace"), padding=None, truncation=None
        ).ids
        # The last token marks the end, so a long text keeps it.
        return ids[:-1][: MAX_TOKENS - 1] + ids[-1:]

    @ingot.batch
    def embed(self, text: np.ndarray) -> dict[str, np.ndarray]:
        """Gets the texts of all the clients that are waiting, one in each row."""
        rows = [self.tokenize(row[0]) for row in text]
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(rows)

        inputs = {
            "input_ids": ids,
            "attention_mask": mask.astype(np.int64),
            "token_type_ids": np.zeros_like(ids),
        }
        states = self.server.infer("minilm", inputs)["last_hidden_state"]
        total = states.sum(axis=1, where=mask[:, :, None])
        return {"embedding": total / np.linalg.norm(total, axis=1, keepdims=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Serves sentence embeddings.")
    parser.add_argument("--model", help=f"model.onnx; by default downloaded from {SOURCE}")
    parser.add_argument("--tokenizer", help="tokenizer.json; likewise")
    parser.add_argument("--http-port", type=int, default=8000)
    arguments = parser.parse_args()

    server = ingot.Server(http_port=arguments.http_port)
    server.add("minilm", arguments.model or hf_hub_download(SOURCE, "onnx/model.onnx"))
    embedder = Embedder(server, arguments.tokenizer or hf_hub_download(SOURCE, "tokenizer.json"))
    server.bind(
        "embed",
        embedder.embed,
        inputs=[ingot.TensorSpec("text", bytes, (-1, 1))],
        outputs=[ingot.TensorSpec("embedding", np.float32, (-1, 384))],
        config=ingot.ModelConfig(max_batch_size=32),
        strict=True,
    )
    with server:
        print(f"Serving at http://127.0.0.1:{server.http_port}", flush=True)
        server.serve()


if __name__ == "__main__":
    main()
