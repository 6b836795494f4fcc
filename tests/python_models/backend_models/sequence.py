"""Decoupled. Says where a request is in its sequence; one with the id "again" is rescheduled."""

import triton_python_backend_utils as pb_utils
from common import FINAL, says, x_of


class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            if request.flags() & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START:
                self.left = int(x_of(request).item())
            self.left -= 1
            response = says([request.correlation_id(), request.flags(), self.left])
            if request.request_id() == "again" and self.left:
                request.get_response_sender().send(response)
                request.set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
            else:
                request.get_response_sender().send(response, FINAL)
