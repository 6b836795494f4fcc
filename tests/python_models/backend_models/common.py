"""Lies beside each model. A request's parameter `case` names the method that handles it."""

import json

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def run_case(model, request):
    parameters = json.loads(request.parameters())
    return getattr(model, parameters.pop("case"))(request, **parameters)


def says(value, **options):
    """A response whose output `json` is the value."""
    text = np.array([json.dumps(value)], dtype=object)
    return pb_utils.InferenceResponse([pb_utils.Tensor("json", text)], **options)


def gives(array):
    return pb_utils.InferenceResponse([pb_utils.Tensor("y", array)])


def x_of(request):
    return pb_utils.get_input_tensor_by_name(request, "x").as_numpy()


def refusal(action):
    try:
        action()
    except pb_utils.TritonModelException as error:
        return str(error)
    return None
