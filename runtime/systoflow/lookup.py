"""`tf.lookup`: tables that turn words into numbers and back."""

from typing import TYPE_CHECKING

from systoflow.client.absent import absent
from systoflow.ops.lookup import KeyValueTensorInitializer, StaticHashTable

__all__ = ["KeyValueTensorInitializer", "StaticHashTable"]

if not TYPE_CHECKING:

    def __getattr__(name):
        raise absent(__name__, name)
