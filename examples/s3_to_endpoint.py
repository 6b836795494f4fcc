"""Takes a PyTorch model from an archive on S3 to a local endpoint with two replicas.

    pip install "ingot-ml[s3,torch]"
    python examples/s3_to_endpoint.py s3://BUCKET/PREFIX

It writes two objects under the prefix. boto3 finds the credentials, and AWS_ENDPOINT_URL points it
at another store than Amazon's.
"""

import argparse
import tempfile
import uuid
from pathlib import Path

import boto3
import image_classifier
import numpy as np
import torch

import ingot.deploy


def upload(file: Path, address: str) -> None:
    bucket, _, key = address.removeprefix("s3://").partition("/")
    boto3.client("s3").upload_file(str(file), bucket, key)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prefix", metavar="s3://BUCKET/PREFIX")
    parser.add_argument("--family", default="c4", help="one that this machine can run (c4: AVX2)")
    arguments = parser.parse_args()
    prefix = "s3://" + arguments.prefix.removeprefix("s3://").rstrip("/")

    network = image_classifier.make()
    with tempfile.TemporaryDirectory() as folder:
        upload(image_classifier.pack(network, Path(folder)), f"{prefix}/model.tar.gz")

    job = f"classifier-{uuid.uuid4().hex[:8]}"
    model = ingot.deploy.Model(model_data=f"{prefix}/model.tar.gz", name="classifier")
    model.compile(
        target_instance_family=f"ml_{arguments.family}",
        # With the batch free, the endpoint can join its clients' requests.
        input_shape={"data": [-1, *image_classifier.IMAGE]},
        output_path=f"{prefix}/compiled",
        job_name=job,
        framework="pytorch",
        framework_version=torch.__version__,
    )
    status = ingot.deploy.describe_job(job)["CompilationJobStatus"]
    print(f"Job {job} is {status}, and wrote {model.model_data}")

    endpoint = model.deploy(2, f"ml.{arguments.family}.xlarge")
    try:
        ready = endpoint.describe()["CurrentInstanceCount"]
        print(f"Endpoint {endpoint.name} has {ready} replicas at {endpoint.url}")
        images = torch.rand(4, *image_classifier.IMAGE)
        answer = endpoint.predict({"data": images.numpy()})["output"]
        expected = network(images).detach().numpy()
        np.testing.assert_allclose(answer, expected, atol=1e-5)
        print(f"Its answer is within {np.abs(answer - expected).max():.1e} of PyTorch's")
    finally:
        endpoint.delete()


if __name__ == "__main__":
    main()
