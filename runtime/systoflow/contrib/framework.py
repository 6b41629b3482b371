"""`tf.contrib.framework`: argument scopes and the global step."""

from systoflow.client.contrib.arguments import add_arg_scope, arg_scope
from systoflow.client.contrib.weights import get_variables_to_restore
from systoflow.train.steps import get_global_step, get_or_create_global_step

__all__ = [
    "add_arg_scope",
    "arg_scope",
    "get_global_step",
    "get_or_create_global_step",
    "get_variables_to_restore",
]
