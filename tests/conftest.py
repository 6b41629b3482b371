import os

# The checker runs on every program that any test compiles, in subprocesses too.
os.environ["SYSTOFLOW_CHECK_PROGRAMS"] = "1"
