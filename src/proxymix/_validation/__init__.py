"""Validation and conversion of user arguments."""
