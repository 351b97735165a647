"""Fine-tunes one model to judge and to revise, by the learner's cross-entropy loss."""

import functools
import itertools
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from agentgym_roleagent._storage import holds_anything, locked
from agentgym_roleagent._support import derive_seed, shuffled_for_ever
from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.display import Display
from agentgym_roleagent.editing.judge.examples import Example
from agentgym_roleagent.editing.judge.loading import Card
from agentgym_roleagent.llm.local.model import placement, pretrained
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler
from agentgym_roleagent.llm.local.scoring.scorer import Scorer
from agentgym_roleagent.roles.analyst import episode_trace
from agentgym_roleagent.roles.judge import judge_prompt, write_verdict
from agentgym_roleagent.roles.reviser import reviser_prompt, write_revision
from agentgym_roleagent.runs.checkpoints import replace_folder
from agentgym_roleagent.settings.training import JudgeTraining, UpdateConfig
from agentgym_roleagent.trainers.learning.learner import Learner
from agentgym_roleagent.types import Episode, TrainingSample

_EPISODE_CHARACTERS = 4000
_REPORTS = 10


def train_judge(
    examples: Sequence[Example],
    episodes: Sequence[Episode],
    settings: JudgeTraining,
    out: Path,
    display: Display,
    earlier_task_ids: Sequence[str] = (),
) -> None:
    """A first stage of `mid_steps` draws half of each batch from the raw `episodes`."""
    if holds_anything(out):
        raise FileExistsError(f"{out} is not an empty folder. Choose another with --out.")
    roles = list(_role_texts(examples, settings.compact))
    raw = [(each.task.description, episode_trace(each, _EPISODE_CHARACTERS)) for each in episodes]
    texts = itertools.chain.from_iterable(roles + raw)
    module, tokenizer = pretrained.load_to_train(settings.model, texts, seed=settings.seed)
    model = placement.place(module, settings.device, "auto")
    sampler = TransformersSampler(model, tokenizer)
    streams = [
        shuffled_for_ever(_samples(pairs, sampler, display), derive_seed(settings.seed, "judge"))
        for pairs in ([roles, raw] if settings.mid_steps else [roles])
    ]
    mixed = itertools.chain.from_iterable(zip(*streams, strict=True))
    update = UpdateConfig(
        learning_rate=settings.learning_rate,
        decay=1 / 3,  # So that the last batches do not decide.
        minibatch_size=settings.batch_size,
        microbatch_size=min(settings.microbatch_size, settings.batch_size),
    )
    learner, total = Learner(Scorer(model), update), settings.mid_steps + settings.steps

    task_ids = {each.task_id for each in examples} | {each.task.id for each in episodes}
    task_ids.update(earlier_task_ids)
    labellers = sorted({each.labelled_by for each in examples})
    facts = {**settings.stored(), "examples": len(examples), "labelled_by": labellers}
    with locked(out), display.bar("Training the judge", total) as advance:
        losses = []
        for step in range(1, total + 1):
            learner.optimizer.set_rate(step, total)
            stream = mixed if step <= settings.mid_steps else streams[0]
            result = learner.update(list(itertools.islice(stream, settings.batch_size)), step)
            losses.append(result["imitation_loss"])
            advance()
            if step == total or step % max(total // _REPORTS, 1) == 0:
                model.check_weights()
                replace_folder(
                    out / "model",
                    functools.partial(placement.save, module, tokenizer, sampler.stops),
                )
                Card(settings.compact, tuple(sorted(task_ids)), {**facts, "done": step}).save(out)
                display.say(f"step {step}/{total}  loss {statistics.fmean(losses):.3f}")
                losses = []


def _role_texts(examples: Sequence[Example], compact: bool) -> Iterator[tuple[str, str]]:
    for example in examples:
        yield judge_prompt(example.decision, compact), write_verdict(example.verdict, compact)
        if example.revision is not None:
            yield (
                reviser_prompt(example.decision, compact),
                write_revision(example.revision, compact),
            )


def _samples(
    texts: Sequence[tuple[str, str]], sampler: TransformersSampler, display: Display
) -> list[TrainingSample]:
    samples = []
    for prompt, reply in texts:
        prompt_ids = sampler.template.encode_prompt(Conversation.of_user(prompt))
        ids = sampler.template.encode_reply(reply)
        if sampler.fits(len(prompt_ids), len(ids)):
            # Each sample weighs the same, or revisions would drown the one-word verdicts.
            samples.append(TrainingSample(prompt_ids, ids, "ce", 1 / len(ids)))
    if not samples:
        raise ValueError(f"None of {len(texts)} texts to train on fits the model's context.")
    if len(samples) < len(texts):
        display.say(f"Left out {len(texts) - len(samples)} texts that are too long for the model.")
    return samples
