"""Each signature on a line as programs print it, and the rules that choose among them."""

import pytest
from support import cause_of, step_line, steps

from hub.analysis.summary import summarise
from parsers.failures.signatures import built_in_signatures

TRACEBACK = 'Traceback (most recent call last):\n  File "/env/{}/a.py", line 1, in f\n    g()\n'
CRASH = TRACEBACK.format("torch")
# A line, and the kind of the signature that must find it.
LINES = {
    CRASH + "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB": "cuda_oom",
    "NCCL WARN Cuda failure 2 'out of memory'": "cuda_oom",
    CRASH + "MemoryError": "host_oom",
    "run.sh: line 12: 4411 Killed                  python train.py": "sigkill",
    "worker ['python'] exits with return code = -7": "native_crash",
    CRASH + "torch.distributed.DistBackendError: NCCL communicator was aborted on rank 2.": "exception",
    CRASH + "BrokenPipeError: [Errno 32] Broken pipe": "exception",
    TRACEBACK.format("accelerate/commands") + "subprocess.CalledProcessError: Command '['python']' died": "launcher",
    CRASH + "RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB": "cuda_oom",
    "slurmstepd: error: Detected 2 oom-kill event(s) in StepId=1.0": "host_oom",
    "srun: error: gpu-1: task 0: Out Of Memory": "host_oom",
    CRASH + "RuntimeError: CUDA error: uncorrectable ECC error encountered": "gpu_hardware",
    "NVRM: Xid (PCI:0000:3b:00): 79, pid=1, GPU has fallen off the bus.": "gpu_hardware",
    "[E ProcessGroupNCCL.cpp:1] Process group watchdog thread terminated with exception: CUDA error: unspecified launch failure": "illegal_access",
    "Indexing.cu:1289: block: [1,0,0] Assertion `srcIndex < srcSelectDimSize` failed.": "device_assert",
    "slurmstepd: error: *** JOB 1 ON a CANCELLED AT 2025-03-01T10:01:00 DUE TO TIME LIMIT ***": "time_limit",
    "slurmstepd: error: *** JOB 1 ON a CANCELLED AT 2025-03-01T10:01:00 DUE TO PREEMPTION ***": "preempted",
    "srun: error: Node failure on gpu-9": "node_failure",
    CRASH + "AssertionError: Rank 3: found NaN in local forward loss calculation. Device: 3": "nan",
    CRASH + "Exception: Current loss scale already at minimum - cannot decrease scale anymore.": "loss_scale_minimum",
    CRASH + "RuntimeError: DataLoader worker (pid 9) is killed by signal: Bus error.": "dataloader_worker",
    CRASH + "RuntimeError: DataLoader worker (pid 9) is killed by signal: Killed.": "dataloader_worker",
    CRASH + "OSError: [Errno 28] No space left on device": "disk_full",
    CRASH
    + "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central directory": "bad_checkpoint",
    CRASH
    + "RuntimeError: The server socket has failed to listen on [::]:29500 (errno: 98 - Address already in use).": "port_in_use",
    CRASH + "AssertionError: Check batch related parameters. train_batch_size is not equal to": "batch_size",
    CRASH + "ValueError: Expected a string path to an existing deepspeed config, or a dictionary": "config_path",
    TRACEBACK.format("deepspeed") + "binascii.Error: Invalid base64-encoded string": "config_path",
    CRASH + "Exception: Installed CUDA version 11.2 does not match, unable to compile cuda/cpp extensions": "op_build",
    CRASH + "RuntimeError: EJ0001: Failed to initialize the HCCP process.": "hccl_init",
    "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)": "collective_timeout",
    "EI0002: The wait execution of the Notify register times out.": "hccl_timeout",
    "a:1:2 [0] NCCL WARN NET/IB : Got completion from peer 10.0.0.2<1> with error 12, vendor err 129": "network",
    "failed (exitcode: -9) local_rank: 0 (pid: 1) of binary: python": "sigkill",
    "['python', 'a.py'] exits with return code = -11": "native_crash",
    "WARNING:torch.distributed.elastic.agent.server.api:Received 1 death signal, shutting down workers": "signal",
    CRASH + "KeyboardInterrupt": "signal",
    "Received Signals.SIGTERM death signal, shutting down workers": "signal",
    "ncclRemoteError: A call failed possibly due to a network error": "peer_lost",
    "[W TCPStore.cpp:1] [c10d] recvValue failed on SocketImpl(fd=1)": "peer_lost",
    "[Rank 2] Some NCCL operations have failed or timed out.": "teardown",
    "failed (exitcode: -6) local_rank: 0 (pid: 1) of binary: python": "teardown",
    CRASH + "RuntimeError: DataLoader worker (pid(s) 9) exited unexpectedly": "dataloader_worker",
    CRASH + "RuntimeError: [enforce fail at inline_container.cc:626] . unexpected pos 1 vs 2": "disk_full",
    "AttributeError: 'DeepSpeedCPUAdam' object has no attribute 'ds_opt_adam'": "op_build",
    "[launch.py:1:sigkill_handler] Killing subprocess 7": "launcher",
}


@pytest.fixture
def cause(parse):
    return lambda text: cause_of(parse(steps(1, 3) + text + "\n"))


def signatures_of(text):
    return [
        known
        for known in built_in_signatures()
        if known.kind == LINES[text] and known.find(text.splitlines()[-1], text)
    ]


@pytest.mark.parametrize("text", LINES, ids=LINES.values())
def test_signature(cause, text):
    (signature,) = signatures_of(text)
    found = cause(text)
    assert (found.kind, found.remedy) == ("unknown" if signature.role == "echo" else signature.kind, signature.remedy)
    assert (found.line, found.step) == (4 + text.count("\n"), 3)


def test_every_signature_has_a_line():
    tested = {signature for text in LINES for signature in signatures_of(text)}
    assert [signature.kind for signature in built_in_signatures() if signature not in tested] == ["no_checkpoint"]


def test_starting_from_random_is_a_fault_only_on_a_resume(parse):
    start = "using world size: 8\n    will not load any checkpoints and will start from random\n" + steps(1, 2)
    assert summarise(parse(start)).advice == []
    assert (
        "--load" in summarise(parse(start + "  successfully saved checkpoint at iteration 2 to /c\n" + start)).advice[0]
    )


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        (
            "ncclRemoteError: a\n" + CRASH + "KeyError: 'x'\nfailed (exitcode: -9) local_rank: 0",
            "exception",
            "KeyError: 'x'",
        ),
        (
            CRASH + "my.pkg.BadShard: 17\n" + CRASH + "RuntimeError: CUDA out of memory.",
            "cuda_oom",
            "RuntimeError: CUDA out of memory.",
        ),
        (
            CRASH + "KeyError: 1\n\nDuring handling of the above exception, another\n" + CRASH + "my.pkg.BadShard: 17",
            "exception",
            "my.pkg.BadShard: 17",
        ),
        (CRASH + "KeyboardInterrupt\n" + CRASH + "NameError: kill_cmd", "signal", "KeyboardInterrupt"),
        (CRASH + "KeyboardInterruptx = torch.rand(3)", "signal", "KeyboardInterrupt"),
        (CRASH + "EOFError\nexitcode: -9", "sigkill", "exitcode: -9"),
        (
            "exitcode: -9\n"
            + CRASH
            + "subprocess.CalledProcessError: Command '['torchrun']' returned non-zero exit status 1.",
            "sigkill",
            "exitcode: -9",
        ),
        (
            CRASH + "KeyError: 1\nProcess 5 exits successfully.\nKilling subprocess 6",
            "exception",
            "KeyError: 1",
        ),
        ("Exception ignored in: <Finalize>\n" + steps(4, 12) + CRASH + "KeyError: 1", "exception", "KeyError: 1"),
        ("I get CUDA out of memory, what now?\n" + CRASH + "KeyError: 1", "exception", "KeyError: 1"),
        (
            "╭── Traceback (most recent call last) ──╮\n" + "│ except StopIteration: │\n" * 50 + "╰──╯\nKeyError: 1",
            "exception",
            "KeyError: 1",
        ),
        (CRASH + "binascii.Error: Incorrect padding", "exception", "binascii.Error: Incorrect padding"),
        (
            r"""['Traceback (most recent call last):\n', '  File "a.py", line 1\n    next(it)\n', 'StopIteration\n']"""
            + "\nDone.",
            "exception",
            "StopIteration",
        ),
        (CRASH + "ValueError: late\n" + step_line(4) + "Killing subprocess 7", "exception", "ValueError: late"),
    ],
)
def test_the_cause_is_chosen_by_role_and_then_by_order(cause, text, kind, message):
    assert (cause(text).kind, cause(text).message) == (kind, message)


@pytest.mark.parametrize(
    "text",
    [
        CRASH + "RuntimeError: CUDA out of memory.\n" + steps(4, 5),
        "Exception ignored in: <function f>\n" + CRASH + "AttributeError: gone",
        "Exception ignored in: <f>\n" * 2 + (CRASH + "BrokenPipeError: gone\n") * 2,
        "Exception ignored in: <f>\n"
        + CRASH
        + "KeyError: 1\nDuring handling of the above exception\n"
        + CRASH
        + "OSError: 2",
        CRASH + "OSError: [Errno 16] Device or resource busy: '.nfs0012'",
        CRASH + "KeyError: 1\nProcess 5 exits successfully.",
        "[after training is done] datetime: 2025-03-01 10:20:00\n*** STEP 1.1 ON n1 CANCELLED AT 2025 ***",
        "Sample: How do I fix a Segmentation fault in C?",
        step_line(4).replace("lm loss", "accuracy"),  # a negative loss vanishes too
        "NVRM: Xid (PCI:0000:3b:00): 63, Row Remapper: New row marked for remapping",
        "[W socket.cpp:1] The server socket has failed to listen on [::]:29400 (errno: 98 - Address already in use).",
        "WARNING:urllib3:Retrying (Retry(total=2)) after ConnectionResetError(104, 'Connection reset by peer')",
        "Error.  nthreads cannot be larger than NUMEXPR_MAX_THREADS",
        step_line(4, float("nan")) + steps(5, 5),
    ],
)
def test_what_a_job_lives_through_is_no_cause(cause, text):
    assert cause(text) is None


def test_a_script_that_does_not_compile(parse):
    run = parse('  File "a.py", line 3\n    def f(\nSyntaxError: never closed\nKilling subprocess 4\n')
    assert cause_of(run).message == "SyntaxError: never closed"


@pytest.mark.parametrize(
    "line",
    [
        step_line(4, norm=float("nan")).replace("lm loss", "load_balancing_loss"),
        step_line(4).replace("lm loss", "accuracy").replace("iterations:   0", "iterations:   1"),
    ],
)
def test_a_nan_that_megatron_leaves_out(cause, line):
    assert cause(line).kind == "nan"


def test_slurm_names_the_host_that_ran_out_of_memory(cause):
    report = "Root Cause (first observed failure):\n  host      : n1\n  rank      : 2\n"
    found = cause(report + "Detected 1 oom_kill event\nsrun: error: n3: task 2: Out Of Memory")
    assert (found.host, found.rank) == ("n3", None)


def test_a_timeout_names_the_silent_rank_as_a_suspect_only(cause):
    lines = "".join(f"[rank{rank}]: Watchdog caught collective operation timeout\n" for rank in (0, 1, 3))
    found = cause("  world_size ........ 4\n" + lines)
    assert found.rank is None and found.remedy.endswith("rank 2.")


def test_a_failed_node_is_named_and_not_the_one_that_reports_it(cause):
    assert (
        cause("srun: error: Node failure on gpu-9\n*** JOB 1 ON gpu-1 CANCELLED AT 2025 DUE TO NODE FAILURE").host
        == "gpu-9"
    )
