import pytest

import canfuse
from canfuse.drive.scene import load_scene
from canfuse.ml.presets import preset_recipe


@pytest.fixture(scope="session")
def town_files(tmp_path_factory):
    scenario = canfuse.Scenario(150, seed=3, traffic=True, video=False)
    return canfuse.simulate(tmp_path_factory.mktemp("town"), scenario)


@pytest.fixture(scope="session")
def town(town_files, tmp_path_factory):
    return canfuse.import_files(tmp_path_factory.mktemp("drives") / "town", town_files).drive


@pytest.fixture(scope="session")
def town_scene(town):
    return load_scene(town)


@pytest.fixture(scope="session")
def path_model(town, tmp_path_factory):
    recipe = preset_recipe("si-chauffeurnet", max_steps=4, batch_size=8)
    directory = tmp_path_factory.mktemp("models") / "paths"
    return canfuse.train(town, directory, arch="si-chauffeurnet-gan", recipe=recipe, device="cpu")
