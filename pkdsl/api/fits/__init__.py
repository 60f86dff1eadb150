"""The commands that estimate: one fit, or many refits of one."""
