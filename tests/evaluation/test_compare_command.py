import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from eaformer_arch.errors import InputError
from eaformer_arch.evaluation import comparison, tables
from eaformer_arch.evaluation.report import ImageScore, Provenance, SetScores, WeightsUsed
from eaformer_arch.evaluation.summaries import add_to_summary
from tests.evaluation.test_score_command import make_directories

AWKWARD = r"=[a]_#1 & 50% $x$ ~^\input{b} <i>|*c* σ"


def write_summary(run, psnr, set_name="Set", protocol="rain", paper=None, digest="a", count=1, **about):
    """Results as `basicsr test` writes them: BasicSR's own metric, then the protocol's figures."""
    metrics = (
        {"psnr": psnr}
        if protocol is None
        else {"psnr": 1, f"{protocol}_psnr": psnr, f"{protocol}_mae": 1 / psnr}
    )
    report = SetScores(protocol, [ImageScore("1", "", metrics, digest)] * count, Provenance(**about))
    add_to_summary(Path(run), set_name, report, {set_name: {f"{protocol}_psnr": paper}} if paper else {})
    return run


def parse_cells(markdown):
    header, _, *rows = (line[2:-2].split(" | ") for line in markdown.splitlines() if line.startswith("|"))
    return {
        row[0].strip(): dict(zip(map(str.strip, header[1:]), map(str.strip, row[1:]), strict=True))
        for row in rows
    }


@pytest.fixture
def table(eaformer):
    return lambda *arguments: parse_cells(eaformer("compare", *arguments, "--metric", "psnr").stdout)


def test_best_and_second_are_marked_in_each_metrics_direction(eaformer):
    runs = [
        write_summary(name, psnr, paper=39.1)
        for name, psnr in {"a": 20, "b": 40, "c": 25, "d": 40.001}.items()
    ]
    write_summary("a", 30, "Other")
    assert {
        name: list(row.values()) for name, row in parse_cells(eaformer("compare", *runs).stdout).items()
    } == {
        "a": ["20.00", "0.050", "30.00", "0.033"],
        "b": ["**40.00**", "**0.025**", "–", "–"],
        "c": ["*25.00*", "*0.040*", "–", "–"],
        "d": ["**40.00**", "**0.025**", "–", "–"],
        "The paper's scores": ["39.10", "–", "–", "–"],
    }


def test_seeds_give_a_mean_and_a_sample_deviation(eaformer, table):
    values = [30.0, 31.0, 33.5]
    seeds = [write_summary(f"mine_seed{n}", psnr) for n, psnr in enumerate(values)]
    expected = {"Set PSNR↑": f"{np.mean(values):.2f} ± {np.std(values, ddof=1):.2f}"}
    assert table(*seeds) == {"mine": expected}
    assert table(*(f"σ=2={seed}" for seed in seeds)) == {"σ=2": expected}
    (row,) = csv.DictReader(eaformer("compare", *seeds, "--format", "csv").stdout.splitlines())
    numbers = [float(row[f"Set psnr [rain]{suffix}"]) for suffix in ("", " deviation", " runs")]
    assert numbers == pytest.approx([np.mean(values), np.std(values, ddof=1), 3])


def test_what_only_looks_like_seeds_is_rejected(eaformer):
    weights = WeightsUsed("net.pth", sha256="1")
    for runs, cause in [
        ([write_summary("a", 30), "./a/summary.json"], "given twice"),
        ([write_summary("x/b", 30), write_summary("y/b", 31)], "have the same name"),
        ([write_summary(f"c_seed{n}", 30, weights=weights) for n in (1, 2)], "the same weights"),
    ]:
        with pytest.raises(InputError, match=cause):
            eaformer("compare", *runs)


Y_CHANNEL = {"psnr": {"type": "calculate_psnr", "test_y_channel": True}}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"protocol": "rain"}, {"protocol": "rgb"}),
        ({"degradation": "gaussian sigma=15"}, {"degradation": "gaussian sigma=25"}),
        ({"degradation": "gaussian sigma=15"}, {"degraded": "lq"}),
        ({"digest": "a"}, {"digest": "b"}),
        ({"count": 1, "digest": ""}, {"count": 2, "digest": ""}),
        ({"protocol": None, "metrics": Y_CHANNEL}, {"protocol": "rgb"}),
        ({"protocol": None, "metrics": Y_CHANNEL}, {"protocol": None}),
    ],
)
def test_different_tests_never_share_a_column(table, one, other):
    rows = table(write_summary("a", 20, **one), write_summary("b", 30, **other))
    assert [list(row.values()) for row in rows.values()] == [["20.00", "–"], ["–", "30.00"]]


def test_basicsrs_plain_metrics_are_the_rgb_protocol(table):
    default_metrics = {"psnr": {"type": "calculate_psnr", "crop_border": 0, "test_y_channel": False}}
    rows = table(
        write_summary("a", 20, protocol=None, metrics=default_metrics), write_summary("b", 30, protocol="rgb")
    )
    assert rows == {"a": {"Set PSNR↑": "*20.00*"}, "b": {"Set PSNR↑": "**30.00**"}}


def test_labels_make_a_row_and_doubtful_scores_are_marked_and_not_ranked(eaformer):
    runs = ["m=" + write_summary("a", 20), "m=" + write_summary("b", 21, labels=["self-ensemble"])]
    runs += [write_summary("c", 50, training_images=1), write_summary("d", 60, skipped=["x.png"])]
    text = eaformer("compare", *runs).stdout
    assert {name: row["Set PSNR↑"] for name, row in parse_cells(text).items()} == {
        "m": "*20.00*",
        "m (self-ensemble)": "**21.00**",
        "c": "50.00†",
        "d": "60.00‡",
    }
    for table_format in tables.FORMATS:
        assert "scored on training images" in eaformer("compare", *runs, "--format", table_format).stdout


def test_papers_that_differ_keep_separate_rows(table):
    rows = table(write_summary("full", 20, paper=33.0), write_summary("ablated", 19, paper=32.5))
    assert rows["The paper's scores, as quoted by full"] == {"Set PSNR↑": "33.00"}
    assert rows["The paper's scores, as quoted by ablated"] == {"Set PSNR↑": "32.50"}


def test_a_score_file_joins_a_first_release_summary_with_its_groups(eaformer, table, tmp_path):
    expected = np.mean(make_directories(tmp_path))
    scores = eaformer("score", "out", "gt", "--json", "--set", "Set").stdout
    Path("theirs.json").write_text(scores, "utf-16")  # as PowerShell saves it
    groups = {"indoor": {"count": 1, "mean": {"rgb_psnr": "Infinity", "rgb_ssim": None}}}
    old = {
        "protocol": "rgb",
        "count": 3,
        "mean": {"rgb_psnr": 5},
        "groups": groups,
        "left_out": {},
        "paper": {},
    }
    Path("old.json").write_text(json.dumps({"version": 1, "datasets": {"Set": old}}))
    assert table("old.json", "theirs.json") == {
        "old": {"Set PSNR↑": "*5.00*", "Set/indoor PSNR↑": "∞"},
        "theirs": {"Set PSNR↑": f"**{expected:.2f}**", "Set/indoor PSNR↑": "–"},
    }


@pytest.fixture(scope="module")
def a_run(tmp_path_factory):
    return write_summary(tmp_path_factory.mktemp("run"), 20)


@given(name=st.text("ab1 \\`*_[]()<>|&~$#!:/;-", min_size=1).map(lambda text: f"{text}.".strip()))
def test_any_name_stays_text_in_markdown(a_run, name):
    tokens = MarkdownIt("js-default").parse(tables.to_markdown(comparison.compare_runs([(name, a_run)])))
    first = next(tokens[index + 1] for index, token in enumerate(tokens) if token.type == "td_open")
    assert [(child.type, child.content) for child in first.children] == [("text", name)]


def test_names_stay_text_in_latex_and_csv(eaformer):
    runs = [f"{AWKWARD}={write_summary('a', 20, 'A_1', paper=30)}", write_summary("b", 21, "A_1")]
    assert (
        list(csv.reader(eaformer("compare", *runs, "--format", "csv").stdout.splitlines()))[1][0]
        == f"'{AWKWARD}"
    )
    latex = eaformer("compare", *runs, "--format", "tex").stdout
    assert r"={[}a]\_\#1 \& 50\% \$x\$ \textasciitilde{}\textasciicircum{}\textbackslash{}input\{b\}" in latex
    assert r"b & \textbf{21.00} & \textbf{0.048} \\" in latex and r"\multicolumn{2}{c}{A\_1}" in latex
    assert len(re.findall(r"\\underline", latex)) == 2


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(eaformer):
    runs = [
        f"{AWKWARD}={write_summary(name, 20 + n, 'A_1', paper=30, training_images=1)}"
        for n, name in enumerate("ab")
    ]
    eaformer("compare", *runs, write_summary("c", 21, "B%"), "-o", "table.tex")
    document = (
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    )
    Path("paper.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "-draftmode", "paper"], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("[]", [], "contains no scores"),
        ('{"version": 2, "datasets": {}}', [], "version 2"),
        ('{"version": 1, "datasets": {}}', [], "no scores"),
        ('{"version": 1, "protocol": null, "count": 1, "mean": {"psnr": "high"}}', [], "mean.psnr"),
        (
            '{"version": 1, "protocol": null, "count": 1, "mean": {"psnr": 1}}',
            ["--metric", "x"],
            "choose from psnr",
        ),
        ("{}", ["-o", "a.json", "--overwrite"], "is an input"),
        ("{}", ["--format", "md", "nowhere"], "a.json"),
    ],
)
def test_bad_input_is_named(eaformer, content, options, cause):
    Path("a.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        eaformer("compare", "a.json", *options)


def test_a_result_that_records_no_images_shares_its_columns_mark(table):
    rows = table(
        write_summary("old", 30, digest=""),
        write_summary("new", 20, training_images=1),
        write_summary("unseen", 10),
    )
    assert [row["Set PSNR↑"] for row in rows.values()] == ["30.00†", "20.00†", "10.00"]
