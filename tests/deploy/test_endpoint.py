"""What is the same on every platform, tried on the local one."""

import json
import pickle
import re
import tarfile
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
from local_endpoints import (
    deploy,
    double,
    factor_of,
    home,
    processes_under,
    save_executable,
    save_unloadable,
    times,
    triple,
)

import ingot
from ingot.deploy import Endpoint, Model, _endpoint, list_endpoints
from programs import INGOT, call

__all__ = ["double", "home", "triple"]

TIME = r"\d{4}(-\d\d){5}-\d{3}"


@pytest.fixture
def source(tmp_path):
    onnx.save(times(2), tmp_path / "my_model.onnx")
    return tmp_path / "my_model.onnx"


def targets_served(home):
    (executable,) = home.glob("endpoints/*/executables/*")
    return json.loads(call(INGOT, "inspect", executable, "--json").stdout)["targets"]


def test_the_life_of_an_endpoint(home, double):
    model = Model(model_data=double, name="Mine")
    endpoint = model.deploy(2, endpoint_name="My-Endpoint")
    assert (model.name, model.endpoint_name) == ("Mine", "My-Endpoint")
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", endpoint.url)
    for handle in (endpoint, Endpoint("my-endpoint"), pickle.loads(pickle.dumps(endpoint))):
        assert handle.name == "My-Endpoint"
        assert factor_of(handle) == 2
    expected = {
        "EndpointName": "My-Endpoint",
        "EndpointStatus": "InService",
        "FailureReason": None,
        "Url": endpoint.url,
        "Platform": "local",
        "ModelName": "Mine",
        "ModelDataUrl": str(double),
        "DesiredInstanceCount": 2,
        "CurrentInstanceCount": 2,
    }
    assert expected.items() <= endpoint.describe().items()
    assert [each.name for each in list_endpoints()] == ["My-Endpoint"]
    assert endpoint.logs().count("Serving at") == 2

    endpoint.delete()
    assert list_endpoints() == []
    assert list((home / "endpoints").iterdir()) == []
    for use in (endpoint.describe, endpoint.delete, endpoint.update, lambda: factor_of(endpoint)):
        with pytest.raises(ingot.Error, match="no endpoint named 'My-Endpoint'") as caught:
            use()
        assert caught.value.code == "not_found"


@pytest.mark.parametrize(("name", "start"), [(None, "ingot-ml-c4"), ("foo", "foo-ml-c4")])
def test_a_compiled_model_is_named_after_its_family(tmp_path, source, name, start):
    model = Model(model_data=source, name=name)
    model.compile("ml_c4", {"x": [2, 4]}, str(tmp_path / "out"), job_name="j", framework="onnx")
    endpoint = model.deploy(1, "ml.c4.xlarge")
    assert re.fullmatch(f"{start}-{TIME}", endpoint.name)
    assert (model.name, model.endpoint_name) == (name or endpoint.name, endpoint.name)
    assert factor_of(endpoint) == 2


def test_an_archive_of_onnx_is_compiled_for_the_instance_type(tmp_path, home, source):
    with tarfile.open(tmp_path / "my_model.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    endpoint = deploy(tmp_path / "my_model.tar.gz", 1, "ml.t2.medium", None)
    assert re.fullmatch(f"my-model-{TIME}", endpoint.name)
    assert targets_served(home) == ["ml_t2"]
    assert factor_of(endpoint) == 2


def test_without_an_instance_type_the_suffix_is_the_jobs_family(tmp_path, home, source):
    model = ingot.deploy.Model(model_data=source, name="foo")
    model.compile("ML_T2", output_path=tmp_path, job_name="job", framework="onnx")
    assert re.fullmatch(f"foo-ml-t2-{TIME}", model.deploy().name)


@pytest.mark.parametrize("instance_type", [None, "local"])
def test_onnx_is_otherwise_compiled_for_the_host(home, source, instance_type):
    assert factor_of(deploy(source, 1, instance_type)) == 2
    assert targets_served(home) == [each.level for each in ingot.targets() if each.name == "host"]


@pytest.mark.parametrize(
    ("target", "instance_type", "message"),
    [
        ("ml_c5", "ml.c4.xlarge", "m.ingot.*ml_c5 cannot run on ml_c4"),
        ("ml_c6g", "ml.c4.xlarge", "m.ingot.*cannot run on ml_c4"),
        ("ml_c6g", None, "m.ingot.*cannot run on host"),
        ("ml_c6g", "ml.c6g.large", "'ml.c6g.large' is arm64, and a local endpoint"),
    ],
)
def test_an_executable_that_cannot_run_is_refused(tmp_path, target, instance_type, message):
    model = Model(model_data=save_executable(tmp_path / "m.ingot", target=target))
    with pytest.raises(ingot.InvalidArgument, match=message):
        model.deploy(1, instance_type)
    assert (model.name, model.endpoint_name, list_endpoints()) == (None, None, [])


def test_an_update_is_checked_against_the_instance_type_too(tmp_path, home, source):
    endpoint = deploy(source, 1, "ml.c4.xlarge")
    with pytest.raises(ingot.InvalidArgument, match="cannot run on ml_c4"):
        endpoint.update(save_executable(tmp_path / "m.ingot", target="ml_c5"))
    with pytest.raises(ingot.InvalidArgument, match="cannot run on ml_t2"):
        endpoint.update(instance_type="ml.t2.medium")
    assert targets_served(home) == ["ml_c4"]
    assert endpoint.describe()["InstanceType"] == "ml.c4.xlarge"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"initial_instance_count": 0}, "1 or more, got 0"),
        ({"initial_instance_count": "2"}, "expected an integer"),
        ({"initial_instance_count": 1000}, "at most 256 replicas"),
        ({"instance_type": "c5.xlarge"}, "expected ml.FAMILY.SIZE"),
        ({"instance_type": "ml.c5.huge"}, "expected ml.FAMILY.SIZE"),
        ({"instance_type": "ml.c55.xlarge"}, r"'ml.c55.xlarge'.*\bml_c5\b"),
        ({"endpoint_name": "../up"}, "is not valid"),
        ({"endpoint_name": ""}, "is not valid"),
        ({"endpoint_name": "a" * 64}, "is not valid"),
        ({"platform": "cloud"}, "one of local, ray, kubernetes"),
        ({"options": {"prot": 1}}, "no option 'prot'. It has .* port"),
        ({"options": {"port": 70000}}, "'port': expected a whole number from 0 to 65535"),
        ({"options": {"threads": True}}, "'threads': expected a whole number"),
        ({"options": {"port": object()}}, "expected only strings"),
        ({"options": {"max_batch_size": "many"}}, "--max-batch-size"),
        ({"timeout": 0}, "a positive number of seconds"),
        ({"dry_run": True}, "manifests for Kubernetes"),
    ],
)
def test_a_wrong_argument_leaves_nothing(home, double, keywords, message):
    with pytest.raises(ingot.InvalidArgument, match=message):
        Model(model_data=double).deploy(**keywords)
    assert list(home.glob("endpoints/*")) == []


def test_a_model_needs_its_data(tmp_path):
    with pytest.raises(ingot.InvalidArgument, match="model_data"):
        Model().deploy()
    with pytest.raises(ingot.Error, match="absent.onnx") as caught:
        deploy(tmp_path / "absent.onnx")
    assert caught.value.code == "not_found"


def test_a_failed_deployment_frees_its_name(tmp_path, home, double):
    with pytest.raises(ingot.Error, match="a replica exited with status 1: .*damaged"):
        deploy(save_unloadable(tmp_path / "bad.ingot"), 2)
    assert processes_under(home) == {}
    assert factor_of(deploy(double)) == 2


def test_of_those_who_race_for_a_name_one_gets_it(home, double):
    def attempt(name):
        try:
            return deploy(double, name=name)
        except ingot.InvalidArgument as error:
            assert "already" in str(error)
            return None

    with ThreadPoolExecutor(6) as pool:
        (winner,) = filter(None, pool.map(attempt, ["same", "Same", "SAME"] * 2))
    assert factor_of(winner) == 2
    assert len(processes_under(home)) == 2


def test_a_generated_name_that_is_taken_is_generated_again(monkeypatch, double):
    names = iter(["first", "first", "second"])
    monkeypatch.setattr(_endpoint, "generated_name", lambda *_: next(names))
    assert [deploy(double, name=None).name for _ in range(2)] == ["first", "second"]


def test_changes_take_turns(home, double, triple):
    endpoint = deploy(double)
    changes = [{"model": triple}, {"initial_instance_count": 2}, {"options": {"threads": 1}}]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda change: Endpoint("e").update(**change), changes))
    description = endpoint.describe()
    assert (description["CurrentInstanceCount"], description["Options"]) == (2, {"threads": 1})
    assert description["LastModifiedTime"] > description["CreationTime"]
    assert factor_of(endpoint) == 3
    assert len(list(home.glob("endpoints/e/executables/*"))) == 1


def test_options_last_until_they_are_unset(caplog, double):
    endpoint = deploy(double, options={"max_batch_size": 7, "threads": "1"})
    endpoint.update(options={"threads": None, "max_batchsize": None})
    (warning,) = caplog.messages
    assert "no option 'max_batchsize' to unset. Those that are set: max_batch_size" in warning
    assert endpoint.describe()["Options"] == {"max_batch_size": 7}
    assert endpoint.logs().count("batches of up to 7 rows") == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"FormatVersion": 2}', "format version 2"), ('{"FormatVersion": 1}', "damaged")],
)
def test_an_unreadable_record_hides_no_other_and_keeps_its_name(
    home, double, caplog, text, message
):
    deploy(double)
    assert json.loads((home / "endpoints/e/endpoint.json").read_text())["FormatVersion"] == 1
    (home / "endpoints/odd").mkdir()
    (home / "endpoints/odd/endpoint.json").write_text(text)
    with pytest.raises(ingot.Error, match=message):
        Endpoint("odd")
    with pytest.raises(ingot.InvalidArgument, match="already"):
        deploy(double, name="odd")
    assert [each.name for each in list_endpoints()] == ["e"]
    assert "leaving out endpoint 'odd'" in caplog.text


def test_what_an_interrupted_deletion_left_is_cleared(home, double):
    (home / "endpoints/e").mkdir(parents=True)
    (home / "endpoints/e/endpoint.log").write_text("an earlier life\n")
    assert "an earlier life" not in deploy(double).logs()


def test_only_force_forgets_what_the_platform_cannot_delete(monkeypatch, double, caplog):
    def fail(*_):
        raise ingot.Error("the cluster is gone", "unavailable")

    endpoint = deploy(double)
    monkeypatch.setattr("ingot.deploy._local.Platform.delete", fail)
    with pytest.raises(ingot.Error, match="the cluster is gone"):
        endpoint.delete()
    assert factor_of(endpoint) == 2
    endpoint.delete(force=True)
    assert list_endpoints() == []
    assert "may still be running: the cluster is gone" in caplog.text
