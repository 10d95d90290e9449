"""Mirror descent and its relatives."""
