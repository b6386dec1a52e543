"""`bench mistill`: the experiments and figures of the Mistill paper."""
