"""What analyses of finished fits give: comparisons, held-out scores and intervals."""
