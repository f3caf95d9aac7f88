"""What metrics and axes are called on charts."""

TITLES = {
    "loss": "Loss",
    "eval_loss": "Validation loss",
    "lr": "Learning rate",
    "grad_norm": "Grad norm",
    "loss_scale": "Loss scale",
    "epoch": "Epoch",
    "tokens_per_s": "Throughput, tokens/s",
    "tokens_per_s_per_gpu": "Throughput, tokens/s per GPU",
    "samples_per_s": "Throughput, samples/s",
    "samples_per_s_per_gpu": "Throughput, samples/s per GPU",
    "step_time_s": "Step time, s",
    "tflops_per_gpu": "TFLOP/s per GPU",
    "consumed_samples": "Samples so far",
    "consumed_tokens": "Tokens so far",
    "global_batch_size": "Global batch size",
}
ROLE_TITLES = {
    "loss": "Loss",
    "eval_loss": "Validation loss",
    "reward": "Reward",
    "kl": "KL",
    "length": "Response length",
    "entropy": "Entropy",
    "eval_reward": "Validation reward",
    "margin": "Reward margin",
    "accuracy": "Accuracy",
    "eval_accuracy": "Validation accuracy",
}
AXIS_NAMES = {"step": "step", "tokens": "tokens", "samples": "samples", "elapsed": "hours", "wall": "time"}


def metric_title(metric: str) -> str:
    return TITLES.get(metric, metric)
