"""Packages that only some uses need."""

from importlib import import_module
from types import ModuleType

from aggspark.core.errors import AggsparkError

NO_SPARK = 'needs Spark. Outside a cluster, install the spark extra: pip install "aggspark[spark]"'


def has_spark() -> bool:
    try:
        import_module("pyspark")
    except ImportError:
        return False
    return True


def optional(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        raise AggsparkError(f'{purpose} needs {module}. Install its extra: pip install "aggspark[{extra}]"') from None
