"""Record that the engine agrees with the plain code as it now stands. Run it once the tests show that it does."""

import importlib
import json
from pathlib import Path

from minidl.engine import originals

path = Path(originals.__file__).with_suffix(".json")
package = path.parents[1]
layers = [f"layers.{file.stem}" for file in sorted(package.glob("layers/[a-z]*.py"))]
above = {"classes", "functions", "models", "plots"}  # these use the engine, which stands in for none of them
beside = [file.stem for file in sorted(package.glob("[a-z]*.py")) if file.stem not in above]
names = [*beside, *layers, "matching.scores"]
checksums = {name: originals.checksum(importlib.import_module(f"minidl.{name}")) for name in names}
path.write_text(json.dumps(checksums, indent=2) + "\n", newline="\n")
