"""The op library: each op with its shape rule, CPU kernel and gradient."""
