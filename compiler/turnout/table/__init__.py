"""The compiled table, its bit order, and the reference function that it must agree with. No I/O."""
