"""`ActionScoringPolicy`."""

from typing import Any

import torch
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from agentgym_roleagent.integrations.sb3.features import BUCKETS, ROW_WIDTH, SITUATION_ROWS

_EMPTY_SLOT_LOGIT = -1e8


class ActionScoringPolicy(MaskableActorCriticPolicy):
    """A policy for `MaskablePPO` on `ActionSlots`: one network scores each command, in any slot.

    Args:
        width: The size of its embeddings and hidden layers. Set it with
            `policy_kwargs={"width": 64}`. SB3 passes the other arguments.
    """

    def __init__(self, *arguments: Any, width: int = 64, **keywords: Any) -> None:
        self._width = width
        super().__init__(*arguments, **keywords)

    def _build(self, lr_schedule: Schedule) -> None:
        slots = int(getattr(self.action_space, "n", 0))
        if self.observation_space.shape != ((SITUATION_ROWS + slots) * ROW_WIDTH,):
            raise ValueError(
                f"ActionScoringPolicy needs an env in ActionSlots; got {self.observation_space}."
            )
        # The scorer gives the logits and the value itself, so SB3's two heads pass them on.
        self.mlp_extractor = _Scorer(self._width)  # type: ignore[assignment]
        self.action_net = self.value_net = nn.Identity()  # type: ignore[assignment]
        self.optimizer = self.optimizer_class(
            self.parameters(), **{"lr": lr_schedule(1), **self.optimizer_kwargs}
        )

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "width": self._width}


class _Scorer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.EmbeddingBag(BUCKETS, width, mode="sum")
        nn.init.normal_(self.embed.weight, std=0.05)
        self.summarise = nn.Sequential(nn.Linear((SITUATION_ROWS + 1) * width, width), nn.Tanh())
        self.score = _head(3 * width, width)
        self.value = _head(width, width)

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The (batch, slots) logits and the (batch, 1) values."""
        ids = observations.long()
        if not torch.equal(ids.to(observations.dtype), observations):
            raise ValueError("Observations are feature ids: give VecNormalize norm_obs=False.")
        table = ids.unflatten(1, (-1, ROW_WIDTH))
        situation = self._bags(table[:, :SITUATION_ROWS].flatten(0, 1)).view(len(table), -1)

        # Most slots are empty, so only the filled ones are computed.
        filled = table[:, SITUATION_ROWS:, 0] != 0
        owner, slot = filled.nonzero(as_tuple=True)
        commands = self._bags(table[owner, SITUATION_ROWS + slot])
        totals = commands.new_zeros(len(table), commands.shape[1]).index_add(0, owner, commands)
        on_offer = totals / filled.sum(1, keepdim=True).clamp(min=1).sqrt()

        summary = self.summarise(torch.cat([situation, on_offer], 1))
        context = summary[owner]
        scores = self.score(torch.cat([commands, context, commands * context], 1))[:, 0]
        logits = scores.new_full(filled.shape, _EMPTY_SLOT_LOGIT).index_put((owner, slot), scores)
        return logits, self.value(summary)

    def forward_actor(self, observations: torch.Tensor) -> torch.Tensor:
        return self.forward(observations)[0]

    def forward_critic(self, observations: torch.Tensor) -> torch.Tensor:
        return self.forward(observations)[1]

    def _bags(self, rows: torch.Tensor) -> torch.Tensor:
        """Sum each row's embeddings. Dropping the padding first is faster than `padding_idx`."""
        present = rows != 0
        sizes = present.sum(1)
        bags: torch.Tensor = self.embed(rows[present], sizes.cumsum(0) - sizes)
        return bags


def _head(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 1))
