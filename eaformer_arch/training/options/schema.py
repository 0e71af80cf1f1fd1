"""Every key that BasicSR's pipelines and this package read, with its type and default."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    Discriminator,
    Field,
    PrivateAttr,
    Tag,
    field_validator,
    model_serializer,
    model_validator,
)

from ...degradations import DEGRADATIONS
from ...evaluation.protocols import PROTOCOLS
from .registries import (
    NETWORK,
    get_registry,
    is_builtin,
    is_eaformer_model,
    is_registered_subclass,
    is_third_party_name,
)
from .values import (
    BoolOrAuto,
    DataRoots,
    Fraction,
    GpuCount,
    Integer,
    Name,
    NonNegativeFloat,
    NonNegativeInt,
    OptionalPath,
    PositiveInt,
    Precision,
    Probability,
    Range,
    Template,
    WithoutNulls,
    require_choice,
    require_registered,
)

GAUSSIAN = "gaussian"
T = TypeVar("T")
ADDED = "added"
# A key that this package adds. Unless the file sets it, BasicSR's classes never see it.
Added = Annotated[T, ADDED]
# Added keys that work whatever the model class.
READ_BY_LAUNCHER = {"keep_checkpoints", "max_bad_steps", "best_metric"}
Protocol = Annotated[str, require_choice(PROTOCOLS)]


class Section(BaseModel, extra="allow", coerce_numbers_to_str=True):
    """Unknown keys are allowed here, because their validity depends on the class that reads the section."""

    _third_party_values: dict[str, Any] = PrivateAttr({})

    @classmethod
    def get_added_keys(cls) -> set[str]:
        return {key for key, field in cls.model_fields.items() if ADDED in field.metadata}

    @classmethod
    def get_third_party_keys(cls, section: dict[str, Any], model_type: object) -> set[str]:
        """Return the keys that a third-party class may define differently. They are not validated."""
        is_third_party = is_third_party_name("model", model_type) and not is_eaformer_model(model_type)
        return cls.get_added_keys() - READ_BY_LAUNCHER if is_third_party else set()

    @classmethod
    def get_nullable_keys(cls, section: dict[str, Any], raw_options: dict[str, Any] | None) -> set[str]:
        """Return the keys for which null means the default. `raw_options` is the entire file, if known."""
        return cls.get_added_keys() | {
            key for key, field in cls.model_fields.items() if field.default is not None
        }

    def set_defaults(self, **defaults: Any) -> None:
        for key, value in defaults.items():
            if getattr(self, key) is None:
                setattr(self, key, value)

    @model_validator(mode="wrap")
    @classmethod
    def _read_section(cls, data: Any, validate: Any, info: Any) -> Self:
        """Null restores a default. The context, where there is one, is the whole file."""
        if not isinstance(data, dict):
            return validate(data)
        third_party = (
            cls.get_third_party_keys(data, info.context.get("model_type")) if info.context else set()
        )
        nulls = {key for key in cls.get_nullable_keys(data, info.context) if data.get(key) is None}
        section = validate({key: value for key, value in data.items() if key not in third_party | nulls})
        section._third_party_values = {key: value for key, value in data.items() if key in third_party}
        return section

    @model_serializer(mode="wrap")
    def _dump_section(self, dump: Any) -> dict[str, Any]:
        values = dump(self)
        optional = self.get_added_keys() | {key for key, value in values.items() if value is None}
        absent = optional - self.model_fields_set
        return {key: value for key, value in values.items() if key not in absent} | self._third_party_values


class Component(Section):
    """A `type` and its arguments. Subclasses name only those that need converting to numbers."""

    type: str

    @classmethod
    def get_nullable_keys(cls, section: dict[str, Any], raw_options: dict[str, Any] | None) -> set[str]:
        """Only a third-party class may give null a meaning."""
        if not raw_options or any(
            is_third_party_name(registry_name, section.get("type"))
            for registry_name in ("arch", "loss", "metric")
        ):
            return set()
        model = raw_options.get("model_type")
        return set() if is_third_party_name("model", model) and not is_eaformer_model(model) else set(section)


class Network(Component):
    type: Annotated[str, require_registered("arch")]


class Optimizer(Component):
    lr: NonNegativeFloat
    betas: list[Fraction] | None = None
    eps: NonNegativeFloat | None = None
    momentum: NonNegativeFloat | None = None
    weight_decay: NonNegativeFloat | None = None

    @field_validator("betas")
    @classmethod
    def _check_betas(cls, betas: list[float] | None) -> list[float] | None:
        if betas is not None and len(betas) != 2:
            raise ValueError("should be two numbers")
        return betas


class Scheduler(Component):
    eta_min: NonNegativeFloat | None = None
    hold: Fraction | None = None
    gamma: NonNegativeFloat | None = None
    T_max: PositiveInt | None = None
    periods: list[PositiveInt] | None = None
    milestones: list[NonNegativeInt] | None = None
    restarts: list[NonNegativeInt] | None = None
    restart_weights: list[NonNegativeFloat] | None = None


class Loss(Component):
    type: Annotated[str, require_registered("loss")]
    loss_weight: NonNegativeFloat | None = None
    matched_weight: NonNegativeFloat | None = None
    ceiling: NonNegativeFloat | None = None


class Metric(Component):
    type: Annotated[str, require_registered("metric")]
    better: Literal["higher", "lower"] | None = None
    crop_border: NonNegativeInt | None = None
    test_y_channel: bool | None = None


class Degradation(Section):
    type: Annotated[str, require_choice(DEGRADATIONS)]
    chance: Probability | None = None
    quantize: bool | None = None
    strength: Range[Probability] | None = None
    sigma: Range[NonNegativeFloat] | None = None
    white: Fraction | None = None
    partly: Probability | None = None
    length: Range[Annotated[NonNegativeFloat, Field(le=200)]] | None = None
    tremor: Range[NonNegativeFloat] | None = None
    frames: Range[Annotated[NonNegativeFloat, Field(ge=2, le=64)]] | None = None
    objects: Probability | None = None
    radius: Range[Annotated[NonNegativeFloat, Field(le=50)]] | None = None
    gamma: Range[Annotated[NonNegativeFloat, Field(ge=1, le=3)]] | None = None
    quality: Range[Annotated[NonNegativeFloat, Field(ge=1, le=100)]] | None = None


# The tags choose a branch, so that a mistake is reported once. They are excluded from messages.
ONE, SEVERAL = "<one>", "<several>"
Degradations = Annotated[
    Annotated[Degradation, Tag(ONE)] | Annotated[list[Degradation], Field(min_length=1), Tag(SEVERAL)],
    Discriminator(lambda value: SEVERAL if isinstance(value, list) else ONE),
]


class Augmentation(Section):
    overview: Added[Probability] = 0
    recolour: Added[Probability] = 0
    soften: Added[Probability] = 0
    detail: Added[Probability] = 0
    grey: Added[Probability] = 0
    night: Added[Probability] = 0
    tint: Added[Probability] = 0
    haze: Added[Probability] = 0
    lens_blur: Added[Probability] = 0
    zoom: Range[Annotated[NonNegativeFloat, Field(ge=0.05, le=8)]] | None = None


class MixEntry(Section):
    """One entry of a training set's `mix`. What it excludes is taken from the dataset."""

    share: Annotated[NonNegativeFloat, Field(gt=0)]
    dataroot_gt: DataRoots = None
    dataroot_lq: DataRoots = None
    degradation: Degradations | None = None
    variety: Augmentation | None = None


class LoaderOptions(Section):
    """The keys of a dataset that the loader and the model read."""

    name: Name
    type: Annotated[str, require_registered("dataset")]
    batch_size_per_gpu: PositiveInt | None = None
    num_worker_per_gpu: NonNegativeInt | None = None
    dataset_enlarge_ratio: PositiveInt | None = None
    prefetch_mode: Literal["cpu", "cuda"] | None = None
    num_prefetch_queue: PositiveInt | None = None
    pin_memory: bool | None = None
    persistent_workers: bool | None = None
    protocol: Added[Protocol | None] = None


class DatasetOptions(LoaderOptions):
    dataroot_gt: DataRoots = None
    dataroot_lq: DataRoots = None
    io_backend: dict[str, Any] | None = None
    filename_tmpl: Template | None = None
    meta_info_file: OptionalPath = None
    mean: list[float] | None = None
    std: list[float] | None = None
    color: str | None = None
    gt_size: PositiveInt | None = None
    use_hflip: bool | None = None
    use_rot: bool | None = None
    use_shuffle: bool | None = None  # In many files, though BasicSR always shuffles.
    degradation: Added[Degradations | None] = None
    bit_depth: Added[Literal[8, 16]] = 16
    use_vflip: Added[bool] = False
    cache: Added[BoolOrAuto] = "auto"
    variety: Added[Augmentation | None] = None
    mix: Added[list[MixEntry]] = Field(default=[], min_length=1)

    @classmethod
    def get_third_party_keys(cls, section: dict[str, Any], model_type: object) -> set[str]:
        keys = cls.model_fields.keys() - LoaderOptions.model_fields.keys()
        dataset_keys = keys if is_third_party_name("dataset", section.get("type")) else set()
        return dataset_keys | LoaderOptions.get_third_party_keys(section, model_type)

    @classmethod
    def get_nullable_keys(cls, section: dict[str, Any], raw_options: dict[str, Any] | None) -> set[str]:
        return super().get_nullable_keys(section, raw_options) | {"filename_tmpl"}

    @property
    def sources(self) -> list[Self]:
        """Return one copy of the dataset per `mix` entry, with that entry's keys overriding the dataset's."""
        updates = [{key: getattr(entry, key) for key in entry.model_fields_set} for entry in self.mix]
        return [self.model_copy(update=update) for update in updates] or [self]

    @property
    def steps(self) -> list[Degradation]:
        return [self.degradation] if isinstance(self.degradation, Degradation) else self.degradation or []

    @property
    def backend(self) -> str:
        return str((self.io_backend or {}).get("type"))


class Paths(Section):
    pretrain_network_g: OptionalPath = None
    strict_load_g: bool | None = None
    param_key_g: str | None = None
    resume_state: OptionalPath = None
    ignore_resume_networks: list[str] | None = None

    @classmethod
    def get_nullable_keys(cls, section: dict[str, Any], raw_options: dict[str, Any] | None) -> set[str]:
        return {key for key in section if key.startswith(("strict_load_", "param_key_"))}


class StageOptions(Section):
    iters: PositiveInt
    gt_size: PositiveInt
    batch_size: PositiveInt


class Training(Section):
    total_iter: PositiveInt | None = None
    warmup_iter: Integer = -1
    ema_decay: Fraction = 0
    optim_g: Optimizer | None = None
    scheduler: Scheduler | None = None
    pixel_opt: Loss | None = None
    perceptual_opt: Loss | None = None
    losses: Added[list[Loss]] = Field(default=[])
    progressive: Added[list[StageOptions]] = Field(default=[])
    grad_clip: Added[NonNegativeFloat] = 0
    accumulate: Added[PositiveInt] = 1
    gradient_checkpointing: Added[bool | None] = None
    precision: Added[Precision] = "auto"
    compile: Added[BoolOrAuto] = "auto"
    cuda_graph: Added[BoolOrAuto] = "auto"
    max_bad_steps: Added[PositiveInt] = 10


class Validation(Section):
    val_freq: PositiveInt | None = None
    save_img: bool = False
    suffix: Name | None = None
    pbar: bool | None = None
    metrics: dict[str, Metric] | None = None
    protocol: Added[Protocol | None] = None
    gt_mean: Added[bool] = False
    precision: Added[Precision] = "float32"
    best_metric: Added[str | None] = None
    ensemble: Added[bool] = False
    local_window: Added[PositiveInt | None] = None


class WeightsAndBiases(Section):
    project: str | None = None
    resume_id: Name | None = None


class Logger(Section):
    print_freq: PositiveInt = 100
    save_checkpoint_freq: PositiveInt = 5000
    use_tb_logger: bool = True
    wandb: WeightsAndBiases | None = None
    keep_checkpoints: Added[PositiveInt | None] = None


class Distribution(Section):
    backend: str | None = None
    port: PositiveInt | None = None


class Options(Section):
    name: Name
    model_type: Annotated[str, require_registered("model")]
    scale: PositiveInt = 1
    num_gpu: GpuCount = "auto"
    manual_seed: Annotated[NonNegativeInt, Field(lt=2**31)] | None = None
    datasets: WithoutNulls[DatasetOptions]
    network_g: Network | None = None
    path: Paths = Paths()
    train: Training = Training()
    val: Validation = Validation()
    logger: Logger = Logger()
    dist_params: Distribution | None = None
    find_unused_parameters: bool | None = None
    paper: Added[dict[str, dict[str, float]]] = Field(default={})

    @property
    def scored_sets(self) -> list[DatasetOptions]:
        return [dataset for key, dataset in self.datasets.items() if key != "train"]

    @property
    def has_third_party_model(self) -> bool:
        return is_third_party_name("model", self.model_type)

    @property
    def has_eaformer(self) -> bool:
        return self.network_g is not None and is_registered_subclass("arch", self.network_g.type, NETWORK)

    @property
    def channels(self) -> tuple[int, int] | None:
        """(input, output) channel counts, if the network is EAFormer or a bundled baseline."""
        if not self.network_g or not is_builtin(get_registry("arch")[self.network_g.type]):
            return None
        default = getattr(self.network_g, "img_channel", 3)  # NAFNet's name for both.
        return getattr(self.network_g, "inp_channels", default), getattr(
            self.network_g, "out_channels", default
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the options as a dictionary for BasicSR, without the sections that this run does not use."""
        needed = {"train": "train" in self.model_fields_set, "val": bool(self.scored_sets)}
        return self.model_dump(exclude={key for key, is_needed in needed.items() if not is_needed})
