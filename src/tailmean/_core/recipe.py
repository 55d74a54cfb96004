"""Every setting that decides what is trained, in groups. A function takes the group that it uses.

A `Recipe` holds a list of complete families, and the groups that hold for the whole run. Users type
settings, and runs store them, under flat names, which only `settings.py` knows. To vary a recipe
in code, use `dataclasses.replace`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from annotated_types import Ge, Interval

SMALL_CNN = "small-cnn"
_LATEST_PRETRAINED_START = 100
"""The first paper starts its averages after this many steps."""

Count = Annotated[int, Interval(ge=1, le=10**8)]
Whole = Annotated[int, Interval(ge=0, le=10**8)]
Few = Annotated[int, Interval(ge=1, le=1000)]
FewOrNone = Annotated[int, Interval(ge=0, le=100)]
Amount = Annotated[float, Ge(0)]
Share = Annotated[float, Interval(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class Encoder:
    """A backbone, how much of it is tuned, and the size of the pictures that it sees."""

    backbone: str = "facebook/dinov2-small"
    """A name of timm or of the Hugging Face hub, `small-cnn`, or a local file or folder."""
    architecture: str = ""
    """The timm name that a local weights file belongs to, where nothing else says so."""
    image_size: Annotated[int, Interval(ge=0, le=2048)] = 0
    """Pixels a side. 0 takes the backbone's own, and at most 224."""
    aspect: Annotated[float, Interval(ge=0.2, le=5)] = 1.0
    """A plain ViT's pictures have as many pixels as that square, and this width over height."""
    tuned_blocks: Annotated[int, Ge(-1)] = 1
    """How many of the last blocks each member tunes. -1 is the whole network."""
    trunk_precision: Literal["auto", "float32", "bfloat16", "int8", "mixed"] = "float32"
    """Of a frozen ViT trunk, in training. `mixed` is int8 with its attention in bfloat16. `auto`
    also shrinks its cache."""
    stages: Annotated[int, Interval(ge=0, le=4)] = 0
    """How many of a ResNet's or a ConvNeXt's four stages to use. 0 is all."""
    standardise: bool = False
    """Give each channel of each image zero mean and unit contrast."""
    summarise: bool = False
    """Beside the one tuned block of a ViT, ask a linear probe on means of its frozen patches."""
    pool_patches: bool = False
    """Beside those, train a linear head on each patch, and pool each class's strongest."""

    @property
    def pretrained(self) -> bool:
        return self.backbone != SMALL_CNN


@dataclass(frozen=True, kw_only=True)
class Augmenting:
    """How training images, or a trunk's tokens, are varied."""

    augment: tuple[str, ...] = ("crop", "flip", "jitter", "grey")
    """What every member gets. Behind a frozen trunk it only makes the cached `views`."""
    member_augment: tuple[str, ...] = ()
    """One each, in turn, beside `augment`. Join several with `+`."""
    flip: bool = True
    colour: bool = True
    views: Annotated[int, Interval(ge=-1, le=100)] = -1
    """Augmented copies of each training image to run through the trunk and cache. -1 is one, of
    at most 1,200 images."""
    test_invariances: bool = False
    """Drop mirrors, quarter turns or colour changes where the sources speak against them."""
    token_keep: Annotated[float, Interval(ge=0.01, le=1)] = 0.3
    """The share of a ViT trunk's patch tokens that a training step sees."""
    token_style: Share = 1.0
    """How far an image's tokens move towards another's style, and along domain differences."""
    token_noise: Amount = 0.3
    """A random offset to all tokens of an image, in units of the class token's spread."""


@dataclass(frozen=True, kw_only=True)
class Ensembling:
    """How many members there are, and what sets them apart."""

    members: Few = 6
    least_weight: Annotated[float, Ge(0.01)] = 0.2
    """A family that earns less on validation, where the main family has 1, is dropped."""
    search: Literal["none", "mild", "paper"] = "mild"
    """How members' hyperparameters are drawn around the values below."""
    lr: Annotated[float, Ge(1e-12)] = 1e-4
    weight_decay: Annotated[float, Ge(-1)] = -1.0
    dropout: Annotated[float, Interval(ge=-1, le=0.95)] = -1.0
    """For both, -1 leaves it to `search`, whose first draw is 0."""


@dataclass(frozen=True, kw_only=True)
class Probing:
    """Where a member's head starts."""

    probe: bool = True
    """Start every member's head from one linear probe."""
    probe_penalty: Amount = 0.0
    """The probe's L2 penalty. 0 chooses it by holding out one source domain at a time."""
    from_names: bool = False
    """Fit a head that starts from the text embeddings of the class names, and train no further."""
    head_lr: Amount = 0.0
    """The learning rate of a head that starts from the probe, as a share of `lr`."""


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """What a batch holds."""

    batch_size: Annotated[int, Interval(ge=1, le=4096)] = 16
    """Images per source domain and step."""
    max_batch: Annotated[int, Interval(ge=1, le=65_536)] = 192
    """With many domains, a step takes as many of them as fit into this many images."""
    class_balanced: bool = True

    @property
    def domains_per_step(self) -> int:
        """At most. Objectives that compare domains need two."""
        return max(2, self.max_batch // self.batch_size)

    def images_a_step(self, sources: int) -> int:
        return self.batch_size * min(sources, self.domains_per_step)


@dataclass(frozen=True, kw_only=True)
class Training:
    """How long the loop runs, and how it takes a step."""

    steps: Count = 300
    checkpoint_every: Whole = 0
    """Steps between validations. 0 spreads `checkpoints` of them evenly."""
    checkpoints: Annotated[int, Interval(ge=1, le=20_000)] = 6
    warmup: Whole = 0
    """Steps over which the learning rate rises to its value."""
    schedule: Literal["constant", "cosine"] = "constant"
    label_smoothing: Annotated[float, Interval(ge=0, le=0.95)] = 0.1
    batchnorm: Literal["frozen", "train", "refresh"] = "frozen"
    """`refresh` trains it, and recomputes the statistics of an average before it is scored."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of training steps. Scoring is always in float32."""
    compile: bool = False
    """Run training steps through `torch.compile`."""
    sized_by_data: bool = False
    """Take `steps`, `image_size` and `batch_size` from the data, as `sizing.py` does."""

    @property
    def checkpoint_steps(self) -> list[int]:
        every = self.checkpoint_every or math.ceil(self.steps / self.checkpoints)
        return [*range(every, self.steps, every), self.steps]


@dataclass(frozen=True, kw_only=True)
class Averaging:
    """The simple moving average of a member's weights."""

    average_start: Annotated[int, Ge(-1)] = -1
    """The paper's t0. -1 is `average_start_share` of the steps, and at most 100 if pretrained."""
    average_start_share: Share = 0.1
    average_every: Count = 1


@dataclass(frozen=True, kw_only=True)
class Family:
    """One kind of network, and all about how its members are trained."""

    name: str
    job_prefix: str
    """What the names of its jobs' folders start with. It may be empty."""
    backbone_key: str
    """The name under which a run keeps its pretrained weights."""
    encoder: Encoder
    augmenting: Augmenting
    ensembling: Ensembling
    probing: Probing
    sampling: Sampling
    training: Training
    averaging: Averaging

    @property
    def t0(self) -> int:
        """The step at which its averages start."""
        if self.averaging.average_start >= 0:
            return self.averaging.average_start
        start = int(self.averaging.average_start_share * self.training.steps)
        return min(start, _LATEST_PRETRAINED_START) if self.encoder.pretrained else start


@dataclass(frozen=True, kw_only=True)
class Splitting:
    """Which images train, validate and are scored."""

    seed: Annotated[int, Interval(ge=0, le=2**32 - 1)] = 0
    """Of the splits, and of every member."""
    trials: Few = 1
    """How many splits the members are spread over."""
    split: Literal["grouped", "domainbed"] = "grouped"
    validation_share: Annotated[float, Interval(ge=0.01, le=0.9)] = 0.2
    validate_every_class: bool = True
    """A class whose groups are all larger than its share gives validation its smallest. It is no
    setting: only a stored run can be without it, so that it keeps the split that it began with."""
    source_images: Whole = 0
    """At most so many images of each source train or validate. 0 is all."""
    keep_leaks: bool = False
    """Validate on and score images whose copy, or whose group, is also trained on."""
    retrain: bool = False
    """Train again on training and validation images, for as long as validation chose."""
    held_out: FewOrNone = 0
    """At most how many rehearsals a fold has. They weigh the families, and give `expected`."""
    earn_weights: bool = True
    """Weigh the families by their first members' validation, and drop those that earn nothing."""
    weigh_by_skill: bool = True
    """Like `validate_every_class` it is no setting: a stored run keeps the weights that it had."""
    repeats: Few = 3
    """Of the in-domain protocol."""
    curve_images: Count = 300
    """Images per domain behind the unseen curves and the training accuracy."""


@dataclass(frozen=True, kw_only=True)
class Watching:
    """What watches each trajectory, beside its family's own average."""

    ema_decay: Annotated[float, Interval(ge=0, le=0.999999)] = 0.99
    ablate_start: tuple[Whole, ...] = ()
    """Further averages on the same trajectory, which start at these steps."""
    ablate_every: tuple[Count, ...] = ()
    """Further averages on the same trajectory, which sample at these intervals."""
    snapshots: FewOrNone = 0
    """Online weights to keep for the Taylor term of the paper's Figure 4."""


@dataclass(frozen=True, kw_only=True)
class Losses:
    """The objectives, and their arguments."""

    objectives: tuple[str, ...] = ("erm",)
    arguments: dict[str, Any] = field(default_factory=dict)
    """Each goes to every objective whose constructor takes it."""


@dataclass(frozen=True, kw_only=True)
class Combining:
    """Which methods are scored, and which is saved."""

    methods: tuple[str, ...] = ()
    """Rows beside `online`, `sma`, `ensemble` and `eoa`."""
    combiner: str = "eoa"
    """What `train` saves."""
    guard_combiners: bool = False
    """Leave out a member that lags far behind, and hold the meta-learners near the mean."""
    ent_features: str = "pixels"
    """What the classical ensemble sees: `pixels`, or a backbone's name."""
    soup: Literal["uniform", "greedy"] = "uniform"
    student: str = ""
    """The distilled student's backbone. Empty is the members' own."""
    student_steps: Whole = 0
    """0 is as many as a member of its kind takes."""

    def asks_for(self, method: str) -> bool:
        return method in self.methods or method == self.combiner

    @property
    def variant(self) -> list[str]:
        """A word for each setting that changes `eoa`, to tell apart what is made from it."""
        return ["guarded"] if self.guard_combiners else []


@dataclass(frozen=True, kw_only=True)
class Naming:
    """Which classes the data has."""

    aliases: dict[str, str] = field(default_factory=dict)
    drop_classes: tuple[str, ...] = ()
    grades: tuple[str, ...] = ()
    """The classes in their order, if they have one."""
    descriptions: dict[str, str] = field(default_factory=dict)
    """What a class looks like, in words, for a head that starts from the class names."""


@dataclass(frozen=True, kw_only=True)
class Budget:
    """How long a run may take. A new run takes the other settings' defaults from it."""

    time: Annotated[float, Interval(ge=0, le=10**8)] = 0.0
    """In seconds. 0 is no limit."""


@dataclass(frozen=True, kw_only=True)
class ClusterShare:
    """Each job's share of a Ray cluster."""

    ray_cpus: Annotated[float, Ge(0.01)] = 1.0
    ray_gpus: Annotated[float, Ge(-1)] = -1.0
    """-1 is one GPU if the cluster has any."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """All that decides a run. The plan and the jobs hold one, and hand its groups down."""

    preset: str
    families: tuple[Family, ...]
    splitting: Splitting
    watching: Watching
    losses: Losses
    combining: Combining
    naming: Naming
    budget: Budget
    cluster: ClusterShare
    own_objectives: Mapping[str, Any] = field(default_factory=dict)
    """The code of the user's objectives, by name, where this command was given it. Never stored."""

    @property
    def lead(self) -> Family:
        """The family of what takes one kind of network: a soup, a student, the best member."""
        return self.families[0]

    def without_extras(self) -> "Recipe":
        """For a job that is no member of the run, whose online weights and one average will do."""
        return replace(
            self,
            splitting=replace(self.splitting, retrain=False),
            watching=Watching(),
            combining=replace(self.combining, methods=(), combiner="eoa"),
        )
