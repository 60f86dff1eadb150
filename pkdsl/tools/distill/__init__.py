"""`pkdsl distill`: from networks back to formulas.

`sites` says what each network stands for, and `forms` what could stand there instead. `matching`
starts each form from the learned curve, `writing` puts it in the user's text, and `search` refits
those texts and ranks them. `run` calls these in turn.
"""
