"""Checked, counted, parallel and checkpointed evaluation of a target."""
