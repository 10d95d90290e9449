"""Frank-Wolfe methods, which need a linear oracle instead of a projection."""
