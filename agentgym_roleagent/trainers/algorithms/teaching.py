"""What a judge's revisions teach. docs/methods.md says why."""

from collections.abc import Iterator, Sequence

from agentgym_roleagent.types import Episode, Revision


def objective(groups: Sequence[Sequence[Episode]]) -> Iterator[Revision]:
    for place, group in enumerate(groups):
        for member, episode in enumerate(group):
            for number, step in enumerate(episode.steps):
                if step.edited and step.valid:
                    yield Revision("", step.action, group=place, episode=member, step=number)
