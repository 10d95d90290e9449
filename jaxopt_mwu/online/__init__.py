"""Online learners, and `play` to run one."""
