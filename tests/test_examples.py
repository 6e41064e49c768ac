import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
SMALL = {
    "barycenters": 16,
    "colour_transfer": 100,
    "digit_classifier": (300,),
    "digit_maps": 150,
    "drift": 19,
    "flow_matching": 20,
    "gradient_flow": 30,
    "point_clouds": 400,
    "road_flow": 14,
    "sand_piles": 5,
    "shapes": 6,
    "tissue_slices": 120,
    "tracking": 20,
    "transport_plan": (5, 3, 2),
    "wasserstein_tsne": 120,
}


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_runs_and_has_its_picture_in_the_docs(script, capsys):
    if "import torch" in script.read_text(encoding="utf-8"):
        pytest.importorskip("torch", reason="install fastot[torch] to run this example")
    figure = runpy.run_path(str(script))["main"](SMALL[script.stem])
    figure.canvas.draw()
    assert np.asarray(figure.canvas.buffer_rgba())[..., :3].std() > 10
    plt.close(figure)
    for error in re.findall(r"([\d.]+)% error", capsys.readouterr().out):
        assert float(error) < 20
    page = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    (picture,) = ROOT.glob(f"docs/images/{script.stem}.*")
    assert f"images/{picture.name}" in page
