"""A fit folder's files: how they are written, checked and told from the user's own."""
