"""The protocols, results, linear maps and input checks that every layer shares."""
