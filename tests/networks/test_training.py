import json
import zipfile
from dataclasses import dataclass, field

import numpy as np
import pytest
from toy import Level

import astrobnn
from astrobnn.networks import training
from astrobnn.running.models import load_model


class Stop(Exception):
    pass


def stop_at(step):
    def progress(done, total, status):
        if done >= step:
            raise Stop

    return progress


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path, steps = tmp_path_factory.mktemp("model") / "level.zip", []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "CHECKPOINT_SECONDS", 0)
        with pytest.raises(Stop):
            astrobnn.train(Level(), path, steps=200, progress=stop_at(104))
    with pytest.raises(astrobnn.InputError, match="other settings"):
        astrobnn.train(Level(), path, steps=200, seed=1)
    astrobnn.train(Level(), path, steps=200, progress=lambda done, *_: steps.append(done))
    return path, steps


def test_training_resumes_from_its_checkpoint(model):
    path, steps = model
    assert steps[0] == 104
    assert [file.name for file in path.parent.iterdir()] == ["level.zip"]


def test_the_trained_network_approaches_the_closed_form(model):
    table = astrobnn.calibrate(Level(), count=100, model=model[0]).table().loc["level"]
    assert table["width"] == pytest.approx(2 / 12, rel=0.35)
    assert table["cover_95"] > 0.85


def test_an_image_unlike_the_training_set_is_flagged(model):
    noise = np.random.default_rng(0).normal(size=(12, 12))
    assert "outside_training" in astrobnn.fit(100 * noise, Level(), model=model[0]).flags


def test_a_model_is_never_replaced_unasked(model):
    with pytest.raises(astrobnn.InputError, match="exists"):
        astrobnn.train(Level(), model[0])


def test_wrong_models_are_refused(model, tmp_path):
    image = np.random.default_rng(0).normal(size=(12, 12))
    with pytest.raises(astrobnn.InputError, match="trained for the task 'Level'"):
        astrobnn.fit(image, model=model[0])
    with zipfile.ZipFile(model[0]) as old, zipfile.ZipFile(tmp_path / "new.zip", "w") as new:
        new.writestr("card.json", json.dumps(json.loads(old.read("card.json")) | {"format": 2}))
        new.writestr("model.weights.h5", old.read("model.weights.h5"))
    with pytest.raises(astrobnn.InputError, match="Upgrade"):
        astrobnn.fit(image, Level(), model=tmp_path / "new.zip")
    with pytest.raises(astrobnn.InputError, match="not a model"):
        astrobnn.fit(image, model=__file__)


def test_a_damaged_checkpoint_is_named(tmp_path):
    (tmp_path / "a.zip.checkpoint.npz").write_bytes(b"PK\3\4 cut short")
    with pytest.raises(astrobnn.InputError, match=r"checkpoint\.npz is damaged"):
        astrobnn.train(Level(), tmp_path / "a.zip")


@dataclass(frozen=True)
class WithLists(Level):
    levels: list = field(default_factory=lambda: [1, 2])
    weights: object = field(default_factory=lambda: np.ones(2))
    filter: str = "HST/F814W"


def test_options_may_be_lists_and_arrays(tmp_path):
    trained = {"levels": [3, 4], "weights": np.arange(3.0)}
    path = astrobnn.train(WithLists(), tmp_path / "a.zip", steps=1, batch=8, **trained)
    image = np.random.default_rng(0).normal(size=(12, 12))
    assert astrobnn.fit(image, WithLists(), model=path).meta["options"]["levels"] == [1, 2]
    model = load_model(path, WithLists())
    assert model is load_model(path, WithLists())
    assert (model.task.levels, model.task.weights.sum()) == ([3, 4], 3)
    assert model.task.filter == "HST/F814W"


def test_an_option_that_no_card_can_hold_is_refused_before_training(tmp_path):
    with pytest.raises(astrobnn.InputError, match="cannot record"):
        astrobnn.train(WithLists(weights=len), tmp_path / "a.zip", progress=stop_at(0))


def test_a_model_is_not_written_over_a_file_that_the_task_reads(tmp_path):
    (path := tmp_path / "galaxies.fits").write_bytes(b"real galaxies")
    with pytest.raises(astrobnn.InputError, match="is an input"):
        astrobnn.train("lens", path, sources=path, overwrite=True, steps=1)
    assert path.read_bytes() == b"real galaxies"
