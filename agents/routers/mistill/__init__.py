"""Mistill: a routing policy distilled into a small network that every switch runs on a few 64-bit messages.

`model` is the part that all models share, with `messages`; `tree` decodes on fat trees and `graph` on any circuits.
`training` fits one to a `teaching` policy on fresh `sampling` states, `evaluation` measures it, and `router` uses it.
"""
