"""Labels ALFWorld episodes by replaying them in the simulator."""

from collections.abc import Iterator
from typing import Any

from agentgym_roleagent.editing.judge.examples import Example
from agentgym_roleagent.editing.replies import proposal_of
from agentgym_roleagent.roles.decision import Decision
from agentgym_roleagent.roles.situation import first_situation, next_situation
from agentgym_roleagent.types import Episode, Response


def label_by_simulator(episode: Episode, env: Any) -> Iterator[Example]:
    """Each step's proposal, whether or not it was executed.

    A noisy one gets a revision if the simulator finds progress in one: first the revision that
    was executed, if any, and then the move of an expert who has seen only what the agent saw.
    """
    # In a mix, an id begins with its env's name and a colon.
    observation, info = env.reset(options={"task_id": episode.task.id.rpartition(":")[2]})
    labeller = env.labeller()
    try:
        expert = env.expert()
    except ValueError:
        expert = None  # It cannot read this task's wording.
    situation = first_situation(observation, info)
    for number, step in enumerate(episode.steps, start=1):
        # The proxy records the whole message that an agent made of an observation.
        if observation not in step.observation:
            raise ValueError(
                f"An episode of {episode.task.id} does not replay: before step {number} it saw "
                f"{step.observation!r:.80}, and this env gives {observation!r:.80}."
            )
        proposal, command = proposal_of(step), step.response.command
        verdict = labeller.verdict(proposal.command)
        offers = [Response(step.response.reasoning, command)] if step.edited else []
        offers += [expert(observation, info)] if expert else []
        good = (offer for offer in offers if labeller.verdict(offer.command) != "noisy")
        revision = next(good, None) if verdict == "noisy" else None
        decision = Decision(situation, proposal, env.domain)
        yield Example(episode.task.id, decision, verdict, revision, "simulator")

        labeller.step(command)
        observation, _, _, _, info = env.step(command)
        situation = next_situation(situation, command, observation, info)
