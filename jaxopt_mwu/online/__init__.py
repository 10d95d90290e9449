"""Online learners, the drivers `play` and `vote` that run them, and boosting."""
