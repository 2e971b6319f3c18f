"""Global search for the mass of a rugged posterior, and detection of its symmetries."""
