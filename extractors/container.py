"""An image's entry point: `python -m extractors.container`, which runs the source that the image was built for."""

import importlib
import os

from extractors.startup import fast_imports, log_to_stderr

MODULE_VARIABLE = "EXTRACTORS_MODULE"

if __name__ == "__main__":
    log_to_stderr()
    with fast_imports():
        convert = importlib.import_module(os.environ[MODULE_VARIABLE]).convert
    convert.run()
