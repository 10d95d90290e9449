"""The loops around a solver's step, and their derivatives."""
