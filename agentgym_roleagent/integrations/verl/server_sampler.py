"""verl's rollout server as a `Sampler`, for an episode that is played in another thread."""

import asyncio
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local.sampling.local_sampler import LocalSampler
from agentgym_roleagent.types import Completion


class ServerSampler(LocalSampler):
    can_restrict = False

    def begin(self, server: Any, parameters: Mapping[str, Any]) -> None:
        """Call on verl's event loop, before each episode."""
        self._server, self._parameters = server, parameters
        # The server sends requests with one id to the replica that has their prefix.
        self._loop, self._id = asyncio.get_running_loop(), uuid.uuid4().hex
        self.versions: dict[str, Any] = {}
        """The first and the last step of the weights that sampled the episode."""

    def _sample(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        asked = [asyncio.run_coroutine_threadsafe(self._ask(each), self._loop) for each in requests]
        return [each.result() for each in asked]

    async def _ask(self, request: SampleRequest) -> Completion:
        output = await self._server.generate(
            request_id=self._id,
            prompt_ids=[*request.prompt_ids],
            sampling_params={**self._parameters, "max_tokens": request.max_new_tokens},
        )
        if not output.token_ids:
            raise RuntimeError(f"verl's server gave no tokens ({output.stop_reason}).")
        self.versions.setdefault("min_global_steps", output.extra_fields.get("min_global_steps"))
        self.versions["max_global_steps"] = output.extra_fields.get("max_global_steps")
        logprobs = output.log_probs or [0.0] * len(output.token_ids)
        return self._completion(request, output.token_ids, logprobs)
