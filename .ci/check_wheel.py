"""With the platform wheel installed: the README's example and `precompile` compile nothing."""

import importlib.metadata
import os
import re
from pathlib import Path

from numba.core import event

# No folder can be made below a file, even by root. So the cache is empty and cannot be written.
os.environ["FASTOT_CACHE_DIR"] = str(Path(__file__) / "cache")

readme = (Path(__file__).parent.parent / "README.md").read_text(encoding="utf-8")
with event.install_recorder("numba:compile") as compilations:
    import fastot

    assert "site-packages" in fastot.__file__, "this is not an installed wheel"
    for example in re.findall(r"```python\n(.*?)```", readme, re.DOTALL):
        exec(example, {})
    fastot.precompile()
fastot.show_versions()
for name in "numba", "llvmlite":
    assert f"{name}=={importlib.metadata.version(name)}" in importlib.metadata.requires("fastot")
compiled = {item.data["dispatcher"].__name__ for _, item in compilations.buffer}
assert not compiled, f"these were compiled: {sorted(compiled)}"
