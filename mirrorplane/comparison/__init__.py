"""Which fabric to buy for some jobs: `mirrorplane compare`."""
