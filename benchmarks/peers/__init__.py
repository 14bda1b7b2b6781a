"""Each workload as users of the other frameworks write it. The fastest spelling counts."""
