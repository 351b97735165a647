"""What benchmarks/speed/iteration.py compares with: a plain transformers loop, and TRL."""

import math
import random
import tempfile
import time

import torch
import transformers

from agentgym_roleagent.llm.local.model import placement, pretrained
from agentgym_roleagent.trainers.learning import losses
from agentgym_roleagent.trainers.learning.allocator import keep_freed_memory
from benchmarks.measuring import Phases, peak_memory

ROWS_IN_A_CPU_PASS = 8
# About as many as fit an 80 GB card, for a model of 1.5B.
TOKENS_IN_A_GPU_PASS = 8192


def _load(config):
    module, tokenizer = pretrained.load_pretrained(config.model.name)
    torch.backends.cuda.enable_cudnn_sdp(False)  # As in the trainer.
    device = placement.find_device(config.model.device)
    if device.type == "cpu":
        keep_freed_memory()  # Likewise.
    return module.to(device).eval(), tokenizer, device


def _padded(rows, device):
    width = max(map(len, rows))
    ids = torch.tensor([(0,) * (width - len(row)) + row for row in rows], device=device)
    mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
    return {"input_ids": ids, "attention_mask": torch.tensor(mask, device=device)}


def _passes(rows, device):
    passes = [[]]
    for row in sorted(rows, key=lambda row: len(row.prompt_ids + row.token_ids)):
        most = TOKENS_IN_A_GPU_PASS // len(row.prompt_ids + row.token_ids)
        if len(passes[-1]) >= (ROWS_IN_A_CPU_PASS if device.type == "cpu" else max(most, 1)):
            passes.append([])
        passes[-1].append(row)
    return passes


def plain(config, turns, samples):
    """`generate` for each turn of the live episodes; then old, reference and training passes.

    It gets fused attention and AdamW, the same precision, and batches sorted by length.
    `turns` has the trainer's completions, whose prompts and lengths it takes.
    """
    (module, _, device), (reference, _, _) = _load(config), _load(config)
    update, phases = config.update, Phases()
    optimizer = torch.optim.AdamW(module.parameters(), lr=update.learning_rate, fused=True)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")

    def generate(prompts, tokens):
        settings = {"do_sample": True, "top_k": 0, "top_p": 1.0, "temperature": 1.0}
        with autocast:
            lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens, "pad_token_id": 0}
            module.generate(**_padded(prompts, device), **settings, **lengths)

    def score(model, rows):
        length = max(len(row.token_ids) for row in rows)
        batch = _padded([row.prompt_ids + row.token_ids for row in rows], device)
        positions = (batch["attention_mask"].cumsum(-1) - 1).clamp(min=0)
        with autocast:
            # Logits for a whole conversation at each step would be too easy to beat.
            keep = {"logits_to_keep": length + 1} if config.prompt.conversation else {}
            logits = model(**batch, position_ids=positions, use_cache=False, **keep).logits
        distributions = logits[:, -length - 1 : -1].float().log_softmax(-1)
        return distributions, distributions.gather(2, batch["input_ids"][:, -length:, None])[..., 0]

    shuffled = random.Random(0).sample(samples, len(samples))
    count = math.ceil(len(samples) / update.minibatch_size)
    minibatches = [_passes(shuffled[start::count], device) for start in range(count)]

    generate([(1, 2, 3)], 2)
    score(module, samples[:1])[1].sum().backward()
    optimizer.zero_grad()
    with peak_memory() as memory:
        with phases("sampling"):
            for turn in turns:
                longest = max(len(each.token_ids) for each in turn)
                generate([each.prompt_ids for each in turn], longest)
        with phases("log_probs"), torch.no_grad():
            known = [
                [[score(m, b)[1] for m in (module, reference)] for b in mb] for mb in minibatches
            ]
        with phases("update"):
            for minibatch, pairs in zip(minibatches, known, strict=True):
                tokens = sum(len(row.token_ids) for rows in minibatch for row in rows)
                for rows, (old, of_reference) in zip(minibatch, pairs, strict=True):
                    distributions, logprobs = score(module, rows)
                    advantages = logprobs.new_tensor([[row.advantage] for row in rows])
                    loss = losses.clipped_policy_loss(logprobs - old, advantages, 0.2, 0.2, 3.0)
                    loss = loss + update.kl_weight * losses.kl_k3(logprobs, of_reference)
                    entropy = -(distributions.exp() * distributions).sum(-1)
                    replies = _padded([row.token_ids for row in rows], device)["attention_mask"]
                    ((loss - update.entropy_weight * entropy) * replies / tokens).sum().backward()
                torch.nn.utils.clip_grad_norm_(module.parameters(), update.max_grad_norm)
                optimizer.step()
                optimizer.zero_grad()
    return {"seconds": phases.seconds, **memory}


def trl(config, prompts: list[str], group_size: int):
    """One step of `GRPOTrainer`: the mean over tokens, with the KL term and no checkpointing."""
    import datasets
    import trl

    module, tokenizer, device = _load(config)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    length, times, tokens = config.rollout.max_new_tokens, [], []

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            if device.type == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter())

        on_step_end = on_step_begin

    def alternating(completion_ids, **_):
        tokens.extend(map(len, completion_ids))
        return [float(number % 2) for number in range(len(completion_ids))]

    module.generate(**_padded([(1, 2, 3)], device), max_new_tokens=2, pad_token_id=0)
    with tempfile.TemporaryDirectory() as scratch, peak_memory() as memory:
        arguments = trl.GRPOConfig(
            scratch,
            max_steps=1,
            num_generations=group_size,
            per_device_train_batch_size=group_size,
            gradient_accumulation_steps=len(prompts),
            max_completion_length=length,
            generation_kwargs={"min_new_tokens": length},
            beta=config.update.kl_weight,
            loss_type="dapo",
            learning_rate=config.update.learning_rate,
            optim="adamw_torch_fused",
            gradient_checkpointing=False,
            use_cpu=device.type == "cpu",
            bf16=device.type == "cuda",
            report_to=[],
            save_strategy="no",
            disable_tqdm=True,
            logging_strategy="no",
        )
        rows = [{"prompt": [{"role": "user", "content": prompt}]} for prompt in prompts]
        trainer = trl.GRPOTrainer(
            module,
            alternating,
            arguments,
            datasets.Dataset.from_list(rows),
            processing_class=tokenizer,
            callbacks=[Clock()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return {"seconds": {"step": times[1] - times[0]}, "reply_tokens": sum(tokens), **memory}
