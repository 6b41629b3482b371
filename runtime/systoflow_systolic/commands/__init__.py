"""The commands that know about the accelerator. Each imports what is heavy only when it runs."""
