"""`roleagent judge`."""

import collections
import dataclasses
import json
import warnings
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.display import Display
from agentgym_roleagent.editing.judge import labelling, scores
from agentgym_roleagent.editing.judge.examples import Example, read_examples, write_examples
from agentgym_roleagent.editing.judge.loading import RULES, WorldModel, load_world_model, read_card
from agentgym_roleagent.episodes import gather_episodes
from agentgym_roleagent.llm.interfaces import TINY_MODEL
from agentgym_roleagent.report.table import markdown
from agentgym_roleagent.roles.decision import DOMAINS
from agentgym_roleagent.types import UNSCORED, VERDICTS

app = typer.Typer(help="Train and test EditAct's judge.", no_args_is_help=True)

_BaseUrl = Annotated[str | None, Option(help="The server that has that model.")]
_Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
_MaxNewTokens = Annotated[int, Option(min=1, help="For each of the model's answers.")]


@app.command()
def label(
    recorded: Annotated[
        list[Path],
        Argument(
            metavar="EPISODES...", help="Files of episodes, or folders of runs or evaluations."
        ),
    ],
    out: Annotated[Path, Option(help="A new file for the examples.")],
    model: Annotated[
        str | None, Option(help="A chat model to label with. Default: the env's simulator.")
    ] = None,
    base_url: _BaseUrl = None,
    domain: Annotated[
        str | None,
        Option(help=f"For a model, and an env of your own: {', '.join(DOMAINS)}."),
    ] = None,
    data_dir: Annotated[Path | None, Option(help="For the simulator: the official games.")] = None,
    max_new_tokens: _MaxNewTokens = 2048,
    device: _Device = "auto",
) -> None:
    """Turn recorded episodes into examples for the judge and the reviser."""
    display, examples = Display(Console()), list[Example]()
    with plain_errors():
        check_choice("The domain", domain or "general", DOMAINS)
        if out.exists():
            raise FileExistsError(f"{out} exists. Choose another with --out.")
        if model == RULES or (base_url and not model):
            raise ValueError("--model must name a chat model.")
        episodes = gather_episodes(recorded)
        if model is None:
            with display.bar("Labelling", len(episodes)) as advance:
                examples += labelling.by_simulator(episodes, data_dir, advance)
        else:
            labeller = load_world_model(
                model, base_url, device=device, max_new_tokens=max_new_tokens
            )
            episodes = [each for each in episodes if each.success or each.task.kind == UNSCORED]
            if unscored := sum(not episode.success for episode in episodes):
                warnings.warn(
                    f"{unscored} episodes have no outcome, so their labels are less sure.",
                    stacklevel=1,
                )
            try:
                with display.bar("Labelling", len(episodes)) as advance:
                    for example in labelling.by_model(episodes, labeller, model, domain, advance):
                        examples.append(example)
            finally:
                # A model's labels were paid for, so they are kept whatever stopped the rest.
                if examples:
                    write_examples(out, examples)
            _warn_of_errors(labeller, "were left out")
        if not examples:
            raise ValueError(
                f"No step was labelled, in {len(episodes)} episodes that could be used."
            )
        if model is None:
            write_examples(out, examples)
    mix = collections.Counter(example.verdict for example in examples)
    display.say(
        f"{len(examples)} examples ({examples[0].labelled_by}) from "
        f"{sum(len(episode.steps) for episode in episodes)} steps are in {out}: "
        f"{', '.join(f'{mix[verdict]} {verdict}' for verdict in VERDICTS)}; "
        f"{sum(example.revision is not None for example in examples)} with a revision."
    )


@app.command()
def train(
    files: Annotated[list[Path], Argument(metavar="EXAMPLES...", help="From `judge label`.")],
    out: Annotated[Path, Option(help="A new folder for the judge.")],
    model: Annotated[str, Option(help="A Hugging Face model, or tiny for a new one.")] = "tiny",
    steps: Annotated[int, Option(min=1, help="Batches of examples.")] = 3000,
    episodes: Annotated[
        list[Path] | None, Option(help="Raw episodes, to mix in during a first stage.")
    ] = None,
    mid_steps: Annotated[
        int | None, Option(min=1, help="That stage's batches. Default: a quarter of --steps.")
    ] = None,
    batch_size: Annotated[int, Option(min=1)] = 32,
    microbatch_size: Annotated[int, Option(min=1, help="Lower it to save memory.")] = 8,
    learning_rate: Annotated[float | None, Option(help="Default: 1e-5; 1e-3 for tiny.")] = None,
    compact: Annotated[
        bool | None, Option(help="Short prompts with no instructions. Default: for tiny.")
    ] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    device: _Device = "auto",
) -> None:
    """Fine-tune one model to judge and to revise."""
    from agentgym_roleagent.settings.training import JudgeTraining

    display = Display(Console())
    with plain_errors():
        if mid_steps and not episodes:
            raise ValueError("--mid-steps needs --episodes.")
        if learning_rate is not None and not learning_rate > 0:
            raise ValueError(f"--learning-rate must be above 0; got {learning_rate}.")
        read = [example for path in files for example in read_examples(path)]
        examples = [example for example in read if isinstance(example, Example)]
        if len(examples) < len(read):
            raise ValueError("AEWM's benchmark is held-out data, and is not trained on.")
        from agentgym_roleagent.trainers.supervised.judge import train_judge

        model, card = read_card(model)
        tiny = model == TINY_MODEL
        settings = JudgeTraining(
            model=model,
            compact=(tiny or card.compact) if compact is None else compact,
            steps=steps,
            mid_steps=(mid_steps or max(steps // 4, 1)) if episodes else 0,
            batch_size=batch_size,
            microbatch_size=microbatch_size,
            learning_rate=learning_rate or (1e-3 if tiny else 1e-5),
            seed=seed,
            device=device,
        )
        train_judge(
            examples, gather_episodes(episodes or []), settings, out, display, card.task_ids
        )
    display.say(f"The judge is in {out}.")


@app.command("eval")
def evaluate(
    files: Annotated[
        list[Path], Argument(metavar="EXAMPLES...", help="From `judge label`, or AEWM's benchmark.")
    ],
    judge: Annotated[str, Option(help="rules, a trained judge's folder, or a model.")] = RULES,
    base_url: _BaseUrl = None,
    max_new_tokens: _MaxNewTokens = 512,
    temperature: Annotated[float, Option(min=0)] = 0,
    timeout: Annotated[float, Option(help="Seconds to wait for a server's reply.")] = 120,
    device: _Device = "auto",
    as_json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
) -> None:
    """Give a judge's accuracy, macro-F1 and confusion matrix, beside its baselines."""
    with plain_errors():
        examples = [example for path in files for example in read_examples(path)]
        model = load_world_model(
            judge,
            base_url,
            device=device,
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            timeout=timeout,
        )
        model.warn_if_trained_on(each.task_id for each in examples if isinstance(each, Example))
        with Display(Console(stderr=True)).bar("Judging", len(examples)) as advance:
            table = scores.compare(examples, scores.ask(model, examples, advance))
        _warn_of_errors(model, "count as unreadable")
    if as_json:
        return typer.echo(
            json.dumps({key: dataclasses.asdict(each) for key, each in table.items()})
        )
    rows = [
        [name, str(each.examples), f"{each.accuracy:.3f}", f"{each.macro_f1:.3f}"]
        for name, each in table.items()
    ]
    matrix = [[truth, *map(str, row.values())] for truth, row in table["judge"].confusion.items()]
    typer.echo(markdown(["", "Examples", "Accuracy", "Macro-F1"], rows) + "\n")
    typer.echo(markdown(["Label, answer", *VERDICTS, scores.UNREADABLE], matrix))


def _warn_of_errors(model: WorldModel, consequence: str) -> None:
    if model.errors:
        warnings.warn(
            f"{len(model.errors)} requests met a server error, and {consequence}. The first: "
            f"{model.errors[0]}",
            stacklevel=1,
        )
