"""Importing this gives `RewiringEnv` its Gymnasium id."""

import gymnasium

gymnasium.register("mirrorplane/Rewiring-v0", "mirrorplane:RewiringEnv")
