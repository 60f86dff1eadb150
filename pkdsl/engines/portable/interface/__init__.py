"""What an exported module offers its user: columns and named values in, predictions out."""
