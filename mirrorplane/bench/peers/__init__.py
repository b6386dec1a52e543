"""`bench peers`: our routers beside Ryu's spanning tree and Faucet, on the same fabric under the same traffic."""
