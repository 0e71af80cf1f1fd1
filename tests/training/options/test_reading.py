import json
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from eaformer_arch.errors import InputError
from eaformer_arch.files.option_files import MAX_BYTES, read_value, read_yaml
from tests.training.options.support import TRAIN, get_error_message, load_test_options

CLEAN = yaml.safe_dump(TRAIN, sort_keys=False)


def read_content(content):
    Path("file.yml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_yaml("file.yml")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3e-4", 0.0003),
        ("5E3", 5000.0),
        ("1.e-6", 1e-6),
        ("!!float 3e-4", 0.0003),
        ("255.", 255.0),
        (".5", 0.5),
        ("-1", -1),
        ("300_000", 300000),
        ("False", False),
        ("yes", True),
        ("~", None),
        ("null", None),
        ("[0, 9e-1]", [0, 0.9]),
        ("'3e-4'", "3e-4"),
        ("010", "010"),
        ("1:30", "1:30"),
        ("2024-01-31", "2024-01-31"),
        ("e5", "e5"),
    ],
)
def test_a_value_means_the_same_in_a_file_and_on_the_command_line(text, value):
    for actual in (read_content(f"key: {text}")["key"], read_value(text, "flag")):
        assert (actual, type(actual)) == (value, type(value))


@given(st.floats(allow_nan=False, allow_infinity=False) | st.integers(-(10**12), 10**12))
def test_numbers_are_read_as_python_prints_them(number):
    assert repr(read_value(repr(number), "flag")) == repr(number)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\t# größe\n"),
        CLEAN.replace(": ", ":\t"),
        f"---\n{CLEAN}...\n",
        json.dumps(TRAIN),
    ],
    ids=["bom", "utf-16", "crlf", "comments", "tabs", "markers", "json"],
)
def test_a_file_saved_another_way_reads_the_same(saved):
    assert read_content(saved) == TRAIN


def test_odd_spaces_stay_where_they_are_part_of_a_name_or_a_comment():
    text = "a: Shot 9.41\u202fAM.png  # it is\xa0\uff1a fine\nb: '\xa0'\nc: 雨\uff1a一"
    assert read_content(text) == {"a": "Shot 9.41\u202fAM.png", "b": "\xa0", "c": "雨\uff1a一"}


@pytest.mark.parametrize("path", ["foo.pth", "[foo.pth]", "3"])
def test_inspect_names_a_section_that_is_a_single_value(eaformer, path):
    Path("file.yml").write_text(f"network_g: {{type: EAFormer}}\npath: {path}")
    with pytest.raises(InputError, match=r"file\.yml: path: should be a mapping of indented"):
        eaformer("inspect", "file.yml", "--image", "gt/0.png")


def test_merged_keys_can_be_replaced_and_are_copies():
    options = read_content("a: &a {x: [1], y: 2}\nb: {<<: *a, y: 3}")
    options["a"]["x"].append(9)
    assert options["b"] == {"x": [1], "y": 3}


def test_a_key_that_only_holds_anchors_is_not_unknown():
    anchored = "common:\n  loss: &loss {type: L1Loss}\n" + CLEAN.replace("\n    type: L1Loss", " *loss")
    assert "*loss" in anchored
    assert load_test_options(options=anchored) == load_test_options()
    assert "did you mean 'logger'" in get_error_message(options=CLEAN + "loger: &log {print_freq: 1}")


def test_tags_never_run():
    tagged = "!!python/object/apply:os.mkdir [made]"
    assert "line 1: the tag !!python/object/apply:os.mkdir is not allowed" in get_error_message(
        options=f"name: {tagged}"
    )
    assert "is not allowed" in get_error_message(f"name={tagged}")
    assert "betas:0: should be a valid number" in get_error_message(
        "train:optim_g:betas=[__import__('os').mkdir('made')]"
    )
    assert not Path("made").exists()


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
MERGE_BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [{f'*a{n}, ' * 9}]}}\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a:\n  b: 1\n  c: 2\n  b: 3", "line 4: duplicate key 'b', already set on line 2"),
        ("a:\n\tb: 1", "line 2: .* spaces, not tabs"),
        ('a: "C:\\Users\\me"', "single quotes"),
        ("a:\xa01\nb: 2", r"line 1: .*no-break space.*\n  'a:\\xa01'"),
        ("path:\n  weights:\xa0a.pth", "line 2: .*no-break space"),
        ("a\xa0: 1", "line 1: .*no-break space"),
        ("a: 1\xa0# why", "line 1: .*no-break space"),
        ("a: [1,\u202f2]", "line 1: .*narrow no-break space"),
        ("a:\n-\xa01\n- 2", "line 3: .*no-break space"),
        ("a\uff1a1\nb: 2", "line 1: .*fullwidth colon"),
        ("a: [1\uff0c2]", "line 1: .*fullwidth comma"),
        ("a:\n\xa0\xa0b: 1", "line 2: .*no-break space"),
        ("a: [1, 2\nb: 3", "line 2: .* from line 1"),
        ("a: !!float fast", "'fast' is not a !!float"),
        ("a: 1\n---\na: 2", "line 2: .*another document"),
        ("a: größe".encode("cp1252"), "save it as UTF-8"),
        ("# nothing", "contains no options"),
        ("- a", "contains no options"),
        ("a: &a [*a]", "nested more than 32 deep"),
        ("a: " + "[" * 40 + "]" * 40, "nested more than 32 deep"),
        ("a: " + "[" * 100_000, "nest"),
        (ALIAS_BOMB, "more than 50,000 values"),
        (MERGE_BOMB, "more than 50,000 values"),
        ("#" * MAX_BYTES + "\na: 1", "larger than 1 MiB"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_file_is_rejected_with_its_name_and_the_cause(content, message):
    with pytest.raises(InputError, match=f"^file.yml.*{message}"):
        read_content(content)


def test_a_missing_file_is_named():
    with pytest.raises(InputError, match=r"absent\.yml: No such file"):
        read_yaml("absent.yml")


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*"a1:-[]{},'\"#?|>%\n\t ", "&a ", "*a", "<<: ", "!!int ", "!!map ", ": "])))
def test_any_text_is_read_or_rejected_cleanly(pieces):
    try:
        assert isinstance(read_content("a: " + "".join(pieces)), dict)
    except InputError as error:
        assert str(error).startswith("file.yml")
