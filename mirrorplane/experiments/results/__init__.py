"""From the records of runs to figures, intervals and a verdict."""
