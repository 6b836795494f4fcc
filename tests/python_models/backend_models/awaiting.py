"""An async model, served both as decoupled and not."""

import asyncio
import json
import os

import triton_python_backend_utils as pb_utils
from common import FINAL, run_case, says


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        self.decoupled = pb_utils.using_decoupled_model_transaction_policy(config)
        self.running = self.most = 0
        self.gate = None

    async def execute(self, requests):
        self.running += 1
        self.most = max(self.most, self.running)
        try:
            response = await run_case(self, requests[0])
        finally:
            self.running -= 1
        if not self.decoupled:
            return [response]
        return requests[0].get_response_sender().send(response, FINAL)

    async def crowd(self, request, size):
        """Waits for `size` calls to overlap, and a while for more. Says how many ever did."""
        self.gate = self.gate or asyncio.Event()
        if self.running == size:
            asyncio.get_running_loop().call_later(0.3, self.gate.set)
        await self.gate.wait()
        return says(self.most)

    async def process(self, request):
        return says(os.getpid())

    async def identify(self, request):
        return says(request.request_id())

    async def raises(self, request):
        await asyncio.sleep(0)
        raise ValueError("bad luck")

    async def is_cancelled(self, request):
        raise asyncio.CancelledError

    async def exits(self, request):
        raise SystemExit
