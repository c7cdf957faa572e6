import io
import json
import os
import subprocess
import sys
import time
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import pytest
from mocks import galaxy
from toy import Level

import astrobnn
from astrobnn.networks import model as model_module
from astrobnn.networks.stamp import StampRecipe
from astrobnn.running import registry
from astrobnn.running.models import find_model, load_model

LSBG = registry.load("task", "lsbg")
SHIPPED = find_model("default", LSBG)
with zipfile.ZipFile(SHIPPED) as shipped:
    CARD, WEIGHTS = json.loads(shipped.read("card.json")), shipped.read("model.weights.h5")


def network_outputs():
    model = load_model(SHIPPED, LSBG)
    rng, inputs = np.random.default_rng(0), model.network().input
    return model({name: rng.normal(size=(2, *inputs[name].shape[1:])) for name in sorted(inputs)})


def test_the_users_keras_and_jax_settings_change_no_answer_and_stay_theirs(tmp_path):
    theirs = {"floatx": "float16", "epsilon": 0.1, "image_data_format": "channels_first"}
    (tmp_path / "keras.json").write_text(json.dumps(theirs | {"backend": "tensorflow"}))
    code = (
        "import json, test_model; print(test_model.network_outputs().tolist())\n"
        "from keras import config\n"
        f"print(json.dumps({{name: getattr(config, name)() for name in {list(theirs)}}}))\n"
        "print(json.dumps(config.dtype_policy().name))"
    )
    environment = {
        "KERAS_HOME": str(tmp_path),
        "ASTROBNN_CACHE": str(tmp_path),
        "JAX_ENABLE_X64": "1",
        "JAX_THREEFRY_PARTITIONABLE": "0",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment
    )
    assert result.returncode == 0, result.stderr
    outputs, settings, policy = map(json.loads, result.stdout.splitlines())
    assert np.array(outputs) == pytest.approx(network_outputs(), rel=1e-5, abs=1e-5)
    assert (settings, policy) == (theirs, "float16")


@dataclass(frozen=True)
class Shifted(StampRecipe):
    """A plugin's recipe, which calls code from elsewhere."""

    def build(self, task, seed):
        import keras

        inputs = {"conditions": keras.Input((3,), name="conditions")}
        return keras.Model(inputs, keras.layers.Dense(2)(inputs["conditions"]) + shift())

    def optimizer(self):
        import keras

        return keras.optimizers.SGD()


def shift():
    return 0.0


class WithRecipe(Level):
    def recipes(self):
        return {"default": Shifted}


def test_an_edit_to_anything_that_a_plugins_recipe_calls_gives_a_new_program(tmp_path, monkeypatch):
    path = astrobnn.train(WithRecipe(), tmp_path / "a.zip", steps=1, batch=8)
    model = load_model(path, WithRecipe())
    inputs = {"conditions": np.ones((1, 3))}
    before = model(inputs)
    monkeypatch.setitem(globals(), "shift", lambda: 5.0)
    # A copy has no programs in memory, as in a new process.
    assert replace(model)(inputs) == pytest.approx(before + 5)


def test_a_recipe_that_is_defined_again_takes_effect_at_once(monkeypatch):
    class Again(type(load_model(SHIPPED, LSBG).recipe)):
        pass

    monkeypatch.setattr(type(LSBG), "recipes", lambda self: {"default": Again})
    assert type(load_model(SHIPPED, LSBG).recipe) is Again


def test_a_change_to_astrobnns_own_recipe_changes_the_programs_key(tmp_path, monkeypatch):
    model = load_model(SHIPPED, LSBG)
    source = tmp_path / "recipe.py"
    monkeypatch.setattr(sys.modules[type(model.recipe).__module__], "__file__", str(source))
    monkeypatch.setattr(model_module, "IMPORTED", time.time() + 100)
    keys = []
    for text in ("relu", "silu", "relu"):
        source.write_text(text)
        keys.append(model._key(()))
    assert keys[0] == keys[2] != keys[1]
    # After an edit in mid-session, the file no longer says what code is running.
    monkeypatch.setattr(model_module, "IMPORTED", time.time() - 100)
    assert not model._key(())


def with_a_nan():
    with h5py.File(file := io.BytesIO(WEIGHTS), "r+") as weights:
        name = weights.visititems(lambda name, item: name if getattr(item, "ndim", 0) else None)
        weights[name][0] = np.nan
    return file.getvalue()


@pytest.mark.parametrize(
    ("card", "weights"),
    [
        *(
            (CARD | {name: value}, WEIGHTS)
            for name in ("format", "task", "options", "recipe", "settings", "seed", "inputs")
            for value in (None, "x", ["x"], {"x": 1})
        ),
        (CARD | {"conditions": [1]}, WEIGHTS),
        (CARD | {"inputs": ["image"]}, WEIGHTS),
        ([CARD], WEIGHTS),
        (CARD, WEIGHTS[:5000]),
        (CARD, with_a_nan()),
    ],
    ids=lambda value: "",
)
def test_a_model_with_a_damaged_part_is_refused(card, weights, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("card.json", json.dumps(card))
        archive.writestr("model.weights.h5", weights)
    with pytest.raises(astrobnn.InputError):
        astrobnn.fit(galaxy(), model=path, refine=False, mask_neighbors=False)


def test_damage_anywhere_in_the_file_is_refused_or_harmless(tmp_path):
    rng, whole, refused = np.random.default_rng(0), SHIPPED.read_bytes(), 0
    ends = np.r_[:200, len(whole) - 200 : len(whole)]
    for trial, at in enumerate([*rng.choice(ends, 40), *rng.integers(len(whole), size=10)]):
        damaged = bytearray(whole)
        damaged[at] ^= rng.integers(1, 256)
        (path := tmp_path / f"{trial}.zip").write_bytes(damaged if trial % 5 else whole[:at])
        try:
            model = load_model(path, LSBG)
        except astrobnn.InputError:
            refused += 1
        else:
            assert (model.card, model.weights) == (CARD, WEIGHTS)
        path.unlink()
    assert refused > 25
