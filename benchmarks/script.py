"""The peer for `ingest`: one regular expression for a few fields, then pandas to Parquet.

script.py megatron|cpm LOG OUT.parquet
"""

import re
import sys

import pandas as pd

PATTERNS = {
    "megatron": r"iteration\s+(?P<step>\d+)/.*?samples:\s+(?P<samples>\d+) .*?\(ms\): (?P<ms>\S+) .*?rate: (?P<lr>\S+) "
    r".*?lm loss: (?P<loss>\S+) .*?norm: (?P<grad_norm>\S+)",
    "cpm": r"Iter:\s+(?P<step>\d+) \| loss: (?P<loss>\S+) \| lr: (?P<lr>\S+), scale: (?P<scale>\S+) \|"
    r".*?cur_time:(?P<seconds>[\d.]+)=.*?grad_norm: (?P<grad_norm>\S+) \|",
}

if __name__ == "__main__":
    kind, log, out = sys.argv[1:]
    pattern = re.compile(PATTERNS[kind])
    with open(log, encoding="utf-8") as lines:
        found = [list(map(float, hit.groups())) for hit in map(pattern.search, lines) if hit]
    pd.DataFrame(found, columns=list(pattern.groupindex)).to_parquet(out)
