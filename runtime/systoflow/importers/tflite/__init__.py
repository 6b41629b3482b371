"""The TFLite importer. Quantised operators give the bits of LiteRT's reference kernels."""

from systoflow.importers.tflite.importer import import_tflite, supported_operators

__all__ = ["import_tflite", "supported_operators"]
