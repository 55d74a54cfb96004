"""From a protocol and a recipe to folds and jobs, and the refusals that need no training."""

from collections.abc import Sequence

from tailmean._core.errors import InputError, unknown
from tailmean._core.job import IN_DOMAIN, Fold, Job, Kind, derive_seed
from tailmean._core.manifest import Manifest
from tailmean._core.presets import PRESETS, WHOLE_NETWORK
from tailmean._core.recipe import SMALL_CNN, Recipe
from tailmean._dataset.names import name_key
from tailmean._dataset.split import fold_labels, make_split
from tailmean._features.augment import names_of
from tailmean._model.soup import why_no_soup
from tailmean._nets.build import PIXELS
from tailmean._scoring.combiners import META_LEARNERS
from tailmean._training.objectives import NEED_SEVERAL_DOMAINS

PROTOCOLS = ("leave-one-out", "single-source", IN_DOMAIN)
BACKBONE = "backbone"
"""The role of the members' network."""


def make_folds(
    protocol: str,
    names: Sequence[str],
    recipe: Recipe,
    holdout: Sequence[str],
    source: Sequence[str],
) -> list[Fold]:
    held, chosen = _domains(holdout, names), _domains(source, names)
    if chosen and protocol != "single-source":
        raise InputError("--source belongs to --protocol single-source. Add that, or drop it.")

    def others(*these: str) -> tuple[str, ...]:
        return tuple(name for name in names if name not in these)

    if protocol == "train":
        if not others(*held):
            raise InputError(
                f"--holdout names every domain ({', '.join(held)}). Keep one to train on."
            )
        return [Fold(name="train", sources=others(*held), targets=held)]
    if protocol == IN_DOMAIN:
        if held:
            raise InputError("The in-domain protocol pools all domains, so it takes no --holdout.")
        return [
            Fold(name=f"pooled-{i}", sources=tuple(names), targets=(IN_DOMAIN,), repeat=i)
            for i in range(recipe.splitting.repeats)
        ]
    if len(names) < 2:
        raise InputError(
            f"The {protocol} protocol needs two domains or more, and the data has one "
            f"({names[0]}). Use --protocol in-domain, or add a domain."
        )
    if protocol == "single-source":
        if held:
            raise InputError(
                "single-source scores on all other domains. Use --source, not --holdout."
            )
        return [
            Fold(name=f"from-{names.index(name)}", sources=(name,), targets=others(name))
            for name in chosen or names
        ]
    return [
        Fold(name=f"without-{names.index(name)}", sources=others(name), targets=(name,))
        for name in held or names
    ]


def _domains(given: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    by_key = {name_key(name): name for name in names}
    for name in given:
        if name_key(name) not in by_key:
            raise unknown("domain", name, names)
    wanted = {by_key[name_key(name)] for name in given}
    return tuple(name for name in names if name in wanted)


def check_recipe(protocol: str, recipe: Recipe) -> None:
    """Refuse settings that cannot go together."""
    for objective in set(recipe.losses.objectives) - {"erm", "miro", *NEED_SEVERAL_DOMAINS}:
        raise unknown("objective", objective, ("erm", "miro", *NEED_SEVERAL_DOMAINS))
    names_of(
        [*recipe.family.augmenting.augment, *recipe.family.augmenting.member_augment],
        recipe.family.augmenting,
    )
    if protocol == "train" and len(recipe.losses.objectives) > 1:
        raise InputError(
            "train saves one model, so it takes one objective. Compare several with benchmark."
        )
    if "soup" in recipe.wanted and (reason := why_no_soup(recipe)):
        raise InputError(reason)
    fitted = [name for name in META_LEARNERS if name in recipe.wanted]
    fitted += (
        ["a greedy soup"] if "soup" in recipe.wanted and recipe.wanted.soup == "greedy" else []
    )
    if fitted and (
        recipe.training.retrain or min(recipe.ensembling.trials, recipe.ensembling.members) > 1
    ):
        cause = (
            "retrain=true trains on every image"
            if recipe.training.retrain
            else "members with different splits train on each other's validation images"
        )
        raise InputError(
            f"{' and '.join(fitted)} must be fitted on images that no member trained on, but "
            f"{cause}. Use --set trials=1 and retrain=false, or leave it out of the methods."
        )
    if "hcnn" in recipe.wanted and recipe.family.pretrained:
        raise InputError("hcnn is a widened small CNN. Use --preset small-cnn, or leave hcnn out.")
    if "ent" in recipe.wanted and recipe.wanted.ent_features == SMALL_CNN:
        raise InputError("ent_features takes pixels or a pretrained backbone, and not small-cnn.")
    if recipe.training.retrain and "swad" in recipe.wanted:
        raise InputError(
            "SWAD needs validation images, which retrain=true trains on. Use --set "
            "retrain=false, or leave swad out of the methods."
        )
    if "miro" in recipe.losses.objectives and not recipe.family.pretrained:
        raise InputError(
            "MIRO holds tuned blocks near pretrained ones. Use --preset default or full."
        )
    if recipe.family.trunk_precision == "int8" and recipe.family.tuned_blocks == -1:
        raise InputError("trunk_precision=int8 needs a frozen trunk. Use --preset default.")
    if recipe.sampling.batch_size < 2 and {"coral", "irm"} & set(recipe.losses.objectives):
        raise InputError("CORAL and IRM need a --batch-size of 2 or more.")
    if not recipe.family.pretrained and recipe.probing.probe:
        raise InputError("A probe needs pretrained features. Use --set probe=false with small-cnn.")


def check_folds(folds: Sequence[Fold], recipe: Recipe, manifest: Manifest) -> None:
    """Refuse folds that cannot be trained or scored."""
    for fold in folds:
        several = [name for name in recipe.losses.objectives if name in NEED_SEVERAL_DOMAINS]
        if several and len(fold.sources) < 2:
            raise InputError(
                f"The objective {several[0]} compares source domains, and there is only one "
                f"({fold.sources[0]}). Use erm or miro, or add a domain."
            )
        classes, labels = fold_labels(manifest, fold)
        if len(classes) < 2:
            raise InputError(
                f"{', '.join(fold.sources)} has only the class '{classes[0]}'. Training needs two."
            )
        for target in fold.targets if fold.repeat is None else ():
            if (labels[manifest.rows_of(target)] < 0).all():
                raise InputError(
                    f"'{target}' shares no class with {', '.join(fold.sources)}. If they name the "
                    "same things differently, say so with --set aliases.theirs=ours."
                )
        make_split(manifest, fold, recipe.splitting, 0)


def member_jobs(fold: Fold, recipe: Recipe, objective: str) -> list[Job]:
    return [
        Job(fold=fold, kind="member", objective=objective, index=i)
        for i in range(recipe.ensembling.members)
    ]


def method_job(kind: Kind, fold: Fold, recipe: Recipe, objective: str) -> Job:
    if kind == "ent":  # It has no objective and no members.
        return Job(fold=fold, kind=kind)
    variant = {
        "soup": recipe.wanted.soup,
        "distilled": f"{derive_seed(recipe.wanted.student, recipe.wanted.student_steps):x}",
    }
    return Job(
        fold=fold,
        kind=kind,
        objective=objective,
        index=recipe.ensembling.members,
        variant=variant.get(kind, ""),
    )


def make_stages(folds: Sequence[Fold], recipe: Recipe) -> list[list[Job]]:
    """The jobs of a stage are independent, and need those of the stages before."""
    trials = (
        range(min(recipe.ensembling.trials, recipe.ensembling.members))
        if recipe.probing.probe
        else ()
    )
    probes = [Job(fold=fold, kind="probe", index=trial) for fold in folds for trial in trials]
    trained: list[Job] = []
    derived: list[Job] = []
    kinds: tuple[tuple[Kind, list[Job]], ...] = (
        ("hcnn", trained), ("ent", trained), ("soup", derived), ("distilled", derived),
    )  # fmt: skip
    for fold in folds:
        for objective in recipe.losses.objectives:
            trained += member_jobs(fold, recipe, objective)
            for kind, stage in kinds:
                if kind in recipe.wanted:
                    stage.append(method_job(kind, fold, recipe, objective))
    return [list(dict.fromkeys(stage)) for stage in (probes, trained, derived) if stage]


def role_of(kind: Kind, recipe: Recipe) -> str:
    """Which of the run's backbones a kind of job uses."""
    if kind == "distilled" and recipe.wanted.student:
        return f"student-{derive_seed(recipe.wanted.student):x}"
    return "ent" if kind == "ent" else BACKBONE


def recipe_of(kind: Kind, recipe: Recipe) -> Recipe:
    """The recipe as that kind of job sees it."""
    if kind == "ent":
        size = (
            recipe.family.image_size
            if recipe.family.pretrained and recipe.wanted.ent_features != PIXELS
            else 0
        )
        return recipe.but(backbone=recipe.wanted.ent_features, architecture="", image_size=size, tuned_blocks=0,
            trunk_precision="float32", views=0,
        )  # fmt: skip
    if kind != "distilled":
        return recipe
    student = recipe
    if recipe.wanted.student:
        if (recipe.wanted.student != SMALL_CNN) != recipe.family.pretrained:
            preset = PRESETS["default" if not recipe.family.pretrained else SMALL_CNN]
            student = Recipe.of(
                **preset,
                seed=recipe.ensembling.seed,
                flip=recipe.family.augmenting.flip,
                colour=recipe.family.augmenting.colour,
            )
        # Only DINOv2's features hold up in other domains while they are frozen.
        whole = {} if "dinov2" in recipe.wanted.student.lower() else WHOLE_NETWORK
        student = student.but(backbone=recipe.wanted.student, architecture="", **whole)
    return student.but(steps=recipe.wanted.student_steps or student.training.steps, methods=(), combiner="eoa",
        retrain=False, ablate_start=(), ablate_every=(), snapshots=0,
    )  # fmt: skip


def roles(recipe: Recipe) -> dict[str, Kind]:
    """Each backbone that the recipe needs, and a kind of job that uses it."""
    kinds: tuple[Kind, ...] = ("distilled", "ent", "member")
    return {
        role_of(kind, recipe): kind for kind in kinds if kind == "member" or kind in recipe.wanted
    }
