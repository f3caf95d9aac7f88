"""The metrics that say how a run is doing: reward for RL, margins for DPO, and loss for the rest."""

import re
from collections.abc import Collection
from functools import lru_cache

# Patterns for a name in lower case, with `_` between its words. The best comes first.
_ROLES = {
    "reward": (
        r"critic_rewards_mean",
        r"(train_|rollout_|env_)?(avg_|average_|mean_|raw_|total_)?rewards?(_mean|_avg)?",
        r"objective_scores|ppo_mean_scores|critic_score_mean",
    ),
    "kl": (
        r"(train_|objective_|critic_|rollout_)?(mean_)?kl(_div|_divergence|_mean)?|actor_reward_kl_penalty",
        r"(actor_|train_)?kl_loss",
    ),
    "length": (
        r"(train_|rollout_)?(avg_|mean_)?(responses?|completions?|generation)_(mean_)?len(gths?)?(_mean|_avg)?",
    ),
    "entropy": (r"(actor_|train_|objective_|policy_)?entropy(_avg|_mean)?", r"(actor_|train_)?entropy_loss"),
    "eval_reward": (r"val_core_.*(acc|reward)_mean.*", r"val_core_.*|val_test_score.*", r"(eval|val)_rewards?(_mean)?"),
    "margin": (r"(train_)?rewards?_margins?",),
    "accuracy": (r"(train_)?rewards?_accurac(y|ies)", r"(train_)?acc(uracy)?"),
    "eval_accuracy": (r"eval_rewards?_accurac(y|ies)", r"(eval|val|valid|validation)_acc(uracy)?"),
    "chosen": (r"(train_)?(rewards?_chosen|chosen_rewards?)",),
    "loss": ("loss",),
    "eval_loss": ("eval_loss",),
}
_PREFERENCE = ("loss", "margin", "accuracy", "eval_loss", "eval_accuracy")
_REINFORCEMENT = ("reward", "kl", "length", "eval_reward", "entropy", "loss", "eval_loss")
_SUPERVISED = ("loss", "eval_loss", "eval_accuracy", "accuracy")
# One thing under every trainer's name for it. An accuracy or a validation score may be of anything.
COMPARABLE_ROLES = ("reward", "kl", "length", "entropy", "margin")


@lru_cache(maxsize=16384)
def _role(metric: str) -> tuple[str, int] | None:
    """With the rank of the pattern that matched."""
    if metric in ("loss", "eval_loss"):
        return metric, -1
    words = "_".join(re.findall(r"[a-z0-9]+", metric.lower()))
    found = ((role, rank) for role, each in _ROLES.items() for rank, one in enumerate(each) if re.fullmatch(one, words))
    return next(found, None)


def leading_metrics(metrics: Collection[str]) -> dict[str, str]:
    """Of a run's metrics, each leading one by its role, the most telling first."""
    ranked = sorted((found[1], metric, found[0]) for metric in metrics if (found := _role(metric)))
    best = {role: metric for _, metric, role in reversed(ranked)}
    is_preference = "margin" in best or "chosen" in best
    roles = _PREFERENCE if is_preference else _REINFORCEMENT if "reward" in best else _SUPERVISED
    return {role: best[role] for role in roles if role in best}
