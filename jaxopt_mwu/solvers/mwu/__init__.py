"""Game solvers made of online learners."""
