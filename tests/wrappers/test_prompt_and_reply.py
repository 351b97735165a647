from helpers import Corridor, generated

from agentgym_roleagent.wrappers import ParseReply, Prompt, wrap


def test_a_reply_with_no_action_goes_inward_empty_and_is_invalid():
    env = ParseReply(Corridor())
    env.reset()
    infos = [env.step(reply)[4] for reply in ("<think>Now I will go", "<action>go</action>")]
    assert env.unwrapped.received == ["", "go"]
    assert [(info["valid"], info["response"].format_ok) for info in infos] == [
        (False, False),
        (True, True),
    ]


def test_a_well_formed_reply_that_the_env_rejects_is_invalid():
    env = ParseReply(generated())
    env.reset(seed=0)
    info = env.step("<action>dance</action>")[4]
    assert info["response"].format_ok and not info["valid"]


def test_an_admissible_command_is_taken_even_if_it_reads_as_prose():
    class Talkative(Corridor):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"admissible_actions": ["Hello, who is there?"]}

    env = ParseReply(Talkative())
    env.reset()
    for _ in range(2):
        env.step("Hello, who is there?")
    assert env.unwrapped.received == ["Hello, who is there?", ""]


def test_the_prompt_holds_the_task_recent_turns_and_admissible_actions():
    env = wrap(generated(), history=2)
    env.reset(seed=0)
    for command in ("dance", "inventory", "sing"):
        prompt, _, _, _, info = env.step(f"<think>secret</think><action>{command}</action>")
    assert info["raw_observation"] == "Nothing happens."
    assert (
        f"Task: {info['task']}\nSteps taken so far: 3\n"
        "Observation 2: Nothing happens.\nAction 2: inventory\n"
        "Observation 3: You are not carrying anything.\nAction 3: sing\n"
        "Current observation: Nothing happens."
    ) in prompt
    assert "\n".join(info["admissible_actions"]) in prompt
    assert "dance" not in prompt and "secret" not in prompt
    assert "sing" not in env.reset(seed=0)[0].split()


def test_no_history():
    env = Prompt(Corridor(), "compact", history=0)
    env.reset()
    assert env.step("go")[0] == "café 0 | café 1"


def test_the_prompt_asks_for_predictions_only_where_they_are_read():
    assert "<predict>" not in wrap(Corridor()).reset()[0]
    assert "next 2 observations" in wrap(Corridor(), wia={"horizon": 2}).reset()[0]


def test_your_own_prompt():
    env = Prompt(Corridor(), lambda situation: repr(situation.turns))
    env.reset()
    assert env.step("{go}")[0] == "(('café 0', '{go}'),)"
