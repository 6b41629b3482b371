"""The importers' share of the names that `import systoflow as tf` offers."""

from systoflow.importers import Model, ModelError, load_model

__all__ = ["Model", "ModelError", "load_model"]
