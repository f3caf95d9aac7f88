"""Users' own formats and signatures: a TOML file, and a package that is really installed."""

import json
import os
import subprocess
import sys

import pytest
from support import ROOT, cli, steps, write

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
    assert "trainhub-torchtitan" in cli("formats", env=environment).stdout
