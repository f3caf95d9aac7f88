#!/usr/bin/env python3
"""Writes the synthetic sample logs. Seeded, so it always writes the same bytes.

python sample_logs/generate.py [FOLDER]
"""

import math
import random
import sys
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

Lines = Iterator[str]
LLAMA_8B = {
    "bf16": True,
    "ffn_hidden_size": 14336,
    "group_query_attention": True,
    "hidden_size": 4096,
    "kv_channels": 128,
    "num_attention_heads": 32,
    "num_layers": 32,
    "num_query_groups": 8,
    "padded_vocab_size": 128256,
    "seq_length": 8192,
    "swiglu": True,
}


class Job:
    """A clock and a loss curve: a power law with slow wander and step noise."""

    def __init__(self, seed: int, start: str, first: float, floor: float, knee: float, noise: float) -> None:
        self.random, self.now = random.Random(seed), datetime.fromisoformat(start)
        self.first, self.floor, self.knee, self.noise, self.wander = first, floor, knee, noise, 0.0

    def loss(self, step: int) -> float:
        self.wander = 0.95 * self.wander + self.random.gauss(0, self.noise / 4)
        return (
            self.floor
            + (self.first - self.floor) / (1 + step / self.knee) ** 0.8
            + self.wander
            + self.random.gauss(0, self.noise)
        )

    def norm(self, step: int) -> float:
        return (0.25 + 3 / (1 + step / self.knee)) * self.random.lognormvariate(0, 0.1)

    def wait(self, seconds: float, jitter: float = 0.004) -> float:
        seconds *= self.random.lognormvariate(0, jitter)
        self.now += timedelta(seconds=seconds)
        return seconds

    def stamp(self) -> str:
        return f"{self.now:%Y-%m-%d %H:%M:%S}"

    def info(self, where: str, message: str) -> str:
        return f"[{self.stamp()},{self.now.microsecond // 1000:03d}] [INFO] [{where}] {message}\n"


def cosine(step: int, total: int, peak: float) -> float:
    warm_up = max(total // 20, 1)
    return peak * (
        step / warm_up if step < warm_up else 0.55 + 0.45 * math.cos(math.pi * (step - warm_up) / (total - warm_up))
    )


def frame(label: str, count: int, total: int, elapsed: float, rate: float | None, postfix: str = "") -> str:
    def clock(seconds: float) -> str:
        minutes, rest = divmod(int(seconds), 60)
        return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes:02d}:{rest:02d}"

    speed = (
        "?, ?it/s"
        if rate is None
        else f"{clock((total - count) * rate)}, " + (f"{rate:5.2f}s/it" if rate > 1 else f"{1 / rate:5.2f}it/s")
    )
    bar = ("█" * (10 * count // total)).ljust(10)
    return f"\r{label}{100 * count // total:3d}%|{bar}| {count}/{total} [{clock(elapsed)}<{speed}{postfix and ', ' + postfix}]"


def megatron_start(job: Job, gpus: int, tp: int = 1, pp: int = 1, **settings: object) -> Lines:
    yield f"{job.stamp()} job starts on {gpus} x NVIDIA H100 80GB HBM3\n"
    yield f"using world size: {gpus}, data-parallel size: {gpus // tp // pp}, tensor-model-parallel size: {tp}, pipeline-model-parallel size: {pp}\n"
    yield "------------------------ arguments ------------------------\n"
    layout = {"world_size": gpus, "tensor_model_parallel_size": tp, "pipeline_model_parallel_size": pp}
    for key, value in sorted((LLAMA_8B | layout | settings).items()):
        yield f"  {key} {'.' * (48 - len(key))} {value}\n"
    yield "-------------------- end of arguments ---------------------\n"
    for tensor in range(tp):
        for stage in range(pp):
            yield f" > number of parameters on (tensor, pipeline) model parallel rank ({tensor}, {stage}): {8030261248 // tp // pp}\n"
    job.wait(95, 0.1)


def megatron_step(
    job: Job, step: int, total: int, batch: int, seconds: float, lr: float, loss: float, norm: float
) -> str:
    return (
        f" [{job.stamp()}] iteration {step:8d}/{total:8d} | consumed samples: {step * batch:12d} |"
        f" elapsed time per iteration (ms): {seconds * 1000:.1f} | learning rate: {lr:.6E} | global batch size: {batch:5d} |"
        f" lm loss: {loss:.6E} | loss scale: 1.0 | grad norm: {norm:.3f} |"
        " number of skipped iterations:   0 | number of nan iterations:   0 |\n"
    )


def memory(rank: int, peak_gib: float) -> str:
    peak = peak_gib * 1024
    return f"[Rank {rank}] (after 1 iterations) memory (MB) | allocated: {peak * 0.6:.2f} | max allocated: {peak:.2f} | reserved: {peak * 1.04:.2f} | max reserved: {peak * 1.04:.2f}\n"


def torchrun_failure(job: Job, rank: int, host: str, code: int) -> Lines:
    yield f"W{job.now:%m%d %H:%M:%S.%f} 4121 torch/distributed/elastic/multiprocessing/api.py:897] Sending process 4190 closing signal SIGTERM\n"
    yield 'Traceback (most recent call last):\n  File "/opt/venv/lib/python3.11/site-packages/torch/distributed/launcher/api.py", line 269, in launch_agent\n'
    yield "    raise ChildFailedError(\ntorch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
    yield f"Root Cause (first observed failure):\n[0]:\n  time      : {job.now:%Y-%m-%d_%H:%M:%S}\n  host      : {host}\n"
    yield f"  rank      : {rank} (local_rank: {rank % 8})\n  exitcode  : {code} (pid: 4193)\n"


def sweep(tp: int, pp: int, mbs: int, seconds: float | None, peak_gib: float) -> Lines:
    job = Job(100 * tp + 10 * pp + mbs, f"2026-03-02 {8 + 2 * tp + pp + mbs:02d}:00:00", 12.1, 5.2, 25, 0.01)
    yield from megatron_start(job, 8, tp, pp, micro_batch_size=mbs, global_batch_size=64, train_iters=200, lr=3e-4)
    if seconds is None:
        yield '[rank3]: Traceback (most recent call last):\n[rank3]:   File "/workspace/Megatron-LM/megatron/core/transformer/mlp.py", line 101, in forward\n'
        yield "[rank3]:     hidden, bias = self.linear_fc1(hidden_states)\n"
        yield "[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.75 GiB. GPU 3 has a total capacity of 79.11 GiB of which 1.02 GiB is free.\n"
        yield from torchrun_failure(job, 3, "gpu-a01", 1)
        return
    for step in range(1, 201):
        took = job.wait(seconds * (3 if step == 1 else 1))
        yield megatron_step(job, step, 200, 64, took, cosine(step, 200, 3e-4), job.loss(step), job.norm(step))
        yield from (memory(rank, peak_gib - 3.1 * (rank // tp)) for rank in range(tp * pp) if step == 1)
    yield f"[after training is done] datetime: {job.stamp()} \n"


def pretrain() -> Lines:
    """A spike that passes, one that does not, a rewind with a lower lr, a slow node, and a GPU that breaks."""
    job, total = Job(7, "2026-03-09 09:00:00", 11.9, 2.05, 60, 0.022), 3000
    for first, last, peak in ((1, 1180, 4e-4), (1001, 2340, 3e-4)):
        yield from megatron_start(job, 64, 2, micro_batch_size=1, global_batch_size=512, train_iters=total, lr=peak)
        if first > 1:
            yield f"  successfully loaded checkpoint from /ckpt/llama3-8b [ t 1/2, p 1/1 ] at iteration {first - 1}\n"
        for step in range(first, last + 1):
            took = job.wait(9.1 * (2.5 if step == first else 1.08 if step >= 1900 else 1))
            extra = 1.9 * math.exp((620 - step) / 7) if 620 <= step < 700 else 0
            extra += 3.2 * (1 - math.exp((1119 - step) / 6)) if first == 1 and step >= 1120 else 0
            norm = job.norm(step) * (1 + 4 * extra + 9 * (616 <= step < 620))
            yield megatron_step(job, step, total, 512, took, cosine(step, total, peak), job.loss(step) + extra, norm)
            yield from (memory(rank, 61.4) for rank in range(2) if step == first)
            if step % 250 == 0:
                job.wait(50)
                loss = job.loss(step) + 0.04
                yield f" validation loss at iteration {step} | lm loss value: {loss:.6E} | lm loss PPL: {math.exp(loss):.6E} | \n"
                yield f"  successfully saved checkpoint from iteration {step:7d} to /ckpt/llama3-8b [ t 1/2, p 1/1 ]\n"
        job.wait(6)
        if first == 1:
            yield f"slurmstepd: error: *** JOB 48210 ON gpu-a01 CANCELLED AT {job.now:%Y-%m-%dT%H:%M:%S} ***\n"
            job.wait(2400)
    yield "[rank12]:[E310 ProcessGroupNCCL.cpp:1895] Process group watchdog thread terminated with exception: NCCL error: remote process exited or there was a network error\n"
    yield '[rank43]: Traceback (most recent call last):\n[rank43]:   File "/workspace/Megatron-LM/megatron/core/optimizer/clip_grads.py", line 130, in get_grad_norm_fp32\n'
    yield "[rank43]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n"
    yield from torchrun_failure(job, 43, "gpu-a06", 1)


def deepspeed_start(job: Job, gpus: int, stage: int, batch: int) -> Lines:
    yield job.info("launch.py:163:main", f"dist_world_size={gpus}")
    job.wait(40)
    yield job.info(
        "logging.py:96:log_dist", "[Rank 0] DeepSpeed info: version=0.9.5, git-hash=unknown, git-branch=unknown"
    )
    for key, value in {
        "gradient_accumulation_steps": 4,
        "train_batch_size": batch,
        "zero_optimization_stage": stage,
    }.items():
        yield job.info("config.py:957:print", f"  {key} {'.' * (29 - len(key))} {value}")


def deepspeed_pipeline() -> Lines:
    job = Job(11, "2026-03-04 14:00:00", 10.6, 3.1, 150, 0.03)
    yield from deepspeed_start(job, 8, 1, 256)
    for step in range(10, 3001, 10):
        took = job.wait(21.4) / 10
        yield job.info(
            "logging.py:96:log_dist",
            f"[Rank 0] step={step}, skipped=0, lr=[{cosine(step, 3000, 2e-4):.6g}], mom=[(0.9, 0.95)]",
        )
        yield f"steps: {step} loss: {job.loss(step):.4f} iter time (s): {took:.3f} samples/sec: {256 / took:.3f}\n"
    yield job.info("launch.py:347:main", "Process 7720 exits successfully.")


def chatglm() -> Lines:
    job, total, elapsed = Job(13, "2026-03-05 20:30:00", 4.7, 2.9, 80, 0.04), 1500, 0.0
    yield from deepspeed_start(job, 4, 2, 64)
    yield "trainable params: 1,949,696 || all params: 6,245,533,696 || trainable%: 0.0312\n"
    yield from (f"Rank: {rank} partition count [4] and sizes[(487424, False)] \n" for rank in range(4))
    yield job.info(
        "utils.py:786:see_memory_usage", "MA 11.66 GB         Max_MA 11.67 GB         CA 11.71 GB         Max_CA 12 GB "
    )
    for text in (
        "***** Running training *****",
        "  Num examples = 32,000",
        "  Num Epochs = 3",
        "  Total optimization steps = 1,500",
    ):
        yield f"[INFO|trainer.py:1786] {job.stamp()},000 >> {text}\n"
    yield frame("", 0, total, 0, None)
    for step in range(1, total + 1):
        elapsed += (took := job.wait(1.4, 0.01))
        yield (bar := frame("", step, total, elapsed, took))
        if step % 10 == 0:
            record = {
                "loss": round(job.loss(step), 4),
                "grad_norm": round(job.norm(step), 4),
                "learning_rate": 1e-4 * (1 - step / total),
                "epoch": round(step / 500, 2),
            }
            yield f"\r{' ' * len(bar)}\r{record}\n{bar}"
    yield f"\r{' ' * 50}\r{ {'train_runtime': round(elapsed, 1), 'train_loss': 3.1872, 'epoch': 3.0} }\n"
    yield job.info("launch.py:347:main", "Process 3301 exits successfully.")


def flagai() -> Lines:
    job = Job(17, "2026-03-06 10:00:00", 4.2, 1.7, 300, 0.03)
    yield from deepspeed_start(job, 2, 2, 64)
    for step in range(20, 6001, 20):
        took = job.wait(8.3) / 20
        cells = f"elapsed time per iteration (ms): {took * 1000:.1f} | learning rate {cosine(step, 8000, 1e-4):.3E} | loss {job.loss(step):.6E} | loss scale 32768.0 |"
        yield job.info("logger.py:85:log_dist", f"[Rank 0]  iteration {step:8d}/    8000 | {cells}")


def colossalai() -> Lines:
    job, length = Job(19, "2026-03-07 16:00:00", 10.9, 3.6, 70, 0.05), 150
    yield f"[{job.now:%m/%d/%y %H:%M:%S}] INFO     colossalai - colossalai - INFO: Distributed        \n{' ' * 29}environment is initialized, world size: 4          \n"
    for epoch in range(4):
        label, elapsed, rate = f"[Epoch {epoch} / Train]: ", 0.0, None
        yield frame(label, 0, length, 0, None)
        for count in range(1, length + 1):
            step, took = epoch * length + count, job.wait(0.62, 0.01)
            elapsed += took
            postfix = f"loss={job.loss(step):.3g}, lr={cosine(step, 600, 1.5e-4):.3g}, throughput={32 / took:.5g} sample_per_sec"
            yield frame(label, count - 1, length, elapsed, rate, postfix) + frame(
                label, count, length, elapsed, rate := took, postfix
            )
        yield f"\n[{job.now:%m/%d/%y %H:%M:%S}] INFO     colossalai - colossalai - INFO: [Epoch {epoch} / Test]:  \n{' ' * 29}Loss = {job.loss(step) + 0.1:.5g}\n"


def cpm() -> Lines:
    job = Job(23, "2026-03-08 08:00:00", 7.4, 2.3, 120, 0.025)
    yield "torchrun --nnodes=2 --nproc_per_node=8 pretrain_cpm9g.py --batch-size 4 --train-iters 20000 --max-length 4096\n"
    yield "====================== Initialization ======================\nrank :          0\nworld_size :    16\n\n"
    for step in range(1, 901):
        took, loss = job.wait(6.2), job.loss(step)
        yield (
            f"| Iter: {step:6d} | loss: {loss:.4f} | lr: {cosine(step, 4000, 1e-4):.4e}, scale: 1048576.0000 |"
            f" avg_time: {took:.4f}; cur_time:{took:.4f}={took - 1.25:.4f}+1.2500 | token/max: {job.random.uniform(0.96, 0.99):.4f} |"
            f" mask/max: 0.9702 | grad_norm: {job.norm(step):.4f} | mem: 58.31 |\n"
            f"| 百科: {loss - 0.2:.4f} | books: {loss + 0.15:.4f} | code: {loss * 0.55:.4f} |\n"
        )


def own_script() -> Lines:
    job = Job(29, "2026-03-03 11:00:00", 4.3, 1.4, 100, 0.04)
    for step in range(5, 2001, 5):
        yield f"step {step}/2000 | loss {job.loss(step):.4f} | lr {cosine(step, 2000, 1e-3):.2e} | step time {job.wait(0.21, 0.02):.3f}s\n"
        if step % 250 == 0:
            yield f"step {step} | val loss {job.loss(step) + 0.12:.4f}\n"


LOGS: dict[str, Callable[[], Lines]] = {
    "llama3-8b-pretrain.log": pretrain,
    "sweep/llama3-8b_tp-1_pp-1_mbs-2.log": lambda: sweep(1, 1, 2, None, 0),
    "sweep/llama3-8b_tp-1_pp-2_mbs-1.log": lambda: sweep(1, 2, 1, 8.7, 71.2),
    "sweep/llama3-8b_tp-2_pp-1_mbs-1.log": lambda: sweep(2, 1, 1, 8.9, 58.6),
    "sweep/llama3-8b_tp-2_pp-1_mbs-2.log": lambda: sweep(2, 1, 2, 8.3, 74.9),
    "sweep/llama3-8b_tp-4_pp-2_mbs-2.log": lambda: sweep(4, 2, 2, 11.6, 33.5),
    "deepspeed-gpt-pipeline.log": deepspeed_pipeline,
    "chatglm-lora.log": chatglm,
    "flagai-glm.log": flagai,
    "colossalai-gpt2.log": colossalai,
    "cpm-9g-pretrain.log": cpm,
    "own-script.log": own_script,
}

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    for name, lines in LOGS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes("".join(lines()).encode())
