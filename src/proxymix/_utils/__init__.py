"""Exceptions, text formatting, file writing and other helpers with no numerical content."""
