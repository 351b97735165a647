import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import ALFWORLD, Corridor, generated

from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.types import Task
from agentgym_roleagent.wrappers import AgentInWorld, ParseReply, RecordEpisodes, wrap
from benchmarks.learning.steering import play, shares

HEAT = "pick_heat_then_place_in_recep"


def fail(env, action="look", **reset):
    _, info = env.reset(**reset)
    done = False
    while not done:
        _, _, terminated, truncated, info = env.step(action)
        done = terminated or truncated
    return info


@pytest.mark.parametrize("kind", ["pick_and_place_simple", "look_at_obj_in_light"])
def test_on_official_games_the_failing_type_is_drawn_until_it_is_solved(test_data, kind):
    """The type whose wording is least its own, and the rarest."""
    result = shares(test_data / "alfworld-put", kind, seed=0)
    assert min(result["first"], result["second"]) >= 2 * result["uniform"]
    assert result["tasks"] >= 100 and result["untried"] >= 20
    assert result["recovered"] < result["uniform"] + 0.06


@pytest.mark.parametrize(("learn", "low", "high"), [(True, 0.4, 1), (False, 0.08, 0.25)])
def test_resets_follow_failures_only_while_it_learns(learn, low, high):
    env = AgentInWorld(generated(max_episode_steps=12), learn=learn)
    env.reset(seed=0)
    played = play(env, 200, HEAT)
    assert low < sum(HEAT in task_id for task_id in played) / 200 < high


def test_evaluation_is_not_steered_and_leaves_the_curriculum_unchanged(tmp_path):
    env, bare = AgentInWorld(generated(max_episode_steps=3)), generated()
    fail(env, seed=0)
    env.curriculum.save(tmp_path / "before")
    with env.evaluating():
        for seed in range(5):
            assert fail(env, seed=seed)["task_id"] == bare.reset(seed=seed)[1]["task_id"]
        fail(env, options={"task_id": env.unwrapped.tasks[3].id})
    env.curriculum.save(tmp_path / "after")
    assert (tmp_path / "before").read_text() == (tmp_path / "after").read_text()
    fail(env)
    assert env.curriculum.counts["analyses"] == 2


def test_an_evaluations_seed_does_not_reach_the_training_draws():
    draws = []
    for evaluate in (False, True):
        env = AgentInWorld(generated())
        env.reset(seed=0)
        if evaluate:
            with env.evaluating():
                env.reset(seed=123)
        draws.append([env.reset()[1]["task_id"] for _ in range(5)])
    assert draws[0] == draws[1]


@pytest.mark.filterwarnings("ignore:Tasks outside the curriculum")
def test_a_given_task_is_played_and_learnt_from_if_it_is_the_curriculums():
    env = generated(max_episode_steps=3)
    tasks = env.unwrapped.tasks
    env = AgentInWorld(env, tasks=tasks[:10])
    for task in (tasks[4], tasks[20]):
        assert fail(env, options={"task_id": task.id})["task_id"] == task.id
    assert [failure.task_id for failure in env.curriculum.failures] == [tasks[4].id]


class Doors(Corridor):
    def reset(self, *, seed=None, options=None):
        self.options = options
        return super().reset(seed=seed)


def test_a_foreign_env_inside_or_outside_its_time_limit():
    limit, doors = gymnasium.wrappers.TimeLimit, ["red", "blue", "green"]
    for env in (
        AgentInWorld(limit(Doors(), 4), tasks=doors),
        limit(AgentInWorld(Doors(), tasks=doors), 4),
    ):
        fail(env, "go")
        fail(env, "wait", options={"light": 1})
        [failure] = env.get_wrapper_attr("curriculum").failures
        assert env.unwrapped.options == {"light": 1, "task_id": failure.task_id}
        assert failure.type == "loop"


def test_a_foreign_envs_tasks_are_found_by_the_descriptions_given():
    tasks = [Task(str(n), f"{'climb' if n < 4 else 'swim'} route{n}", "") for n in range(40)]
    env = AgentInWorld(gymnasium.wrappers.TimeLimit(Doors(), 1), tasks=tasks)
    fail(env, options={"task_id": 0})
    assert (env.curriculum.probabilities() > 1 / 40).nonzero()[0].tolist() == [0, 1, 2, 3]


def test_a_foreign_envs_records_can_be_learnt_from_in_a_batch():
    env = RecordEpisodes(gymnasium.wrappers.TimeLimit(Doors(), 2))
    env = AgentInWorld(env, tasks=["red", "blue"], learn=False)
    episodes = [fail(env)["recorded_episode"] for _ in range(3)]
    assert not env.curriculum.failures and len(env.curriculum.update(episodes)) == 3


def test_it_reads_commands_wherever_it_is_in_a_stack():
    def short():
        return generated(max_episode_steps=3)

    for env in (
        wrap(short(), aiw={}),
        wrap(AgentInWorld(short())),
        AgentInWorld(ParseReply(short())),
    ):
        info = fail(env, "<think>I wonder.</think>", seed=0)
        [failure] = env.get_wrapper_attr("curriculum").failures
        assert (failure.task_id, failure.type) == (info["task_id"], "action_format_error")


def test_envs_of_a_vector_share_a_curriculum():
    curriculum = Curriculum.for_env(generated())
    envs = gymnasium.make_vec(
        ALFWORLD,
        3,
        wrappers=[lambda env: AgentInWorld(env, curriculum)],
        split="generated/test",
        size="tiny",
        max_episode_steps=1,
    )
    _, info = envs.reset(seed=0)
    envs.step(("look",) * 3)
    assert [failure.task_id for failure in curriculum.failures] == list(info["task_id"])
    assert len({*info["task_id"]}) == 3


def test_gymnasiums_checker_and_spec():
    env = AgentInWorld(generated())
    check_env(env)
    assert gymnasium.make(env.spec).reset(seed=3) == env.reset(seed=3)


def test_an_env_that_ignores_the_task_is_an_error():
    class Deaf(Corridor):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=seed)[0], {"task_id": "my own"}

    with pytest.raises(ValueError, match="the env began 'my own'"):
        AgentInWorld(Deaf(), tasks=["red"]).reset()


def test_a_loop_that_never_finishes_its_episodes_is_warned():
    env = AgentInWorld(generated())
    with pytest.warns(UserWarning, match="reset before they end"):
        for _ in range(11):
            env.reset()
            env.step("look")


def test_mistakes_are_named():
    training = Curriculum.for_env(generated(split="generated/train"))
    with pytest.raises(ValueError, match="lacks 3000 of the curriculum's tasks"):
        AgentInWorld(generated(), training)
    with pytest.raises(ValueError, match="lists no tasks; pass tasks="):
        AgentInWorld(Corridor())
    with pytest.raises(ValueError, match="has an AgentInWorld already"):
        AgentInWorld(AgentInWorld(generated()))
