"""What `plot` draws, in the terminal and in files."""

import math
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support import SAMPLES, header, read, step_line, steps, write

from hub.analysis.chart import chart
from hub.errors import HubError
from hub.words import chart as words
from hub.words.axes import run_axis, value_axis
from trainhub.cli.plot import plot
from trainhub.cli.terminal.plot import chart_lines, small_plot

GAP = steps(1, 15) + steps(16, 25, loss=math.nan) + steps(26, 40)


def named(run, name, **facts):
    return replace(run, manifest=replace(run.manifest, name=name), facts=facts)


def test_ticks_are_round_and_differ():
    def labels(axis):
        return " ".join(axis.ticks.values())

    assert labels(run_axis("tokens", (4e6, 1.3e9), 7)) == "0 0.2B 0.4B 0.6B 0.8B 1B 1.2B"
    assert labels(run_axis("step", (100_001, 100_003), 7)) == "100.001k 100.002k 100.003k"
    assert labels(run_axis("wall", (0, 7.2e6), 7)) == "00:00 01:00 02:00"
    assert run_axis("elapsed", (0, 36000), 7).title == "Elapsed time, h"
    assert labels(value_axis((3e-4, 3e-4), 5, log=False)) == "2e-4 3e-4 4e-4"
    assert labels(value_axis((0.5, 30), 7, log=True)) == "0.5 1 2 5 10 20"


def test_only_whole_words_are_stripped_from_names():
    assert words.without_common_prefix(["a/8b_tp-1", "a/8b_tp-2"]) == ["tp-1", "tp-2"]
    assert words.without_common_prefix(["lr_1e-4", "lr_1e-5"]) == ["lr_1e-4", "lr_1e-5"]
    assert words.without_common_prefix(["a/base", "a/base-long"]) == ["base", "base-long"]


def test_nan_stays_a_gap_and_a_spike_survives(parse):
    (line,) = chart([parse(GAP)], smoothing=0.9).lines
    assert line.non_finite.tolist() == line.x[np.isnan(line.y)].tolist() == list(range(16, 26))
    (hidden,) = chart([parse(steps(1, 3) + steps(4, 6, loss=0, norm=math.nan), "hidden.log")]).lines
    assert hidden.non_finite.tolist() == [4, 5, 6]
    (long,) = chart([parse(steps(1, 4500) + step_line(4501, 50) + steps(4502, 5000), "long.log")]).lines
    assert len(long.x) <= 4000 and long.x[long.y.argmax()] == 4501


def test_what_is_not_drawn_or_not_printed_is_said(parse):
    full, bare = parse(header() + steps(1, 9) + step_line(10, -1)), parse(steps(1, 9), "bare.log")
    drawn = chart([full, bare], ["loss", "tokens_per_s"], axis="tokens", log=True)
    assert list(map(words.panel_title, drawn.panels)) == [
        "Loss (log scale)",
        "Throughput, tokens/s (derived, log scale)",
    ]
    assert words.x_axis(drawn, 5).title == "Tokens (derived)"
    no_axis, not_positive, no_metric = words.chart_notes(drawn)
    assert "no token count" in no_axis and no_axis.endswith(": bare.") and "1 value of loss in train" in not_positive
    assert no_metric == "Not drawn, with no tokens_per_s: bare."


def test_a_group_is_the_mean_of_its_sound_runs(parse):
    runs = [named(parse(steps(1, 20, loss=loss), f"{loss}.log"), f"s{loss}", arm="a") for loss in (2, 4, math.nan)]
    drawn = chart(runs, group_by=["arm"])
    assert set(drawn.lines[0].y) == {3} and drawn.lines[0].deviation == pytest.approx(math.sqrt(2))
    assert words.legend(drawn, short=True) == {0: "arm=a (n=2 of 3)"}
    assert words.chart_notes(drawn) == ["snan is left out of the mean of arm=a (nan)."]


def test_an_rl_run_shows_its_reward():
    lines = small_plot(chart([read(SAMPLES / "qwen-grpo.log")]), 68, 5)
    assert lines[0].plain.startswith("0.899 ┤") and "Reward (critic/rewards/mean)" in lines[-1].plain


def test_the_terminal_tells_runs_apart_with_or_without_colour(parse):
    drawn = chart([parse(GAP), named(parse(steps(1, 40, loss=1), "flat.log"), "\x1b[2J")])
    lines = [line.plain for line in chart_lines(drawn, 50, 24, unicode=False, colour=False)]
    assert "".join(lines).isascii() and max(map(len, lines)) == 50 and "ooo \\x1b[2J" in lines
    axis = next(row for row, line in enumerate(lines) if "+--" in line or "+-!" in line)
    assert lines[axis].count("!") == 10 and lines[axis - 1].count("o") > 40
    assert "*" not in "".join(line[lines[axis].index("!") + 1 : lines[axis].rindex("!")] for line in lines[:axis])
    coloured = chart_lines(drawn, 50, 24, unicode=True, colour=True)
    assert {span.style for line in coloured[1:axis] for span in line.spans} == {"cyan", "yellow"}


def test_pictures_keep_names_as_text_and_repeat_to_the_byte(parse, tmp_path):
    from hub.exports.picture import write_picture

    run, names = parse(GAP), ["_first", "$x^$ <b>", "\U0010fffd"]
    drawn = chart([named(run, name) for name in names])
    for out in ("a.svg", "b.svg", "a.pdf"):
        (warning,) = write_picture(drawn, tmp_path / out, out[2:])
    assert Path("a.svg").read_bytes() == Path("b.svg").read_bytes() and "No installed font" in warning
    assert {*names, "Loss", "Step", words.NON_FINITE} <= set(ElementTree.parse("a.svg").getroot().itertext())
    pdf = Path("a.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and b"/CreationDate" not in pdf


def test_many_runs_differ_without_colour_and_the_legend_covers_none(parse):
    from hub.exports.picture import figure

    run = parse(steps(1, 30))
    drawn = figure(chart([named(run, f"{number}-{'long' * number}") for number in range(12)]))
    drawn.draw_without_rendering()
    (axes,), legend = drawn.axes, drawn.legends[0].get_window_extent()
    assert len({(line.get_marker(), str(line._unscaled_dash_pattern)) for line in axes.lines}) == 12
    assert legend.y1 <= axes.get_tightbbox().y0 and 0 <= legend.x0 < legend.x1 <= drawn.bbox.x1


def test_the_command_goes_by_the_extension_and_refuses_clearly(work, monkeypatch):
    logs = [str(write(work / "train.log", steps(1, 5)))]
    plot(logs, out="new/LOSS.PNG")
    assert Path("new/LOSS.PNG").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for options, said in [
        ({"metric": ["loss", "gradnorm"]}, "no metric called gradnorm; did you mean grad_norm"),
        ({"out": "a.jpg"}, "PNG, SVG or PDF"),
        ({"out": "s3://bucket/a.png"}, "not a URL"),
        ({"out": "a.png"}, "`plot` extra"),
    ]:
        with pytest.raises(HubError, match=said):
            plot(logs, **options)
