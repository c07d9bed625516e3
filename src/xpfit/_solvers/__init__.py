"""The two solvers, the accumulator that feeds them, and the record that they return."""
