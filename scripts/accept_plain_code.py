"""Record that the engine agrees with the plain code as it now stands. Run it once the tests show that it does."""

import importlib
import json
from pathlib import Path

from minidl.engine import originals

path = Path(originals.__file__).with_suffix(".json")
package = path.parents[1]
layers = [f"layers.{file.stem}" for file in sorted(package.glob("layers/[a-z]*.py"))]
names = ["backend", "losses", "matching.scores", "optim", "randomness", "targets", "validation", *layers]
checksums = {name: originals.checksum(importlib.import_module(f"minidl.{name}")) for name in names}
path.write_text(json.dumps(checksums, indent=2) + "\n", newline="\n")
