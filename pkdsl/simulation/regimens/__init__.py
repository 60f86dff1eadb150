"""What is simulated: a design, or a regimen with its subjects."""
