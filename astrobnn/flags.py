"""Quality flags. Each is declared once, with a sentence on what it means and what to do."""

_DECLARED: dict[str, str] = {}


def declare(name: str, meaning: str) -> str:
    """Declare a flag and return its name. A plugin's names start with its own, and a dot."""
    _DECLARED[name] = meaning
    return name


def legend() -> dict[str, str]:
    """The meaning of every flag that the core and the plugins loaded so far have declared."""
    return dict(_DECLARED)


FAILED = declare("failed", "There are no draws. The message says why.")
NOT_CONVERGED = declare(
    "not_converged",
    "The sampler could not vouch for its draws. Look at the fit, and narrow the priors.",
)
PRIOR_BOUND = declare(
    "prior_bound",
    "The posterior is pressed against a default bound. Quote a limit, or set that prior yourself.",
)
OUTSIDE_TRAINING = declare(
    "outside_training",
    "The image is unlike the network's training set, and no likelihood checked the answer. "
    "Leave refine on if the task has a likelihood, or train a model for such images.",
)
FEW_DRAWS = declare(
    "few_draws",
    "Few of the network's draws agree with your priors. Widen them, or leave refine on.",
)
SKEWED_PIXELS = declare(
    "skewed_pixels",
    "The pixels are not square on the sky, to 2%, so shapes are distorted. Use a rectified image.",
)
EDGE = declare(
    "edge", "The object is on the edge of its tile. Fit it on a tile that holds all of it."
)
OFF_TARGET = declare(
    "off_target",
    "The fit is not of the object that was asked for, or that is at the stamp's centre. Look at "
    "it, and give x_0 and y_0 priors to hold it in place.",
)
BAD_PIXELS = declare(
    "bad_pixels", "The object's centre is on masked or missing pixels. Look at the fit."
)
DUPLICATE = declare(
    "duplicate",
    "The fit is of an object that another row of the catalogue has, and the message says which. "
    "Count the object once, from that row.",
)
