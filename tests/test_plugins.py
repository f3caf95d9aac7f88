"""Users' own formats and signatures: a TOML file, and a package that is really installed."""

import json
import os
import subprocess
import sys

import pytest
from support import ROOT, append, cli, column, parsed, plugin, steps, write

from parsers.registry import load_registry

FORMATS = ROOT / "examples" / "formats.toml"


def test_a_toml_format_and_signature(tmp_path):
    log = write(
        tmp_path / "a.log",
        "第1步 损失=2.5 耗时=812ms\n第2步 损失=oops 耗时=1ms\nOSError: Stale file handle\n".encode("gbk"),
    )
    done = cli("parse", log, "--formats", FORMATS)
    found = json.loads(done.stdout)
    assert (found["format"], found["steps"][0]["step_time_s"], found["cause"]["kind"]) == ("acme", 0.812, "storage")
    assert "could not be read (line 2)" in done.stderr
    assert "acme" in cli("formats", env=os.environ | {"TRAINHUB_FORMATS": str(FORMATS)}).stdout


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("loss = 2.5", "loss = 3.5", "acme in my.toml was skipped: sample 1 gives loss = 2.5, not 3.5"),
        ("第40步", "40", "sample 1 gives no values"),
        ("(?P<loss>", "(?P<loss", "`pattern`"),
        ("(?P<loss>", "(?P<line>", "cannot be called `line`"),
        ("samples =", "examples =", "unknown key `examples`"),
        ("[[format]]", "[[format]", "not valid TOML"),
        ('kind = "storage"', 'kind = "storage"\nrole = "boss"', "storage in my.toml was skipped: `role`"),
        ("remedy =", "cure =", "cure"),
    ],
)
def test_a_broken_table_is_named_and_skipped(old, new, complaint):
    (broken,) = load_registry({"my.toml": FORMATS.read_text(encoding="utf-8").replace(old, new)}).broken
    assert complaint in broken


def test_an_installed_plugin_reads_and_a_broken_one_is_named_and_skipped(tmp_path):
    site = tmp_path / "site"
    install = [
        "install",
        "-q",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        ROOT / "examples" / "plugin",
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    write(site / "bad-1.dist-info" / "METADATA", "Metadata-Version: 2.1\nName: bad\nVersion: 1\n")
    write(
        site / "bad-1.dist-info" / "entry_points.txt",
        "[trainhub.parsers]\nbad = missing_module:Format\nfaulty = faulty:Faulty\n",
    )
    write(
        site / "faulty.py",
        "import trainhub\nclass Faulty(trainhub.Format):\n    name = 'faulty'\n    @trainhub.rule('iteration')\n    def step(self, *_): 1 / 0\n",
    )
    log = write(
        tmp_path / "a.log",
        "[titan] \x1b[31mstep: 10  loss:  8.1  tps: 12,345  tflops: 300.5  mfu: N/A\nvalidate step: 10  loss: 8.5  tps: 99\n",
    )
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = cli("parse", log, write(tmp_path / "b.log", steps(1, 2)), env=environment)
    titan, megatron = map(json.loads, done.stdout.splitlines())
    assert titan["format"] == "torchtitan" and len(megatron["steps"]) == 2
    assert [(row["loss"], row["eval_loss"], row["tokens_per_s_per_gpu"]) for row in titan["steps"]] == [
        (8.1, 8.5, 12345)
    ]
    assert "The plug-in bad " in done.stderr and "faulty:Faulty fail (ZeroDivisionError)" in done.stderr
    listed = json.loads(cli("formats", "--json", env=environment).stdout)
    assert [entry["origin"] for entry in listed if entry["name"] == "torchtitan"] == ["trainhub-torchtitan"]


def ticks(first, last):
    return "".join(f"tick {step} xent: 16.0\n" for step in range(first, last + 1))


TICK = r"""@trainhub.rule("tick", r"tick (?P<step>\d+) (?P<cells>.*)", cells=trainhub.Table({"xent": "loss"}), role=trainhub.Role.STEP)"""


def test_a_plugins_handler_runs_for_every_line_of_a_long_log(tmp_path):
    source = f"""
        import trainhub
        class Plugin(trainhub.Format):
            name = "eighth"
            {TICK}
            def step(self, log, line, values):
                log.step(line, values["step"], values | {{"loss": values["loss"] / 8}})
    """
    found = parsed(write(tmp_path / "a.log", ticks(1, 5000)), env=plugin(tmp_path / "site", "eighth", source))
    assert [row["loss"] for row in found["steps"]] == [2] * 5000


def test_a_plugin_may_use_pandas(tmp_path):
    source = f"""
        import pandas, pyarrow, trainhub
        class Plugin(trainhub.Format):
            name = "framed"
            {TICK}
            def step(self, log, line, values):
                log.step(line, values["step"], {{"loss": pyarrow.table({{"a": [1, 2]}}).to_pandas().a.mean()}})
    """
    found = parsed(write(tmp_path / "a.log", ticks(1, 1)), env=plugin(tmp_path / "site", "framed", source))
    assert (found["format"], [row["loss"] for row in found["steps"]]) == ("framed", [1.5])


@pytest.mark.parametrize(
    "state",
    ["seen: set[int] = dataclasses.field(default_factory=set)", "def __post_init__(self): self.seen = set()"],
)
def test_a_plugin_may_keep_a_set(tmp_path, store, state):
    source = f"""
        import dataclasses, trainhub
        @dataclasses.dataclass
        class Plugin(trainhub.Format):
            name = "counter"
            {state}
            {TICK}
            def step(self, log, line, values):
                self.seen.add(int(values["step"]))
                log.step(line, values["step"], {{"loss": len(self.seen)}})
    """
    environment, log = plugin(tmp_path / "site", "counter", source), write(tmp_path / "a.log", ticks(1, 2))
    assert cli("ingest", log, write(tmp_path / "unrelated.log", steps(1, 3)), env=environment).stderr == ""
    append(log, ticks(3, 4))
    assert cli("ingest", log, env=environment).stderr == ""
    assert column(store.run("a"), "loss") == [1, 2, 3, 4] and store.run("unrelated").last_step == 3


def test_a_plugin_with_a_bad_pattern_is_named_and_skipped(tmp_path):
    source = """
        import trainhub
        class Plugin(trainhub.Format):
            name = "unclosed"
            @trainhub.rule("iteration", "(")
            def step(self, log, line, match): ...
    """
    done = cli("parse", write(tmp_path / "a.log", steps(1, 2)), env=plugin(tmp_path / "site", "unclosed", source))
    assert "The plug-in unclosed " in done.stderr and len(json.loads(done.stdout)["steps"]) == 2
