"""From an ATen graph to a program in which nothing is fused yet."""

import importlib
import pkgutil

# Importing a module of rules registers them.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
