"""Every estimate of sizes, work and time. Estimates come from hints: they steer choices, and no proof uses them.

Times are in seconds, from the speeds in the graph's `Device`.
"""
