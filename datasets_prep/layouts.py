"""The data classes with which the catalogue describes a dataset."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from eaformer_arch.data.patch_grid import PatchGrid

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Layout:
    """The file paths of a split in one distribution of a dataset.

    `lq` and `gt` are case-insensitive path suffixes without an extension. `{a,b}` matches either text, and
    `<field>` any substring of a name. Two files are a pair if the fields of `gt` are equal in both.
    """

    lq: str | None  # None where there are only clean images
    gt: str
    name: str | None = None  # a template of the fields; by default the file's stem
    rule: Literal["fields", "neighbours", "clean on the left", "clean on the right", "blocks"] = "fields"
    generic: bool = False  # the paths identify neither the dataset nor the split
    allow_unpaired_clean: bool = False  # the clean directory serves other splits too
    optional_text: str = ""  # a substring that some copies omit from the clean names
    name_pattern: str = ".*"  # a regular expression for the names that belong to the split
    listing: str | None = None  # a text file that names the split's files

    def __str__(self) -> str:
        return self.gt if self.lq in (None, self.gt) else f"{self.lq} with {self.gt}"


@dataclass(frozen=True)
class Split:
    count: int
    layouts: tuple[Layout, ...]


@dataclass(frozen=True)
class Benchmark:
    name: str
    url: str
    splits: Mapping[str, Split]
    aliases: tuple[str, ...] = ()  # alternative directory names
    patches: PatchGrid | None = None  # for the training split
    size: tuple[int, int] | None = None  # (longer, shorter) dimension of every test image
    crop_val: bool = True  # not for low light, where the whole scene decides the brightness
    scene_pattern: str | None = None  # captures the scene in a training image's name, if scenes repeat
    gray: bool = False
    gray_copy: bool = False  # also scored in grey
    groups: tuple[str, ...] = ()  # each has a `<group>_labels.npy` of 1-based positions in the test split


def compile_template(template: str) -> re.Pattern[str]:
    """Compile a pattern for paths that end in `template`. The group `root` captures the prefix."""
    pattern = re.sub(r"<(\w+)>", r"(?P<\1>[^/]*)", re.escape(template))
    pattern = pattern.replace(r"\{", "(?:").replace(",", "|").replace(r"\}", ")")
    return re.compile(rf"(?P<root>.*?/){pattern}\.\w+", re.IGNORECASE)
