import json
import signal
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.http
from tokenizers import Tokenizer

import serving
from models import reference, zoo
from programs import CHECKOUT
from triton_clients import Protocol

TEXTS = [
    "Where can I renew a passport?",
    "My passport has expired, and I need a new one.",
    "Naïve café owners in Zürich underestimate their electricity bills.",
    "",
]


def expected_embedding(session, text):
    tokenizer = Tokenizer.from_file(str(zoo.minilm_tokenizer())).compile()
    ids = np.array([tokenizer.encode(text, padding=None, truncation=None).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    mean = session.run(None, inputs)[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


@pytest.mark.full
def test_text_service_embeds_as_onnx_runtime_does():
    command = [sys.executable, CHECKOUT / "examples/text_service.py", "--http-port=0"]
    command += ["--model", zoo.path("minilm"), "--tokenizer", zoo.minilm_tokenizer()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            url = service.stdout.readline().split()[-1]
            texts = np.array([[text.encode()] for text in [*TEXTS, "long " * 2000]], object)
            with tritonclient.http.InferenceServerClient(url.removeprefix("http://")) as client:
                result = client.infer("embed", Protocol("http").inputs(text=texts))
            body = json.dumps({"text": TEXTS[0]}).encode()
            with urllib.request.urlopen(f"{url}/v2/models/embed/generate", body) as response:
                generated = json.load(response)["embedding"]
            service.send_signal(signal.SIGINT)
            assert service.wait(60) == 0
        finally:
            service.kill()

    embeddings = result.as_numpy("embedding")
    session = reference.session(zoo.path("minilm"), 1)
    expected = [expected_embedding(session, text) for text in [*TEXTS, "long " * 254]]
    np.testing.assert_allclose(embeddings, expected, atol=1e-5)
    np.testing.assert_allclose(generated, expected[0], atol=1e-5)
    assert embeddings[0] @ embeddings[1] > 0.5 > embeddings[0] @ embeddings[2]


def test_words_are_streamed_in_order_to_each_client():
    def stream(text):
        url = f"http://{server.url}/v2/models/words/generate_stream"
        with urllib.request.urlopen(url, json.dumps({"text": text}).encode(), 60) as events:
            return [json.loads(line[5:])["word"] for line in events if line.startswith(b"data:")]

    with serving.serve(CHECKOUT / "examples/repository") as server, ThreadPoolExecutor() as pool:
        assert list(pool.map(stream, TEXTS)) == [text.split() for text in TEXTS]
